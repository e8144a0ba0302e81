"""The keys of conf/agent/diamond.yaml, in their groups."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field

from oarlock.core.errors import OarlockError
from oarlock.core.settings import Count, NonNegative, Positive, Share, Whole
from oarlock.optim.settings import OptimizerSettings, Schedule

Width = Annotated[Count, Field(le=8192)]
Levels = Annotated[tuple[Width, ...], Field(min_length=1, max_length=8)]
Few = Annotated[Count, Field(le=1000)]


@dataclass(frozen=True)
class TrainingSettings:
    """The update counts and optimizer settings that each of DIAMOND's networks has for itself."""

    start_step: Whole
    first_updates: Whole
    updates: Whole
    learning_rate: NonNegative
    warmup_updates: Whole
    max_grad_norm: Positive | None
    weight_decay: NonNegative
    gradient_accumulation: Count


@dataclass(frozen=True)
class DenoiserSettings(TrainingSettings):
    """The keys under `agent.denoiser`, for the diffusion model that predicts the next frame."""

    channels: Levels
    blocks: Few
    attention: bool
    conditioning: Width
    offset_noise: NonNegative
    log_sigma_mean: Annotated[float, Field(allow_inf_nan=False)]
    past_noise: Positive | None


@dataclass(frozen=True)
class UpsamplerSettings(DenoiserSettings):
    """The keys under `agent.upsampler`, for the optional diffusion model that enlarges a frame to its full size."""

    enabled: bool


@dataclass(frozen=True)
class RewardSettings(TrainingSettings):
    """The keys under `agent.reward`, for the recurrent model that predicts rewards and terminations."""

    channels: Levels
    blocks: Few
    attention: bool
    conditioning: Width
    memory_size: Width
    centered: bool


@dataclass(frozen=True)
class ActorSettings(TrainingSettings):
    """The keys under `agent.actor`, for the recurrent actor-critic."""

    channels: Levels
    pooling: bool
    memory_size: Width
    centered: bool


@dataclass(frozen=True)
class Sampling:
    """The keys under `agent.sampler`, which say how a diffusion model turns noise into a frame."""

    steps: Few
    method: Literal["euler", "heun"]
    sigma_range: tuple[Positive, Positive]
    initial_std: Positive
    churn: NonNegative
    churn_range: tuple[NonNegative, Positive]
    churn_noise: NonNegative

    def __post_init__(self) -> None:
        if self.sigma_range[0] > self.sigma_range[1]:
            raise OarlockError(f"agent.sampler.sigma_range={list(self.sigma_range)} must be [lowest,highest].")


@dataclass(frozen=True)
class DiamondConfig:
    """DIAMOND's settings: the keys of conf/agent/diamond.yaml."""

    rollout_steps: Count
    epsilon: Share
    ends_on_life_loss: bool
    first_steps: tuple[Whole, Whole]
    first_rewards: Whole
    final_epochs: Whole
    updates_between_saves: Count
    held_out_every: Whole
    test_every: Whole
    model_free: bool
    batch_size: Count
    frame_size: tuple[Width, Width] | None
    past_frames: Few
    autoregressive_steps: Annotated[Whole, Field(le=1000)]
    horizon: Few
    gamma: Share
    return_lambda: Share
    entropy_weight: NonNegative
    adam_epsilon: Positive
    sampler: Sampling
    denoiser: DenoiserSettings
    upsampler: UpsamplerSettings
    reward: RewardSettings
    actor: ActorSettings
    optimizer: str = "adam"
    optimizer_kwargs: dict[str, Any] = field(default_factory=dict)
    schedule: Schedule = "constant"
    rate_floor: Share = 0.0
    cache_gib: NonNegative = 1.0
    scratch_dir: str | None = None
    offload_idle: bool = False

    def __post_init__(self) -> None:
        if self.upsampler.enabled and not self.frame_size:
            raise OarlockError("agent.upsampler.enabled needs agent.frame_size, the size that it enlarges from.")
        if self.first_steps[0] > self.first_steps[1]:
            raise OarlockError(f"agent.first_steps={list(self.first_steps)} must be [fewest,most].")
        if self.held_out_every == 1:
            raise OarlockError("agent.held_out_every=1 would leave no episode to learn from.")

    def optimizer_of(self, network: TrainingSettings) -> OptimizerSettings:
        """The optimizer settings of one network: the keys that all share, and its own."""
        return OptimizerSettings(
            optimizer=self.optimizer,
            optimizer_kwargs=self.optimizer_kwargs,
            schedule=self.schedule,
            rate_floor=self.rate_floor,
            adam_epsilon=self.adam_epsilon,
            learning_rate=network.learning_rate,
            max_grad_norm=network.max_grad_norm,
            weight_decay=network.weight_decay,
        )
