"""The replay that an off-policy agent stores rollouts in and samples from, sized to fit the memory."""

import logging
import math

import jax
import numpy as np

from oarlock.core.types import Rollout, State
from oarlock.learners.context import Context
from oarlock.replay.buffer import ReplayBuffer, bytes_per_step, example_step
from oarlock.replay.hindsight import Hindsight, Relabeller, RewardCheck
from oarlock.replay.sampling import Sampler, Transitions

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
    ) -> None:
        """`rollout_steps` is the length of the rollouts that will be added."""
        self._context, task, slots = context, context.task, context.slots
        goals = her.goals_of(task) if her else None
        self.relabels = goals is not None  # whether hindsight replay is on, and so computes some rewards anew
        self.info_fields = goals.info_fields if goals else {}
        self._reward_check = RewardCheck(goals, task.name) if goals else None

        self._step = example_step(task.observations.zeros(), task.actions.zeros(), self.info_fields)
        self.step_bytes = sum(array.nbytes for array in jax.tree.leaves(self._step))
        self.capacity = max(math.ceil(size / slots.count), rollout_steps)  # for each environment
        if self.capacity * slots.count != size:
            total = self.capacity * slots.count
            log.info(f"agent.buffer_size is rounded up to {total:,}: {self.capacity:,} per environment.")
        self._require_memory(1 / (task.time_limit or math.inf))
        self._buffer = ReplayBuffer(self._step, len(slots), self.capacity)

        relabeller = None
        if her and goals:
            relabeller = Relabeller(her, goals, self._buffer, context.seed, slots.count)
            log.info(f"Hindsight replay is on, for {her.k / (her.k + 1):.0%} of the rows.")
        horizon = recency_steps / slots.count if recency_steps else None
        self._sampler = Sampler(self._buffer, context.seed, gamma, n_step, ignore_terminations, relabeller, horizon)

    def __len__(self) -> int:
        """The number of steps that are stored for each environment."""
        return len(self._buffer)

    @property
    def nbytes(self) -> int:
        """The memory that this rank's stored steps take."""
        return self._buffer.nbytes

    def add(self, rollout: Rollout) -> None:
        """Store a copy of an iteration's steps, in place of the oldest once the buffer is full."""
        if self._reward_check:
            self._reward_check(rollout)
        before = len(self)
        self._buffer.add(rollout)
        if before < _STEPS_TO_JUDGE_EPISODES <= len(self):
            self._require_memory(self._buffer.ending_share)
            mebibytes = self._context.claimed_bytes / 2**20
            log.debug(f"With episodes of this length, the run needs about {mebibytes:,.0f} MiB.")

    def sample(self, first_update: int, updates: int, batch_size: int) -> tuple[Transitions, np.ndarray]:
        """This rank's rows of the minibatches for some consecutive updates, and which rows are valid and not padding.

        Arrays are [update, row, ...]. The draws follow from the run's seed and the updates' numbers.
        """
        rows = self._context.slots.deal(first_update, updates, batch_size)
        return self._sampler(rows), rows.valid

    def state(self) -> State:
        """The stored steps, for a checkpoint."""
        return self._buffer.state()

    def restore(self, state: State) -> None:
        """Go on from a saved `state()`."""
        self._buffer.restore(state)

    def _require_memory(self, ending_share: float) -> None:
        needed = self.capacity * bytes_per_step(self._step, ending_share)
        self._context.require_memory(needed, "The replay buffer", "agent.buffer_size")
