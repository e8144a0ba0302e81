"""The class that conf/agent/diamond.yaml names."""

from dataclasses import dataclass
from typing import ClassVar

from oarlock.agents.diamond.config import DiamondConfig
from oarlock.agents.diamond.learner import DiamondLearner
from oarlock.learners.algorithm import Algorithm
from oarlock.learners.context import Context


@dataclass(frozen=True)
class Diamond(DiamondConfig, Algorithm):
    """DIAMOND (Alonso et al. 2024): an actor-critic that learns inside a diffusion model of its environment."""

    learns_from_datasets: ClassVar = True
    fixed_on_resume: ClassVar = (
        *("model_free", "held_out_every", "ends_on_life_loss", "frame_size", "past_frames", "upsampler.enabled"),
        *("actor.memory_size", "actor.channels", "actor.pooling", "actor.centered", "reward.centered", "optimizer"),
    )

    @property
    def rate_ends_at_zero(self) -> bool:
        return self.optimizer_of(self.actor).rate_ends_at_zero

    def learner(self, context: Context) -> DiamondLearner:
        return DiamondLearner(self, context)
