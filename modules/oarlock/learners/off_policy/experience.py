"""An off-policy learner's replay buffer, sized to fit the memory, with hindsight if the task has goals."""

import logging
import math

import jax

from oarlock.core.errors import OarlockError
from oarlock.core.types import Rollout
from oarlock.learners.context import Context
from oarlock.learners.off_policy.settings import OffPolicySettings
from oarlock.replay.buffer import ReplayBuffer, bytes_per_step, example_step
from oarlock.replay.hindsight import Relabeller, RewardCheck
from oarlock.replay.sampling import Sampler

log = logging.getLogger(__name__)

_STEPS_TO_JUDGE_EPISODES = 16  # of each slot, after which very short episodes have shown themselves


class Experience:
    """Stores rollouts, and samples transitions from them."""

    def __init__(self, settings: OffPolicySettings, context: Context, most_updates: int) -> None:
        """`most_updates` is the number of minibatches that are sampled at once."""
        self._settings, self._context, task, slots = settings, context, context.task, context.slots
        goals = settings.her.goals_of(task) if settings.her else None
        if goals and settings.reward_clip:
            raise OarlockError("agent.reward_clip does not apply to the rewards of hindsight replay. Set one to null.")
        self.info_fields = goals.info_fields if goals else {}
        self._reward_check = RewardCheck(goals, task.name) if goals else None

        self._step = example_step(task.observations.zeros(), task.actions.zeros(), self.info_fields)
        capacity = max(math.ceil(settings.buffer_size / slots.count), settings.rollout_steps)
        if capacity * slots.count != settings.buffer_size:
            log.info(f"agent.buffer_size is rounded up to {capacity * slots.count:,}: {capacity:,} per environment.")
        self._require_memory(capacity, 1 / (task.time_limit or math.inf))
        step_bytes = sum(array.nbytes for array in jax.tree.leaves(self._step))
        sampled = most_updates * math.ceil(settings.batch_size / slots.count) * (4 * step_bytes + 200)
        context.require_memory(sampled, "An iteration's minibatches", "agent.batch_size or agent.rollout_steps")
        self.buffer = ReplayBuffer(self._step, len(slots), capacity)

        relabeller = None
        if settings.her and goals:
            relabeller = Relabeller(settings.her, goals, self.buffer, context.seed)
            log.info(f"Hindsight replay is on, for {settings.her.k / (settings.her.k + 1):.0%} of the rows.")
        self.sample = Sampler(
            self.buffer, context.seed, settings.gamma, settings.n_step, settings.ignore_terminations, relabeller
        )

    @property
    def relabels(self) -> bool:
        """Whether hindsight replay is on, and so computes some rewards anew."""
        return self._reward_check is not None

    @property
    def is_refilling(self) -> bool:
        """Whether it holds fewer steps than warm-up gives. Later, that means that a checkpoint left the buffer out."""
        return len(self.buffer) < min(self._settings.warmup_steps / self._context.slots.count, self.buffer.capacity)

    def add(self, rollout: Rollout) -> None:
        """Store an iteration's steps."""
        if self._reward_check:
            self._reward_check(rollout)
        before = len(self.buffer)
        self.buffer.add(rollout)
        if before < _STEPS_TO_JUDGE_EPISODES <= len(self.buffer):
            self._require_memory(self.buffer.capacity, self.buffer.ending_share)
            mebibytes = self._context.claimed_bytes / 2**20
            log.debug(f"With episodes of this length, the run needs about {mebibytes:,.0f} MiB.")

    def _require_memory(self, capacity: int, ending_share: float) -> None:
        needed = capacity * bytes_per_step(self._step, ending_share)
        self._context.require_memory(needed, "The replay buffer", "agent.buffer_size")
