"""Adam on one flat vector, which on a CPU is quicker than a step for each array."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree

from oarlock.core.types import Array, Tree
from oarlock.ranks.devices import on_device


def clipped(gradient: Array, max_norm: float | None) -> tuple[jax.Array, jax.Array]:
    """A flat gradient scaled down to a norm of at most `max_norm`, and the norm that it had."""
    norm = jnp.sqrt(jnp.vdot(gradient, gradient))
    if max_norm is None:
        return jnp.asarray(gradient), norm
    return (max_norm / jnp.maximum(norm, max_norm)) * gradient, norm


def is_matrix(path: tuple) -> bool:
    """Whether a weight is one that decay and penalties apply to: not a bias, a norm's scale or an embedding."""
    return jax.tree_util.keystr(path[-1:], simple=True) == "kernel"


@dataclass(frozen=True)
class Adam:
    """Adam on one flat vector, after clipping by the global norm, with decoupled decay of the weight matrices."""

    epsilon: float
    max_grad_norm: float | None  # None is no limit
    weight_decay: float

    def init(self, params: Tree) -> Tree:
        """The optimizer's state before its first step."""
        size = sum(weight.size for weight in jax.tree.leaves(params))
        return on_device({"count": np.int32(0), "mu": np.zeros(size, "f4"), "nu": np.zeros(size, "f4")})

    def step(self, params: Tree, state: Tree, gradient: Array, rate: Array | float) -> tuple[Tree, Tree, Array]:
        """Step along a flat gradient. Return the new weights, the new state, and the norm before clipping."""
        gradient, norm = clipped(gradient, self.max_grad_norm)
        direction, adam_state = optax.scale_by_adam(eps=self.epsilon).update(gradient, optax.ScaleByAdamState(**state))

        def move(path: tuple, weight: Array, change: Array) -> Array:
            if self.weight_decay and is_matrix(path):
                change = change + self.weight_decay * weight
            return weight - rate * change

        params = jax.tree.map_with_path(move, params, ravel_pytree(params)[1](direction))
        return params, adam_state._asdict(), norm
