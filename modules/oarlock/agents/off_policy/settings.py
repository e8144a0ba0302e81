"""The settings of every off-policy agent."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import flax.linen as nn
import jax.numpy as jnp
from pydantic import Field

from oarlock.agents.context import Context
from oarlock.core.errors import OarlockError
from oarlock.core.settings import Count, NonNegative, Positive, Share, Whole
from oarlock.core.types import Array
from oarlock.networks.critics import Critics, Pooling
from oarlock.networks.encoders import EncoderKind
from oarlock.networks.optimizer import Schedule
from oarlock.networks.torso import Torso
from oarlock.replay.hindsight import Hindsight
from oarlock.replay.sampling import Transitions

_PROPER_NAMES = {"sac": "SAC", "ddpg": "DDPG", "td3": "TD3", "tqc": "TQC", "droq": "DroQ"}


@dataclass(frozen=True)
class OffPolicy:
    """The settings in conf/agent/_off_policy.yaml."""

    rollout_steps: Count
    batch_size: Count
    updates_per_step: Positive
    updates_per_turn: Count | None
    warmup_steps: Whole
    buffer_size: Count
    gamma: Share
    n_step: Annotated[Count, Field(le=1000)]
    ignore_terminations: bool
    reward_clip: Positive | None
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
    observation_clip: Positive
    raw_observation_clip: Positive | None
    learning_rate: NonNegative
    actor_learning_rate: NonNegative | None
    schedule: Schedule
    max_grad_norm: Positive | None
    weight_decay: NonNegative
    actor_weight_decay: NonNegative | None
    adam_epsilon: Positive
    encoder: EncoderKind
    network: nn.Module

    fixed_on_resume: ClassVar = (
        *("buffer_size", "her", "critics", "quantiles", "critic_layer_norm"),
        *("normalize_observations", "learn_temperature", "target_actor", "encoder"),
    )

    def __post_init__(self) -> None:
        if self.dropped_quantiles >= self.quantiles:
            raise OarlockError(f"agent.dropped_quantiles must be less than agent.quantiles={self.quantiles}.")
        if (self.critic_dropout or self.critic_layer_norm) and not isinstance(self.network, Torso):
            raise OarlockError("agent.critic_dropout and agent.critic_layer_norm work only with Oarlock's own network.")
        if self.target_range and self.target_range[0] >= self.target_range[1]:
            raise OarlockError(f"agent.target_range={list(self.target_range)} must be [lowest,highest].")

    def make_critics(self, outputs: int) -> Critics:
        torso = self.network.clone(layer_norm=True) if self.critic_layer_norm else self.network.clone()
        return Critics(torso, self.critics, outputs, self.critic_dropout)

    def target(self, batch: Transitions, next_value: Array) -> Array:
        """From and to [batch, n]."""
        target = batch.reward[:, None] + batch.discount[:, None] * next_value
        return jnp.clip(target, *self.target_range) if self.target_range else target


def require_bounded_box(context: Context) -> None:
    actions, agent = context.task.actions, _PROPER_NAMES.get(context.agent_name, f"agent={context.agent_name}")
    if actions.shape.choices:
        instead = "agent=sac or agent=ppo" if actions.shape.size == 1 else "agent=ppo"
        raise OarlockError(f"{agent} cannot drive the actions {actions.space}. Use {instead}.")
    if not actions.bounded:
        raise OarlockError(
            f"{agent} needs finite action bounds, and {actions.space} has infinite ones. "
            "Give the environment bounds, with a wrapper in env.wrappers if need be, or use agent=ppo."
        )
