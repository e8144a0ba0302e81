"""The replay that an off-policy agent stores rollouts in and samples from, sized to fit the memory."""

import logging
import math
from collections.abc import Mapping

import jax
import numpy as np

from oarlock.core.types import Rollout, State
from oarlock.envs.spaces.observations import moves_on
from oarlock.learners.context import Context
from oarlock.learners.off_policy.settings import OffPolicySettings
from oarlock.replay import priorities
from oarlock.replay.buffer import ReplayBuffer, bytes_per_step, example_step
from oarlock.replay.hindsight import Hindsight, Relabeller, RewardCheck
from oarlock.replay.sampling import Sampler, Transitions
from oarlock.replay.segments import STORED_STATE, Segments

log = logging.getLogger(__name__)

_STEPS_TO_JUDGE_EPISODES = 16  # of each slot, after which very short episodes have shown themselves


class Replay:
    """This rank's share of a replay buffer of `size` steps, whose minibatches are the same on any number of ranks.

    The off-policy learner has one already. Make your own only in an `Agent` that you write from scratch.
    """

    def __init__(
        self,
        context: Context,
        size: int,
        rollout_steps: int,
        gamma: float,
        n_step: int = 1,
        ignore_terminations: bool = False,
        her: Hindsight | None = None,
        recency_steps: int | None = None,
        *,
        priority_exponent: float = 0.0,
        segments: Segments | None = None,
    ) -> None:
        """`rollout_steps` is the length of the rollouts that will be added. The last two are for our own learner."""
        self._context, task, slots = context, context.task, context.slots
        self.goals = goals = her.goals_of(task) if her else None
        self.relabels = goals is not None  # whether hindsight replay is on, and so computes some rewards anew
        self.info_fields = goals.info_fields if goals else {}
        self._reward_check = RewardCheck(goals) if goals else None

        self._step = example_step(task.observations.zeros(), task.actions.zeros(), self.info_fields)
        if segments and segments.stores_state:
            self._step["extras"] = {STORED_STATE: np.zeros(segments.width, np.float32)}
        self.step_bytes = sum(array.nbytes for array in jax.tree.leaves(self._step))
        self.capacity = max(math.ceil(size / slots.count), rollout_steps)  # for each environment
        if self.capacity * slots.count != size:
            total = self.capacity * slots.count
            log.info(f"agent.buffer_size is rounded up to {total:,}: {self.capacity:,} per environment.")
        self._is_prioritized, stacks = priority_exponent > 0, task.stacks
        self._require_memory(1 / (task.time_limit or math.inf), stacks)
        self._buffer = ReplayBuffer(self._step, len(slots), self.capacity, stacks)
        self._priorities = priorities.Priorities(self._buffer, priority_exponent) if priority_exponent else None

        relabeller = None
        if her and goals:
            relabeller = Relabeller(her, goals, self._buffer, context.seed)
            log.info(f"Hindsight replay is on, for {her.k / (her.k + 1):.0%} of the rows.")
        horizon = recency_steps / slots.count if recency_steps else None
        self.sampler = Sampler(
            self._buffer,
            context.seed,
            gamma,
            n_step,
            ignore_terminations,
            relabeller,
            recency_horizon=horizon,
            priorities=self._priorities,
            segments=segments,
        )

    @classmethod
    def of(cls, settings: OffPolicySettings, context: Context, segments: Segments | None) -> "Replay":
        """The replay that an off-policy agent's settings describe."""
        return cls(
            context,
            settings.buffer_size,
            settings.rollout_steps,
            settings.gamma,
            settings.n_step,
            settings.ignore_terminations,
            settings.her,
            settings.recency_steps,
            priority_exponent=settings.priority_exponent,
            segments=segments,
        )

    def __len__(self) -> int:
        """The number of steps that are stored for each environment."""
        return len(self._buffer)

    @property
    def nbytes(self) -> int:
        """The memory that this rank's stored steps take."""
        return self._buffer.nbytes

    def add(self, rollout: Rollout) -> None:
        """Store a copy of an iteration's steps, in place of the oldest once the buffer is full. It is a collective."""
        self._check_rewards(rollout)
        if self._buffer.stacks:
            self._check_stacks(rollout)
        if "extras" in self._step:
            rollout = rollout._replace(extras={STORED_STATE: rollout.extras[STORED_STATE]})
        before, first_step = len(self), self._buffer.newest + 1
        self._buffer.add(rollout)
        if self._priorities:
            self._priorities.add(np.arange(first_step, self._buffer.newest + 1))
        if before < _STEPS_TO_JUDGE_EPISODES <= len(self):
            self._require_memory(self._buffer.ending_share, self._buffer.stacks)
            mebibytes = self._context.claimed_bytes / 2**20
            log.debug(f"With episodes of this length, the run needs about {mebibytes:,.0f} MiB.")

    def sample(self, first_update: int, updates: int, batch_size: int) -> tuple[Transitions, np.ndarray]:
        """This rank's rows of the minibatches for some consecutive updates, and which rows are valid and not padding.

        Arrays are [update, row, ...]. The draws follow from the run's seed and the updates' numbers.
        """
        slots, relabeller = self._context.slots, self.sampler.relabeller
        bonus = relabeller.settings.motion_bonus_at(self._buffer.newest * slots.count) if relabeller else 0.0
        sample = self.sampler(slots.deal(first_update, updates, batch_size), bonus)
        return sample.transitions, sample.rows.valid

    def state(self) -> State:
        """The stored steps, for a checkpoint."""
        state = self._buffer.state()
        return state.with_nested("priorities", self._priorities.state()) if self._priorities else state

    def restore(self, state: State) -> None:
        """Go on from a saved `state()`."""
        if self._priorities:
            self._priorities.restore(state.nested("priorities"))
        self._buffer.restore(state)

    def _check_rewards(self, rollout: Rollout) -> None:
        """Warn, once, if the environment's rewards are not those that its compute_reward gives for the same goals."""
        if (check := self._reward_check) and not check.difference:
            check.add(rollout)
            if check.difference:
                log.warning(
                    f"A step of {self._context.task.name} {check.difference}. Relabelled rows take their rewards from "
                    "compute_reward, so they lose what a wrapper changes. Give that wrapper a compute_reward of its "
                    "own, or use agent.her=null."
                )

    def _check_stacks(self, rollout: Rollout) -> None:
        """Store whole any image that proves to be no stack of consecutive frames, on all ranks alike."""
        stacks = self._buffer.stacks
        failures = self._context.comm.host_sum(
            [not moves_on(rollout.obs[part], rollout.next_obs[part], n) for part, n in stacks.items()]
        )
        for part in [part for part, failed in zip(stacks, failures, strict=True) if failed]:
            self._require_memory(self._ending_share, {other: n for other, n in stacks.items() if other != part})
            self._buffer.keep_whole(part)

    def _require_memory(self, ending_share: float, stacks: Mapping[str, int]) -> None:
        self._ending_share = ending_share
        per_step = bytes_per_step(self._step, ending_share, stacks) + priorities.BYTES_PER_STEP * self._is_prioritized
        self._context.require_memory(self.capacity * per_step, "The replay buffer", "agent.buffer_size")
