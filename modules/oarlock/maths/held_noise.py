"""Exploration noise that stays the same for a random number of steps, so that its effects add up."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from oarlock.core.types import Array
from oarlock.maths.distributions import normal, split_keys


class HeldNoise(NamedTuple):
    """Each environment's standard normal noise, and the number of further steps for which it is kept."""

    noise: Array  # [batch, size]
    steps_left: Array  # [batch]

    @classmethod
    def none(cls, batch: int, size: int) -> "HeldNoise":
        """The state before the first step."""
        return cls(np.zeros((batch, size), np.float32), np.zeros(batch, np.int32))

    def advance(self, keys: Array, first: Array, longest: int) -> "HeldNoise":
        """The noise for one more step. It is drawn anew if its time is over, or if an episode begins (`first`).

        New noise lasts for k steps, from 1 to `longest`, with a probability that is proportional to 1 / k^2.
        """
        noise_keys, length_keys = split_keys(keys, 2)
        cumulative = np.cumsum(np.arange(1.0, longest + 1) ** -2)
        draw = jax.vmap(jax.random.uniform)(length_keys) * cumulative[-1]
        further_steps = jnp.sum(draw[:, None] > cumulative[:-1], axis=-1)
        is_new = first | (self.steps_left == 0)
        return HeldNoise(
            noise=jnp.where(is_new[:, None], normal(noise_keys, self.noise.shape[-1]), self.noise),
            steps_left=jnp.where(is_new, further_steps, self.steps_left - 1),
        )
