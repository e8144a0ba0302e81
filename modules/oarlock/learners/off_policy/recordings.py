"""A Minari dataset as steps that an off-policy agent samples: demonstrations, or all that an offline agent has."""

import dataclasses
import functools
import logging
from typing import TYPE_CHECKING

import jax
import numpy as np

from oarlock.core import seeds
from oarlock.core.errors import OarlockError
from oarlock.core.types import MASK, Array, Observation, State
from oarlock.envs.goals import Goals
from oarlock.envs.space_checks import require_fitting_dataset
from oarlock.envs.spaces.nested import in_order_of, map_leaves
from oarlock.envs.spaces.observations import Observations
from oarlock.learners.context import Context
from oarlock.learners.off_policy.settings import OffPolicySettings
from oarlock.replay import priorities
from oarlock.replay.buffer import bytes_per_step, example_step
from oarlock.replay.hindsight import Relabeller, RewardCheck
from oarlock.replay.recorded import Episode, RecordedBuffer, Stretches
from oarlock.replay.sampling import Sampler
from oarlock.replay.segments import Segments

if TYPE_CHECKING:
    from oarlock.envs.datasets import Dataset, Recording

log = logging.getLogger(__name__)


class Recordings:
    """This rank's share of a dataset, read and checked, in a `buffer` with a `sampler`."""

    def __init__(
        self,
        dataset: "Dataset",
        settings: OffPolicySettings,
        context: Context,
        goals: Goals | None,
        segments: Segments | None,
    ) -> None:
        """`goals` turns hindsight replay on. It is a collective."""
        self._dataset, self._context, self._reward_clip = dataset, context, settings.reward_clip
        task, slots = context.task, context.slots
        require_fitting_dataset(dataset, task)
        lengths = dataset.lengths(range(dataset.episodes), context.comm.heartbeat)
        stretches = Stretches(lengths, slots.count)
        self._step = example_step(task.observations.zeros(), task.actions.zeros(), goals.info_fields if goals else {})
        step_bytes = bytes_per_step(self._step, len(lengths) / sum(lengths), {})
        step_bytes += priorities.BYTES_PER_STEP * bool(settings.priority_exponent)
        context.require_memory(stretches.capacity * step_bytes, f"The dataset {dataset.name}", "its number of episodes")

        # A long episode lies in the stretches of several slots.
        self.buffer = RecordedBuffer(self._step, stretches, slots, functools.lru_cache(4)(self._episode))
        log.info(f"The dataset {dataset.name} has {len(lengths):,} episodes, of {sum(lengths):,} steps in all.")

        seed, relabeller = seeds.derive(context.seed, "recorded steps"), None
        if settings.her and goals:
            relabeller = Relabeller(settings.her, goals, self.buffer, seed)
            self._require_own_rewards(goals)
        self._priorities = None
        if settings.priority_exponent:
            self._priorities = priorities.Priorities(self.buffer, settings.priority_exponent)
            self._priorities.add(self.buffer.drawable_steps)
        self.sampler = Sampler(
            self.buffer,
            seed,
            settings.gamma,
            settings.n_step,
            settings.ignore_terminations,
            relabeller,
            priorities=self._priorities,
            segments=dataclasses.replace(segments, stores_state=False) if segments else None,
        )

    def state(self) -> State:
        """The dataset's size, and any priorities."""
        size = {"episodes": self._dataset.episodes, "steps": self._dataset.steps}
        return State(size, self._priorities.state().slots if self._priorities else [])

    def restore(self, state: State) -> None:
        if state.shared != self.state().shared:
            raise OarlockError(
                f"The dataset {self._dataset.name} has changed: the run began with {state.shared['episodes']:,} "
                f"episodes, of {state.shared['steps']:,} steps. Put it back, or start a new run with init_from."
            )
        if self._priorities:
            self._priorities.restore(state)

    def _episode(self, number: int) -> Episode:
        recording, task, limit = self._dataset.read(number), self._context.task, self._reward_clip
        length, obs = len(recording.rewards), self._observations(number, recording)
        actions = [map_leaves(task.actions.space, recording.actions, lambda _, x, t=t: x[t]) for t in range(length)]
        infos = {
            name: _info_field(recording.infos.get(name), like, length) for name, like in self._step["info"].items()
        }
        steps = {
            "obs": {part: x[:-1] for part, x in obs.items()},
            "action": task.actions.from_env(actions),
            "reward": recording.rewards.clip(-limit, limit) if limit else recording.rewards,
            "terminated": (np.arange(length) == length - 1) & recording.terminated,
            "info": infos,
        }
        if MASK in obs:
            self._require_legal(number, obs[MASK][:-1], steps["action"])
        self._context.comm.heartbeat()
        typed = jax.tree.map(lambda like, x: x.astype(like.dtype, copy=False), self._step, steps)
        return typed, {part: x[-1:] for part, x in obs.items()}

    def _observations(self, number: int, recording: "Recording") -> Observation:
        """An episode's observations, in the parts that the task's have."""
        example = self._step["obs"]
        space = in_order_of(self._context.task.observations.space, self._dataset.observation_space)
        obs = Observations(space, masked=MASK in example).convert(recording.observations, np)
        if MASK in example:
            masks = obs[MASK] if MASK in obs else self._dataset.masks(number, recording, len(example[MASK]))
            obs[MASK] = (masks != 0).astype(np.float32)
        # A lone image may have another name in the dataset.
        return dict(zip(example, obs.values(), strict=True)) if len(obs) == 1 else obs

    def _require_legal(self, number: int, masks: Array, actions: np.ndarray) -> None:
        choices = self._context.task.actions.shape.choices
        taken = actions[:, : len(choices)].astype(int) + np.cumsum((0, *choices[:-1]))
        is_legal = np.take_along_axis(masks, taken, axis=1).all(axis=1)
        if not is_legal.all():
            raise OarlockError(
                f"In episode {number} of the dataset {self._dataset.name}, the action of step {is_legal.argmin()} "
                f"is one that its {MASK} forbids. To learn from such episodes, set env.masks=false."
            )

    def _require_own_rewards(self, goals: Goals) -> None:
        check = RewardCheck(goals)
        for rollout in self.buffer.rollouts():
            check.add(rollout)
        check.pool(self._context.comm)
        if check.difference:
            raise OarlockError(
                f"The dataset {self._dataset.name} does not fit {self._context.task.name}: a step {check.difference}. "
                "It has other rewards, or lacks an info that those depend on. Record it anew, or use agent.her=null."
            )


def _info_field(values: np.ndarray | None, like: np.ndarray, length: int) -> np.ndarray:
    """A field of each step's info, which is 0 where it is absent. A dataset's first info is that of the reset."""
    if values is None or values[-length:].shape != (length, *like.shape):
        return np.zeros((length, *like.shape))
    return values[-length:]
