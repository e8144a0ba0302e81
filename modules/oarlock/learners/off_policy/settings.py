"""The settings of the off-policy learner."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import flax.linen as nn
from pydantic import Field

from oarlock.core.errors import OarlockError
from oarlock.core.settings import Count, NonNegative, Positive, Share, Whole
from oarlock.core.types import ActionShape
from oarlock.envs.spaces.observations import Observations
from oarlock.learners.settings import LearnerSettings
from oarlock.maths.normalizers import MIN_STD
from oarlock.networks.critics import Pooling
from oarlock.networks.memory import Memory, Recurrent
from oarlock.networks.remembering import ActionMemory
from oarlock.networks.torso import Torso
from oarlock.replay.hindsight import Hindsight


@dataclass(frozen=True, kw_only=True)
class OffPolicySettings(LearnerSettings):
    """The keys of conf/agent/_off_policy.yaml."""

    batch_size: Count
    updates_per_step: Positive
    updates_per_turn: Count | None
    warmup_steps: Whole
    buffer_size: Count
    n_step: Annotated[Count, Field(le=1000)]
    ignore_terminations: bool
    her: Hindsight | None
    tau: Share
    target_every: Count
    target_range: tuple[float, float] | None
    policy_delay: Count
    critics: Annotated[Count, Field(le=1000)]
    actor_follows: Pooling
    quantiles: Annotated[Count, Field(le=1000)]
    dropped_quantiles: Whole
    critic_dropout: Annotated[float, Field(ge=0, lt=1)]
    critic_layer_norm: bool
    normalize_observations: Literal["auto"] | bool
    raw_observation_clip: Positive | None
    actor_learning_rate: NonNegative | None
    actor_weight_decay: NonNegative | None
    actor_l2: NonNegative | None = None
    scale_rewards: bool = False
    recency_steps: Count | None = None
    n_step_needs_termination: bool = False
    observation_min_std: Positive = MIN_STD
    critic_action_scale: Positive = 1.0
    averaged_share: Share = 0.0
    priority_exponent: Share = 0.0
    priority_correction: Share = 0.4
    memory: Literal["none", "lstm", "gru"] = "none"
    memory_size: Annotated[Count, Field(le=8192)] = 64
    segment_steps: Annotated[Count, Field(le=10_000)] = 16
    burn_in_steps: Annotated[Whole, Field(le=10_000)] = 8
    stored_state: bool = True
    demonstrations: str | None = None
    demonstration_share: Annotated[float, Field(gt=0, lt=1)] = 0.5

    fixed_on_resume: ClassVar = (
        *LearnerSettings.fixed_on_resume,
        *("buffer_size", "her", "critics", "quantiles", "critic_layer_norm", "scale_rewards"),
        *("priority_exponent", "memory", "memory_size", "stored_state", "demonstrations"),
        *("observation_min_std", "critic_action_scale", "n_step_needs_termination"),
    )

    def __post_init__(self) -> None:
        if self.dropped_quantiles >= self.quantiles:
            raise OarlockError(f"agent.dropped_quantiles must be less than agent.quantiles={self.quantiles}.")
        if (self.critic_dropout or self.critic_layer_norm) and not isinstance(super().critic_torso(), Torso):
            raise OarlockError("agent.critic_dropout and agent.critic_layer_norm work only with Oarlock's own network.")
        if self.target_range and self.target_range[0] >= self.target_range[1]:
            raise OarlockError(f"agent.target_range={list(self.target_range)} must be [lowest,highest].")
        if self.priority_exponent and self.recency_steps:
            raise OarlockError(
                "Steps are drawn by their priority or by their age, not by both. Set agent.recency_steps=null or "
                "agent.priority_exponent=0."
            )
        if self.memory != "none" and self.batch_size % self.segment_steps:
            raise OarlockError(
                f"With a memory, agent.batch_size={self.batch_size} must be a multiple of "
                f"agent.segment_steps={self.segment_steps}."
            )
        if self.demonstrations and 0 in self.draws:
            raise OarlockError(
                f"agent.demonstration_share={self.demonstration_share} of {sum(self.draws)} "
                f"{'rows' if self.memory == 'none' else 'segments'} leaves none for one side. Raise agent.batch_size."
            )

    @property
    def draws(self) -> tuple[int, int]:
        """How many of a minibatch's rows, or with a memory of its segments, are the agent's own, and demonstrations."""
        draws = self.batch_size if self.memory == "none" else self.batch_size // self.segment_steps
        demonstrated = round(self.demonstration_share * draws) if self.demonstrations else 0
        return draws - demonstrated, demonstrated

    def action_memory(self, actions: ActionShape) -> ActionMemory | None:
        """The memory that `agent.memory` asks for, if any."""
        return (
            None if self.memory == "none" else ActionMemory(Memory(Recurrent(self.memory, self.memory_size)), actions)
        )

    def critic_torso(self) -> nn.Module:
        """A new module for a critic's hidden layers, as for any agent.

        `agent.critic_layer_norm` is an older name for `agent.critic_network.layer_norm`.
        """
        torso = super().critic_torso()
        uses_older_name = self.critic_layer_norm and self.critic_network.get("layer_norm") is None
        return torso.clone(layer_norm=True) if uses_older_name else torso

    def normalizes(self, observations: Observations) -> bool:
        """Whether observations are normalized. With `auto` they are for goal tasks, and for SimBa, which needs it."""
        if self.normalize_observations != "auto":
            return self.normalize_observations
        torsos = self.network, self.critic_torso()
        return observations.has_goals or any(isinstance(torso, Torso) and torso.kind == "simba" for torso in torsos)
