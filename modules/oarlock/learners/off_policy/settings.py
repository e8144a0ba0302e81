"""The settings of the off-policy learner."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import flax.linen as nn
from pydantic import Field

from oarlock.core.errors import OarlockError
from oarlock.core.settings import Count, NonNegative, Positive, Share, Whole
from oarlock.envs.spaces.observations import Observations
from oarlock.learners.settings import LearnerSettings
from oarlock.networks.critics import Pooling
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

    fixed_on_resume: ClassVar = (
        *LearnerSettings.fixed_on_resume,
        *("buffer_size", "her", "critics", "quantiles", "critic_layer_norm", "scale_rewards"),
    )

    def __post_init__(self) -> None:
        if self.dropped_quantiles >= self.quantiles:
            raise OarlockError(f"agent.dropped_quantiles must be less than agent.quantiles={self.quantiles}.")
        if (self.critic_dropout or self.critic_layer_norm) and not isinstance(super().critic_torso(), Torso):
            raise OarlockError("agent.critic_dropout and agent.critic_layer_norm work only with Oarlock's own network.")
        if self.target_range and self.target_range[0] >= self.target_range[1]:
            raise OarlockError(f"agent.target_range={list(self.target_range)} must be [lowest,highest].")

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
