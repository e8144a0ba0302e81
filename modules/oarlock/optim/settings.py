"""The optimizer keys that all agents share, and the learning-rate schedule that they describe."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field

from oarlock.core.progress import Progress
from oarlock.core.settings import NonNegative, Positive, Share, Whole, build, field_names

Schedule = Literal["constant", "linear", "cosine"]


@dataclass(frozen=True, kw_only=True)
class OptimizerSettings:
    """An optimizer and its schedule. The defaults are plain Adam, and serve configs that lack these keys."""

    learning_rate: NonNegative
    max_grad_norm: Positive | None
    weight_decay: NonNegative
    adam_epsilon: Positive
    optimizer: str = "adam"
    optimizer_kwargs: dict[str, Any] = field(default_factory=dict)
    schedule: Schedule = "constant"
    rate_floor: Share = 0.0
    rate_warmup_steps: Whole = 0
    restart_steps: Whole = 0
    restart_growth: Annotated[float, Field(ge=1, allow_inf_nan=False)] = 1.0
    l2: NonNegative = 0.0
    l2_to_initial: NonNegative = 0.0
    initial_refresh_steps: Whole = 0
    project_weights: bool = False

    def with_optimizer_changes(self, changes: Mapping[str, Any], key: str) -> "OptimizerSettings":
        """These optimizer settings with `changes`, whose place in the config is `key`."""
        own = {name: vars(self)[name] for name in field_names(OptimizerSettings)}
        if "optimizer" in changes:
            own["optimizer_kwargs"] = {}
        return build({**own, **changes}, key, OptimizerSettings)

    def rate(self, progress: Progress) -> float:
        """The learning rate at this point of the run.

        It is a Python float, since evaluating one of optax's schedules would cost several JAX calls per iteration.
        """
        fraction = progress.fraction
        if self.restart_steps:
            fraction = _within_period(progress.timesteps, self.restart_steps, self.restart_growth)
        decay = {"constant": 1.0, "linear": 1 - fraction, "cosine": (1 + math.cos(math.pi * fraction)) / 2}
        share = self.rate_floor + (1 - self.rate_floor) * decay[self.schedule]
        if progress.timesteps < self.rate_warmup_steps:
            share *= 0.001 + 0.999 * progress.timesteps / self.rate_warmup_steps
        return self.learning_rate * share

    @property
    def rate_ends_at_zero(self) -> bool:
        """Whether the learning rate is 0 from `schedule_steps` on."""
        return self.schedule != "constant" and not (self.rate_floor or self.restart_steps)


def _within_period(step: int, first: int, growth: float) -> float:
    """The finished share of the present period between restarts. Each is `growth` times as long as the one before."""
    if growth == 1:
        return step % first / first
    done = math.floor(math.log(1 + step / first * (growth - 1), growth) + 1e-9)
    return max(0.0, (step - first * (growth**done - 1) / (growth - 1)) / (first * growth**done))
