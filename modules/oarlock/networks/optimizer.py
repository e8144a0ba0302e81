"""Gradients of the whole job's minibatch, and Adam steps along them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree

from oarlock.core.protocols import Communicator
from oarlock.core.types import Array, Tree

Schedule = Literal["constant", "linear", "cosine"]
PerSampleLoss = Callable[[Tree], tuple[Array, dict[str, Array]]]


def scheduled(rate: float, schedule: Schedule, fraction: float) -> float:
    """The rate after `fraction` of the schedule's span."""
    return rate * {"constant": 1.0, "linear": 1 - fraction, "cosine": (1 + math.cos(math.pi * fraction)) / 2}[schedule]


def sum_over_ranks(comm: Communicator, tree: Tree) -> Tree:
    """Sum a tree of float32 arrays with one allreduce, inside compiled code."""
    if comm.size == 1:
        return tree
    flat, unflatten = ravel_pytree(tree)
    return unflatten(comm.sum(flat))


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
    comm: Communicator, loss: PerSampleLoss, params: dict[str, Tree], valid: Array
) -> tuple[dict[str, Array], dict[str, Array]]:
    """The flat gradient of each entry of `params`, and the statistics, as means over all ranks' valid samples.

    `loss(params)` gives a loss and named statistics, each [batch]. Everything shares one allreduce.
    """
    return accumulated_gradients(comm, lambda params, _: loss(params), params, None, valid[None])


def accumulated_gradients(
    comm: Communicator, loss: Callable, params: dict[str, Tree], pieces: Tree, valid: Array
) -> tuple[dict[str, Array], dict[str, Array]]:
    """The same for a minibatch in `pieces`, which `loss(params, piece)` takes in turn. `valid` is [piece, batch].

    If `valid` is numbers in place of flags, the means are weighted by them.
    """
    names: list[str] = []

    def counted(terms: Array, valid: Array) -> Array:
        return jnp.where(valid, terms if valid.dtype == bool else terms * valid, 0.0)

    def summed(piece: Tree, valid: Array) -> Tree:
        def total(params: Tree) -> tuple[Array, dict[str, Array]]:
            losses, statistics = loss(params, piece)
            return jnp.sum(counted(losses, valid)), statistics

        gradients, statistics = jax.grad(total, has_aux=True)(params)
        names[:] = statistics
        flat = {name: ravel_pytree(gradient)[0] for name, gradient in gradients.items()}
        return flat, jnp.sum(counted(jnp.stack([*statistics.values(), valid != 0], dtype=jnp.float32), valid), axis=1)

    first = jax.tree.map(lambda x: x[0], (pieces, valid))
    if len(valid) == 1:
        totals = summed(*first)
    else:
        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(summed, *first))
        totals = jax.lax.scan(lambda sums, x: (optax.tree.add(sums, summed(*x)), None), zeros, (pieces, valid))[0]
    flat, sums = sum_over_ranks(comm, totals)
    scale = 1 / jnp.where(sums[-1] > 0, sums[-1], 1.0)
    return {name: g * scale for name, g in flat.items()}, dict(zip(names, sums[:-1] * scale, strict=True))


def clipped(gradient: Array, max_norm: float | None) -> tuple[Array, Array]:
    """A flat gradient within the limit, and its norm before."""
    norm = jnp.sqrt(jnp.vdot(gradient, gradient))
    return gradient if max_norm is None else gradient * (max_norm / jnp.maximum(norm, max_norm)), norm


def is_matrix(path: tuple) -> bool:
    """Whether a weight is one that decay and penalties apply to: not a bias, a norm's scale or an embedding."""
    return jax.tree_util.keystr(path[-1:], simple=True) == "kernel"


@dataclass(frozen=True)
class Adam:
    """Adam on one flat vector, after clipping by the global norm, with decoupled decay of the weight matrices."""

    epsilon: float
    max_grad_norm: float | None
    weight_decay: float

    def init(self, params: Tree) -> Tree:
        size = sum(weight.size for weight in jax.tree.leaves(params))
        return jax.device_put({"count": np.int32(0), "mu": np.zeros(size, "f4"), "nu": np.zeros(size, "f4")})

    def step(self, params: Tree, state: Tree, gradient: Array, rate: Array) -> tuple[Tree, Tree, Array]:
        """New parameters, new state, and the gradient's norm before clipping."""
        gradient, norm = clipped(gradient, self.max_grad_norm)
        direction, moments = optax.scale_by_adam(eps=self.epsilon).update(gradient, optax.ScaleByAdamState(**state))

        def move(path: tuple, weight: Array, change: Array) -> Array:
            if self.weight_decay and is_matrix(path):
                change = change + self.weight_decay * weight
            return weight - rate * change

        params = jax.tree.map_with_path(move, params, ravel_pytree(params)[1](direction))
        return params, moments._asdict(), norm
