"""What conf/config.yaml may hold."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field

from oarlock.core.settings import Count, NonNegative, Positive, Whole
from oarlock.envs.curriculum import CurriculumSettings
from oarlock.envs.infos import Reduction
from oarlock.envs.settings import EnvSettings
from oarlock.ranks.device_group import Allreduce
from oarlock.ranks.devices import Device


@dataclass(frozen=True)
class LogSettings:
    """The keys under `log`, which say how often metrics are logged and where they go."""

    every: Whole
    formats: tuple[Literal["stdout", "csv", "tensorboard", "json", "wandb"], ...]
    wandb_finish_seconds: Annotated[Positive, Field(le=500)]
    wandb_models: Literal["last", "all"]
    info: dict[str, Reduction] | None
    sinks: tuple[dict[str, Any], ...]


@dataclass(frozen=True)
class EvalSettings:
    """The keys under `eval`, which say how often and how the policy is evaluated during training."""

    every: Whole
    episodes: Annotated[Whole, Field(le=1_000_000)]
    max_steps: Count
    sample: bool
    search: Annotated[Whole, Field(le=10_000)]
    suite: str | None
    replays: Whole


@dataclass(frozen=True)
class VideoSettings:
    """The keys under `video`, which say whether, how often and for how many episodes the policy is filmed."""

    enabled: bool
    every: Whole
    episodes: Count


@dataclass(frozen=True)
class CheckpointSettings:
    """The keys under `checkpoint`: how often to save one, how many to keep, and whether they hold the replay buffer."""

    every: Whole
    keep: Count
    replay: bool
    model_every: Whole


@dataclass(frozen=True)
class Settings:
    """All the settings of a run, typed and validated: the keys of conf/config.yaml."""

    seed: Whole
    total_steps: Count
    schedule_steps: Count | None
    scale_with_ranks: bool
    shards: Annotated[Count, Field(le=1024)] | None
    run_dir: Annotated[str, Field(min_length=1)] | None
    resume: bool
    trust: bool
    init_from: str | None
    init_parts: tuple[str, ...] | None
    max_minutes: NonNegative | None
    hang_timeout: NonNegative
    device: Device
    gpu_deterministic: bool
    allreduce: Allreduce
    threads: Annotated[Count, Field(le=1024)] | None
    checksum_every: Whole
    profile: bool
    config_dir: str | None
    ranks_per_job: Count | None
    hooks: tuple[dict[str, Any], ...]
    tuned: str
    preset: str | None
    agent: dict[str, Any]  # checked by the dataclass that it names, once JAX may be imported
    env: EnvSettings
    curriculum: CurriculumSettings
    log: LogSettings
    eval: EvalSettings
    video: VideoSettings
    checkpoint: CheckpointSettings
    wandb: dict[str, Any]
