"""Targets and advantages."""

import jax
import jax.numpy as jnp

from oarlock.core.types import Array


def one_step_target(reward: Array, terminated: Array, next_value: Array, gamma: Array) -> Array:
    """Bootstrap unless the task itself ended: a time limit is not an ending. All shapes broadcast."""
    return reward + gamma * jnp.where(terminated, 0.0, next_value)


def gae(
    reward: Array, value: Array, next_value: Array, terminated: Array, truncated: Array, gamma: float, lambda_: float
) -> Array:
    """Generalized advantage estimates (Schulman et al. 2016). All shapes [time, ...]."""
    error = one_step_target(reward, terminated, next_value, gamma) - value
    decay = jnp.where(terminated | truncated, 0.0, gamma * lambda_)

    def step_back(later: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        advantage = now[0] + now[1] * later
        return advantage, advantage

    return jax.lax.scan(step_back, jnp.zeros_like(error[0]), (error, decay), reverse=True)[1]
