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


def mean_gradients(
    comm: Communicator, loss: PerSampleLoss, params: dict[str, Tree], valid: Array
) -> tuple[dict[str, Array], dict[str, Array]]:
    """The flat gradient of each entry of `params`, and the statistics, as means over all ranks' valid samples.

    `loss(params)` gives a loss and named statistics, each [batch]. Everything shares one allreduce.
    """

    def total(params: Tree) -> tuple[Array, dict[str, Array]]:
        losses, statistics = loss(params)
        return jnp.sum(jnp.where(valid, losses, 0.0)), statistics

    gradients, statistics = jax.grad(total, has_aux=True)(params)
    flat = {name: ravel_pytree(gradient)[0] for name, gradient in gradients.items()}
    sums = jnp.sum(jnp.where(valid, jnp.stack([*statistics.values(), valid], dtype=jnp.float32), 0.0), axis=1)
    flat, sums = sum_over_ranks(comm, (flat, sums))
    scale = 1 / jnp.maximum(sums[-1], 1.0)
    return {name: g * scale for name, g in flat.items()}, dict(zip(statistics, sums[:-1] * scale, strict=True))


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
        norm = jnp.sqrt(jnp.vdot(gradient, gradient))
        if self.max_grad_norm is not None:
            gradient = gradient * (self.max_grad_norm / jnp.maximum(norm, self.max_grad_norm))
        direction, moments = optax.scale_by_adam(eps=self.epsilon).update(gradient, optax.ScaleByAdamState(**state))

        def move(path: tuple, weight: Array, change: Array) -> Array:
            if self.weight_decay and jax.tree_util.keystr(path[-1:], simple=True) == "kernel":
                change = change + self.weight_decay * weight
            return weight - rate * change

        params = jax.tree.map_with_path(move, params, ravel_pytree(params)[1](direction))
        return params, moments._asdict(), norm
