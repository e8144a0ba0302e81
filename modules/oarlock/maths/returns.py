"""Targets and advantages."""

import jax
import jax.numpy as jnp

from oarlock.core.types import Array


def one_step_target(reward: Array, terminated: Array, next_value: Array, gamma: float) -> Array:
    """The TD target: reward + gamma * next_value.

    Bootstrap unless the task itself ended: a time limit is not an ending. All shapes broadcast.
    """
    return reward + gamma * jnp.where(terminated, 0.0, next_value)


def td_terms(
    reward: Array, value: Array, next_value: Array, terminated: Array, truncated: Array, gamma: float, lambda_: float
) -> tuple[Array, Array]:
    """Each step's TD error, and the factor with which the next step's advantage counts towards its own."""
    error = one_step_target(reward, terminated, next_value, gamma) - value
    return error, jnp.where(terminated | truncated, 0.0, gamma * lambda_)


def gae(
    reward: Array, value: Array, next_value: Array, terminated: Array, truncated: Array, gamma: float, lambda_: float
) -> Array:
    """Generalized advantage estimates (Schulman et al. 2016, eq. 16). All shapes are [time, ...].

    A[t] = delta[t] + gamma * lambda * A[t + 1], where delta[t] = reward[t] + gamma * next_value[t] - value[t].
    The sum stops at an episode's end, and `next_value` counts as 0 after a termination, though not at a time limit.
    """
    return _accumulated(*td_terms(reward, value, next_value, terminated, truncated, gamma, lambda_))


def vtrace(error: Array, decay: Array, advantage: Array, ratio: Array, rho_clip: float, c_clip: float) -> Array:
    """Advantages for a policy that is `ratio` times as likely to take each action (Espeholt et al. 2018, eq. 1).

    `error` and `decay` are from `td_terms`. All shapes are [time, ...]. The steps may be a segment of a longer rollout,
    whose uncorrected `advantage` then counts beyond the segment's end.
    """
    rho, c = jnp.minimum(ratio, rho_clip), jnp.minimum(ratio, c_clip)
    beyond_the_end = c[-1] * (advantage - error)[-1]
    return _accumulated((rho * error).at[-1].add(beyond_the_end), c * decay)


def lambda_returns(
    reward: Array, next_value: Array, terminated: Array, truncated: Array, gamma: float, lambda_: float
) -> Array:
    """The TD(lambda) return of each step.

    At a time limit, and at the last step, the next value stands for all that follows. All shapes [time, ...].
    """
    onward = jnp.where(truncated, 0.0, lambda_).at[-1].set(0.0)
    discount = jnp.where(terminated, 0.0, gamma)
    return _accumulated(reward + discount * (1 - onward) * next_value, discount * onward)


def _accumulated(error: Array, decay: Array) -> Array:
    def step_back(later: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        own_error, own_decay = step
        advantage = own_error + later * own_decay
        return advantage, advantage

    after_the_last: Array = jnp.zeros_like(error[0])
    _, advantages = jax.lax.scan(step_back, after_the_last, (error, decay), reverse=True)
    return advantages
