"""Has JAX compile with `kernels`, so that a row's bits do not depend on the batch that it is in.

XLA generates other code for each shape, which adds in another order or rounds at other places. The kernels take the
place of JAX's own rules after gradients and `vmap` have been worked out, so they serve any network.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.interpreters import mlir

from oarlock.core.types import Tree
from oarlock.native import kernels
from oarlock.native.loading import helper

_REPLACED: dict[Any, Callable] = {
    lax.dot_general_p: kernels.product,
    lax.reduce_sum_p: kernels.sum_axes,
    lax.conv_general_dilated_p: kernels.convolution,
    lax.exp_p: functools.partial(kernels.of_c_library, "exp"),
    lax.log_p: functools.partial(kernels.of_c_library, "log"),
}
_ROUNDED = lax.mul_p, lax.div_p, lax.square_p, lax.integer_pow_p  # each of which may end as a product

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
    rules, changed = mlir._platform_specific_lowerings["cpu"], (*_REPLACED, *_ROUNDED)
    before = dict(rules)
    for primitive in changed:
        usual = (rules.get(primitive) or mlir._lowerings[primitive]).rule
        mlir.register_lowering(primitive, functools.partial(_lower, _REPLACED.get(primitive), usual), "cpu")
    try:
        yield
    finally:
        for primitive in changed:
            del rules[primitive]
        rules.update(before)


def _lower(kernel: Callable | None, usual: Callable, context: Any, *operands: Any, **parameters: Any) -> Any:
    """Lower a primitive with its `kernel`, or if it has none, by its `usual` rule and then with its result rounded."""
    if not (in_use.value and all(x.dtype == np.float32 and x.size for x in (*context.avals_in, *context.avals_out))):
        return usual(context, *operands, **parameters)
    if kernel:
        return mlir.lower_fun(kernel, multiple_results=False)(context, *operands, **parameters)
    of_result = context.replace(avals_in=context.avals_out)  # copied first, as a rule may write into its context
    return mlir.lower_fun(kernels.rounded, multiple_results=False)(of_result, *usual(context, *operands, **parameters))
