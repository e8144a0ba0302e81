"""Minibatches whose segments are drawn by their summed absolute advantage (Schaul et al. 2016)."""

import jax.numpy as jnp
import numpy as np

from oarlock.core import seeds
from oarlock.core.errors import OarlockError
from oarlock.core.slots import Slots
from oarlock.core.types import Array
from oarlock.learners.on_policy.minibatches import MinibatchSampler
from oarlock.learners.on_policy.settings import OnPolicySettings
from oarlock.maths import priorities


class PrioritizedSampler(MinibatchSampler):
    """A sampler of minibatches that draws segments by their summed absolute advantage.

    Each slot draws among its own segments, with replacement.
    """

    def __init__(self, settings: OnPolicySettings, slots: Slots, seed: int, length: int) -> None:
        super().__init__(settings, slots, seed, length)
        if self._per_slot == 1:
            raise OarlockError(
                "Priorities choose among an environment's own segments, so agent.priority_exponent needs "
                f"agent.segment_steps to be at most half of agent.rollout_steps={settings.rollout_steps}."
            )

    def draw(self, iteration: int, on_device: bool = False) -> Array:
        return seeds.uniform(self._seed, "priorities", self._epochs(iteration), self._dealt.number).astype(np.float32)

    def choose(self, draws: Array, advantage: Array, valid: Array, correction: Array | float) -> tuple[Array, Array]:
        slots, column = self._slots, self._dealt.column
        by_step = jnp.where(valid, jnp.abs(advantage), 0.0).reshape(-1, self.length, len(slots), slots.agents_per_env)
        by_segment = by_step.sum(axis=1).swapaxes(0, 1).reshape(len(slots), -1)
        probabilities = priorities.probabilities(by_segment, self._settings.priority_exponent)
        chosen = jnp.sum(draws[..., None] >= probabilities.cumsum(axis=1)[column, :-1], axis=-1)
        weights = priorities.importance_weights(probabilities, correction)[column, chosen]
        return self._all_rows(self._first_rows(chosen)), jnp.tile(weights, self.length)
