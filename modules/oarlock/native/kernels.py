"""Operations on float32 whose bits depend on neither the batch that a row is in, nor the threads.

They take the arguments of the JAX primitives that they stand in for, and can be neither differentiated nor vectorized.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from oarlock.core.types import Array
from oarlock.native.loading import compiled_call

Axes = Sequence[int]

_SHORT = 8  # terms, which are quicker to add within the loop that computes them
_PATCH_NUMBERS = 2**18  # of a convolution, at a time


def rounded(x: Array) -> Array:
    """The same numbers. LLVM cannot fuse a product that passes through this with the addition that follows it."""
    return jax.lax.select(x != x, jax.lax.full_like(x, np.nan), x)


def of_c_library(name: str, x: Array, **_: Any) -> Array:
    """The C library's exp or log. XLA uses those for some shapes, and approximations of its own for others."""
    return compiled_call(name, jax.ShapeDtypeStruct(x.shape, x.dtype), has_side_effect=False)(x)


def sum_axes(x: Array, *, axes: Axes, **_: Any) -> Array:
    """As `jax.lax.reduce_sum`. The axes are summed one by one, so it does not matter what lies between them."""
    for axis in sorted(axes, reverse=True):
        before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        if length <= _SHORT:
            x = functools.reduce(jnp.add, (jax.lax.index_in_dim(x, k, axis, keepdims=False) for k in range(length)))
        else:
            call = compiled_call("sum_axis", jax.ShapeDtypeStruct(before + after, x.dtype), has_side_effect=False)
            x = call(x.reshape(math.prod(before), length, math.prod(after)))
    return x


def product(left: Array, right: Array, *, dimension_numbers: tuple[tuple[Axes, Axes], ...], **_: Any) -> Array:
    """As `jax.lax.dot_general`."""
    (left_summed, right_summed), (left_batch, right_batch) = dimension_numbers
    batch, depth = ([left.shape[axis] for axis in axes] for axes in (left_batch, left_summed))
    left, left_sums_first, rows = _as_matrices(left, left_batch, left_summed)
    right, right_sums_first, columns = _as_matrices(right, right_batch, right_summed)
    if math.prod(depth) == 1:
        result = left.reshape(len(left), -1, 1) * right.reshape(len(right), 1, -1)
    elif not (rows or columns):
        result = sum_axes((left.ravel() * right.ravel()).reshape(len(left), -1), axes=[1])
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


def convolution(x: Array, kernel: Array, *, dimension_numbers: Any, **parameters: Any) -> Array:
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
