"""Kickstarting (Schmitt et al. 2018): saved policies advise, less and less."""

import logging
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from oarlock.core import seeds
from oarlock.core.columns import by_slot, from_slots
from oarlock.core.errors import OarlockError
from oarlock.core.progress import Progress
from oarlock.core.settings import NonNegative, build
from oarlock.core.types import Array, Observation, Rollout, State, Tree
from oarlock.envs.space_checks import require_fit
from oarlock.learners.context import Context
from oarlock.learners.on_policy.advice import Advice, has_critic, run_actor_critic
from oarlock.learners.on_policy.feed import flat_steps
from oarlock.learners.on_policy.settings import OnPolicySettings
from oarlock.maths.distributions import Certain
from oarlock.maths.normalizers import spread
from oarlock.native.invariant import by_rows
from oarlock.networks.memory import RNNState
from oarlock.networks.remembering import RememberingPolicy
from oarlock.policies.saved import SavedModel
from oarlock.stores.trees import checksum

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _TeacherEntry:
    model: str
    action_weight: NonNegative = 1.0
    value_weight: NonNegative = 1.0


def annealing(step: int, span: int, fade: float) -> float:
    """The factor on a teacher's loss weights at `step`: 1, and then falling to 0 over the last `fade` of `span`."""
    return min(1.0, (span - step) / (fade * span or 1)) if step < span else 0.0


class Teacher:
    """A saved model that advises. It sees the student's observations, with its own normalizer and memory.

    A PPO model advises with its distribution and its value. Any other has only the actions that it draws.
    """

    def __init__(self, typed: str | dict[str, Any], key: str, span: int | None, fade: float, context: Context) -> None:
        self._settings = build(typed if isinstance(typed, dict) else {"model": typed}, key, _TeacherEntry)
        self._span, self._fade, self._context, self._key = span, fade, context, key
        try:
            self._model = SavedModel(context.find_model(self._settings.model))
            require_fit(self._model, context.task)
        except OarlockError as error:
            raise OarlockError(f"{key}={self._settings.model}: {error}") from error
        if self._model.lacks_its_normalizer:
            log.warning(
                f"{key}={self._settings.model} learned behind NormalizeObservation, and sees this run's observations "
                "without the statistics that it learned with. agent.normalize_observations has no such limit."
            )
        self._weights, self._has_critic = jax.device_put(self._model.weights), has_critic(self._model.policy)
        self._carry = self._model.policy.initial_carry(len(context.slots.columns))
        self._checksum = checksum(self._model.weights)
        self._compiled = jax.jit(self._watch)

    def advise(self, rollout: Rollout, weights: Tree, progress: Progress) -> Advice | None:
        share = annealing(progress.timesteps, self._span or progress.schedule_steps, self._fade)
        if share == 0:
            return None
        steps = np.arange(len(rollout.first))[:, None]
        keys = seeds.key_data(self._context.seed, self._key, progress.iterations, steps, self._context.slots.columns)
        watched = rollout.obs, rollout.first, rollout.action, keys
        self._carry, (actions, value) = self._compiled(self._weights, self._carry, watched)
        both = self._settings.action_weight, self._settings.value_weight * self._value_share(weights)
        return Advice(actions, value, *(np.full(len(value), share * weight, np.float32) for weight in both))

    def state(self) -> State:
        slots = by_slot(self._carry, len(self._context.slots))
        return State({"checksum": self._checksum}, [{"carry": carry} for carry in slots])

    def restore(self, state: State) -> None:
        if state.shared["checksum"] == self._checksum:
            self._carry = from_slots(self._carry, [slot["carry"] for slot in state.slots])
        else:
            log.warning(f"{self._key}={self._settings.model} is not the model that taught this run so far.")

    def _value_share(self, student: Tree) -> float:
        """The factor that makes value errors count on the wider of the two reward scales.

        A student that has met no reward has a scale of almost 0, on which any error would be huge.
        """
        if not self._has_critic:
            return 0.0
        return min(1.0, float(spread(student["reward_scale"]) / spread(self._model.weights["reward_scale"])) ** 2)

    def _watch(self, weights: Tree, carry: Tree, watched: tuple[Observation, Array, Array, Array]) -> Tree:
        def step(carry: Tree, inputs: Tree) -> Tree:
            obs, first, students_action, key_data = inputs
            if self._has_critic:
                outputs = run_actor_critic(self._model.policy, weights, obs, RNNState(carry, first))
                return outputs.carry, (outputs.distribution.batched(), outputs.value)
            action, carry, _ = self._model.policy.act(weights, carry, obs, first, seeds.as_keys(key_data), False)
            if isinstance(self._model.policy, RememberingPolicy):
                carry = self._model.policy.after_action(carry, students_action)
            return carry, (Certain(action), jnp.zeros(len(action)))

        carry, advice = jax.lax.scan(by_rows(step), carry, watched)
        return carry, flat_steps(advice)


def make_teachers(settings: OnPolicySettings, context: Context) -> dict[str, Teacher]:
    """The teachers that `agent.teachers` lists, by their names in logs and checkpoints."""
    span, fade = settings.teacher_steps, settings.teacher_fade
    return {
        f"teacher{number}": Teacher(typed, f"agent.teachers[{number}]", span, fade, context)
        for number, typed in enumerate(settings.teachers)
    }
