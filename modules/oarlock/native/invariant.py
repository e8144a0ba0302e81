"""Products, sums and convolutions whose bits depend on neither the batch that a row is in, nor the threads.

XLA chooses a kernel by an array's shape, and each adds in another order. These take its place in compiled programs,
after gradients and `vmap` have been worked out, so they serve any network.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import mlir

from oarlock.core.types import Array, Tree
from oarlock.native.loading import compiled_call, helper

Axes = Sequence[int]

_SHORT = 8  # terms, which are quicker to add within the loop that computes them
_PATCH_NUMBERS = 2**18  # of a convolution, at a time

in_use = jax.make_user_context(False)  # which is part of the key of everything that JAX has compiled


def are_available() -> bool:
    """Whether the helper has kernels for this processor, and JAX still lets them replace its own."""
    return bool(helper() and helper().can_multiply) and hasattr(mlir, "_platform_specific_lowerings")


@contextmanager
def invariant_kernels() -> Iterator[None]:
    """Within this block, all that is compiled for a CPU uses these kernels for float32, where they are available."""
    with in_use(True), _lowering_rules() if are_available() else nullcontext():
        yield


def at_least_two_rows(tree: Tree) -> Tree:
    """Arrays [row, ...], with the row twice if they have only one.

    XLA rewrites the arithmetic on a lone row, as when it divides where for several it multiplies by the reciprocal.
    """
    return jax.lax.optimization_barrier(jax.tree.map(lambda x: jnp.concatenate([x, x]) if len(x) == 1 else x, tree))


def by_rows(function: Callable) -> Callable:
    """A function of arrays [row, ...] that, within `invariant_kernels`, never has to work on a lone row."""

    def padded(*arguments: Tree) -> Tree:
        if not in_use.value:
            return function(*arguments)
        rows = len(jax.tree.leaves(arguments)[0])
        return jax.tree.map(lambda x: x[:rows], jax.lax.optimization_barrier(function(*at_least_two_rows(arguments))))

    return padded


@contextmanager
def _lowering_rules() -> Iterator[None]:
    rules, lax = mlir._platform_specific_lowerings["cpu"], jax.lax
    kernels: dict[Any, Callable] = {
        lax.dot_general_p: _product,
        lax.reduce_sum_p: _sum,
        lax.conv_general_dilated_p: _convolution,
    }
    before = dict(rules)
    for primitive, kernel in kernels.items():
        usual = (rules.get(primitive) or mlir._lowerings[primitive]).rule
        mlir.register_lowering(primitive, functools.partial(_lower, kernel, usual), "cpu")
    try:
        yield
    finally:
        for primitive in kernels:
            del rules[primitive]
        rules.update(before)


def _lower(kernel: Callable, usual: Callable, context: Any, *operands: Any, **parameters: Any) -> Any:
    applies = in_use.value and all(x.dtype == np.float32 and x.size for x in (*context.avals_in, *context.avals_out))
    return (mlir.lower_fun(kernel, multiple_results=False) if applies else usual)(context, *operands, **parameters)


def _sum(x: Array, *, axes: Axes, **_: Any) -> Array:
    """As `jax.lax.reduce_sum`. The axes are summed one by one, so it does not matter what lies between them."""
    for axis in sorted(axes, reverse=True):
        before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        if length <= _SHORT:
            x = functools.reduce(jnp.add, (jax.lax.index_in_dim(x, k, axis, keepdims=False) for k in range(length)))
        else:
            call = compiled_call("sum_axis", jax.ShapeDtypeStruct(before + after, x.dtype), has_side_effect=False)
            x = call(x.reshape(math.prod(before), length, math.prod(after)))
    return x


def _product(left: Array, right: Array, *, dimension_numbers: tuple[tuple[Axes, Axes], ...], **_: Any) -> Array:
    """As `jax.lax.dot_general`."""
    (left_summed, right_summed), (left_batch, right_batch) = dimension_numbers
    batch, depth = ([left.shape[axis] for axis in axes] for axes in (left_batch, left_summed))
    left, left_sums_first, rows = _as_matrices(left, left_batch, left_summed)
    right, right_sums_first, columns = _as_matrices(right, right_batch, right_summed)
    if math.prod(depth) == 1:
        result = left.reshape(len(left), -1, 1) * right.reshape(len(right), 1, -1)
    elif not (rows or columns):
        result = _sum((left.ravel() * right.ravel()).reshape(len(left), -1), axes=[1])
    elif left_sums_first and right_sums_first:
        # A weight's gradient, which JAX transposes next. XLA drops that transposition together with this one.
        flipped = _multiply(right, left, True, False).reshape((*batch, *columns, *rows))
        return jnp.moveaxis(flipped, range(-len(rows), 0), range(len(batch), len(batch) + len(rows)))
    else:
        result = _multiply(left, right, left_sums_first, not right_sums_first)
    return result.reshape((*batch, *rows, *columns))


def _as_matrices(x: Array, batch: Axes, summed: Axes) -> tuple[Array, bool, list[int]]:
    """`x` with three axes, in its stored order if possible; whether the middle one is summed; and its other sizes."""
    free = [axis for axis in range(x.ndim) if axis not in (*batch, *summed)]
    sums_first = x.ndim - 1 not in summed
    groups = (batch, summed, free) if sums_first else (batch, free, summed)
    shape = [math.prod(x.shape[axis] for axis in group) for group in groups]
    matrices = x.transpose([axis for group in groups for axis in group]).reshape(shape)
    return matrices, sums_first, [x.shape[axis] for axis in free]


def _multiply(left: Array, right: Array, left_is_transposed: bool, right_is_transposed: bool) -> Array:
    shape = len(left), left.shape[2 if left_is_transposed else 1], right.shape[1 if right_is_transposed else 2]
    call = compiled_call("multiply", jax.ShapeDtypeStruct(shape, jnp.float32), has_side_effect=False)
    return call(left, right, left_is_transposed=left_is_transposed, right_is_transposed=right_is_transposed)


def _convolution(x: Array, kernel: Array, *, dimension_numbers: Any, **parameters: Any) -> Array:
    """As `jax.lax.conv_general_dilated`, by a product of the kernel with each patch of the images."""
    x, kernel = x.transpose(dimension_numbers.lhs_spec), kernel.transpose(dimension_numbers.rhs_spec)
    borders = zip(parameters["padding"], parameters["lhs_dilation"], strict=True)
    x = jax.lax.pad(x, 0.0, [(0, 0, 0)] * 2 + [(low, high, spacing - 1) for (low, high), spacing in borders])
    patches = _patches(x.shape[2:], kernel.shape[2:], parameters["window_strides"], parameters["rhs_dilation"])
    groups, channels = parameters["feature_group_count"] * parameters["batch_group_count"], kernel.shape[1]
    x = x.reshape(parameters["batch_group_count"], -1, parameters["feature_group_count"], channels, x[0, 0].size)
    images = x.transpose(1, 0, 2, 4, 3).reshape(x.shape[1], groups, -1, channels)
    weights = kernel.reshape(groups, -1, channels, patches.shape[-1]).transpose(0, 3, 2, 1)

    def convolve(image: jax.Array) -> Array:
        taken = image.at[:, patches.reshape(-1, patches.shape[-1])].get(mode="promise_in_bounds")
        return jnp.einsum("gpwc,gwcf->pgf", taken, weights)

    at_once = min(len(images), max(1, _PATCH_NUMBERS // (patches.size * groups * channels)))
    result = jax.lax.map(convolve, images, batch_size=at_once).reshape(len(images), *patches.shape[:-1], -1)
    return jnp.moveaxis(result, -1, 1).transpose(np.argsort(dimension_numbers.out_spec))


def _patches(image: Axes, kernel: Axes, strides: Axes, spacings: Axes) -> np.ndarray:
    """For each position of the kernel, the numbers of the pixels that it covers, as [*position, pixel]."""
    reach = [(size - 1) * spacing + 1 for size, spacing in zip(kernel, spacings, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(np.arange(math.prod(image)).reshape(image), reach)
    chosen = windows[tuple(slice(None, None, step) for step in (*strides, *spacings))]
    return chosen.reshape(*chosen.shape[: len(image)], -1)
