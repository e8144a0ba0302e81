"""Sums, means and gradients over the whole job's minibatch, inside compiled code."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from oarlock.core.protocols import Communicator
from oarlock.core.types import Array, Loss, Params, Tree
from oarlock.ranks.sharded import Sharded


class Gradients(NamedTuple):
    """A minibatch's gradients, metrics and batch statistics, as means over the valid rows of all ranks."""

    flat: dict[str, Array]  # the gradient of each entry of the parameters, as one vector
    metrics: dict[str, Array]
    batch_stats: Mapping[str, Tree]
    by_row: dict[str, Array]  # the metrics of this rank's own rows, if the minibatch came in one piece


def sum_over_ranks(comm: Communicator, tree: Tree) -> Tree:
    """Sum a tree of float32 arrays with one allreduce, inside compiled code."""
    if isinstance(comm, Sharded):
        return comm.sum_tree(tree)
    if comm.size == 1:
        return tree
    flat, unflatten = ravel_pytree(tree)
    return unflatten(jnp.asarray(comm.sum(flat)))


def switch_with_sums(comm: Communicator, index: Array, branches: Sequence[Callable[[Tree], Tree]], x: Tree) -> Tree:
    """`branches[index](x)`, for branches that have sums in them, and whose results are like `x`."""
    if not isinstance(comm, Sharded) or len(branches) == 1:
        return jax.lax.switch(index, branches, x)
    # Within vmap, JAX lets no branch touch the sums' token, but it does let a loop that runs once or never.
    for number, branch in enumerate(branches):
        x = jax.lax.fori_loop(0, (index == number).astype(int), lambda _, x, branch=branch: branch(x), x)
    return x


def differentiable_sum(comm: Communicator, x: Array) -> Array:
    """Sum a float32 array over the ranks, inside a loss. Its gradient is summed too, as every rank's loss uses it."""
    if comm.size == 1 and not isinstance(comm, Sharded):
        return x

    @jax.custom_vjp
    def total(x: Array) -> Array:
        return sum_over_ranks(comm, x)

    total.defvjp(lambda x: (sum_over_ranks(comm, x), None), lambda _, slope: (sum_over_ranks(comm, slope),))
    return total(x)


def pooled_moments(comm: Communicator, x: Array, valid: Array) -> tuple[Array, Array, Array]:
    """Count, mean and variance [..., 1] of the valid entries along the last axis, over all ranks.

    It takes two passes, since in float32 the squares of numbers far from 0 have no digits left for their variance.
    """

    def summed(*terms: Array) -> Array:
        return sum_over_ranks(comm, jnp.where(valid, jnp.stack(terms), 0.0).sum(axis=-1, keepdims=True))

    count, total = summed(jnp.ones_like(x), x)
    divisor = jnp.maximum(count, 1.0)
    rough_mean = total / divisor
    shift, mean_square = summed(x - rough_mean, jnp.square(x - rough_mean)) / divisor
    return count, rough_mean + shift, jnp.maximum(mean_square - jnp.square(shift), 0.0)


def mean_gradients(
    comm: Communicator, loss: Callable[[Params], tuple[Array, dict[str, Array]]], params: Params, valid: Array
) -> tuple[dict[str, Array], dict[str, Array]]:
    """The flat gradient of each entry of `params`, and the metrics, as means over the valid rows of all ranks.

    `loss(params)` returns a loss and a dict of metrics, each [batch]. `valid` [batch] says which rows count, or gives
    their weights. Everything shares one allreduce.
    """
    gradients = accumulated_gradients(comm, lambda params, _: Loss(*loss(params)), params, None, valid[None])
    return gradients.flat, gradients.metrics


def accumulated_gradients(
    comm: Communicator, loss: Callable[[Params, Tree], Loss], params: Params, pieces: Tree, valid: Array
) -> Gradients:
    """As `mean_gradients`, for a minibatch in `pieces` that `loss(params, piece)` takes one at a time, to save memory.

    The arrays of `pieces` are [piece, ...], and `valid` is [piece, batch].
    """
    names: list[str] = []

    def counted(terms: Array, valid: Array) -> Array:
        return jnp.where(valid, terms if valid.dtype == bool else terms * valid, 0.0)

    def summed(piece: Tree, valid: Array) -> Tree:
        def total(params: Params) -> tuple[Array, Loss]:
            terms = loss(params, piece)
            return jnp.sum(counted(terms.value, valid)), terms

        gradients, terms = jax.grad(total, has_aux=True)(params)
        names[:] = terms.metrics
        metrics = [jnp.broadcast_to(metric, valid.shape) for metric in terms.metrics.values()]
        sums = jnp.sum(counted(jnp.stack([*metrics, valid != 0], dtype=jnp.float32), valid), axis=1)
        batch_stats = jax.tree.map(lambda statistic: statistic * sums[-1], terms.batch_stats)
        return (gradients, sums, batch_stats), dict(zip(names, metrics, strict=True))

    first = jax.tree.map(lambda x: x[0], (pieces, valid))
    if len(valid) == 1:
        totals, by_row = summed(*first)
    else:
        zeros, by_row = jax.tree.map(jnp.zeros_like, jax.eval_shape(summed, *first)[0]), {}
        totals = jax.lax.scan(lambda sums, x: (optax.tree.add(sums, summed(*x)[0]), None), zeros, (pieces, valid))[0]
    gradients, sums, batch_stats = sum_over_ranks(comm, totals)
    flat = {name: ravel_pytree(gradient)[0] for name, gradient in gradients.items()}
    scale = 1 / jnp.where(sums[-1] > 0, sums[-1], 1.0)
    flat, means, batch_stats = jax.tree.map(lambda total: total * scale, (flat, sums[:-1], batch_stats))
    return Gradients(flat, dict(zip(names, means, strict=True)), batch_stats, by_row)
