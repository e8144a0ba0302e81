"""The settings that the on-policy and the off-policy learner share."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import flax.linen as nn

from oarlock.core.settings import Count, Positive, Share
from oarlock.learners.algorithm import Algorithm
from oarlock.networks import torso
from oarlock.networks.encoders import EncoderKind
from oarlock.optim.settings import OptimizerSettings


@dataclass(frozen=True, kw_only=True)
class LearnerSettings(OptimizerSettings, Algorithm):
    """The `agent.*` keys of every agent that has a method. The defaults serve configs that lack these keys."""

    rollout_steps: Count
    gamma: Share
    reward_clip: Positive | None
    observation_clip: Positive
    encoder: EncoderKind | nn.Module
    network: nn.Module
    critic_network: dict[str, Any] = field(default_factory=dict)
    critic_only: tuple[str, ...] = ()

    fixed_on_resume: ClassVar[tuple[str, ...]] = (
        *("normalize_observations", "encoder", "critic_network", "critic_only"),
        *("optimizer", "method._target_"),
    )

    def actor_torso(self) -> nn.Module:
        """A new module for the actor's hidden layers, as `agent.network` describes them."""
        return self.network.clone()

    def critic_torso(self) -> nn.Module:
        """A new module for a critic's hidden layers: `agent.network`, with the changes in `agent.critic_network`."""
        return torso.changed(self.network, self.critic_network, "agent.critic_network")
