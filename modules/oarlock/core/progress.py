"""How far the whole job has come."""

from dataclasses import asdict, dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Progress:
    """How far the whole job has come. It is the same on every rank, so it is safe to branch on around a collective."""

    total_steps: int  # the environment steps at which the run ends
    schedule_steps: int  # the span of all schedules
    timesteps: int = 0  # the environment steps of the whole job so far
    previous: int = 0  # timesteps before the last iteration
    iterations: int = 0  # the iterations that are over
    pending: int = 0  # the steps of an iteration that has paused in its learning; they count once it is over
    pauses: int = 0  # of that iteration
    ended_early: bool = False  # by a hook

    @property
    def turns(self) -> int:
        """An older name for `iterations`."""
        return self.iterations

    @property
    def done(self) -> bool:
        """Whether the run has reached `total_steps`, or a hook has ended it."""
        return self.timesteps >= self.total_steps or self.ended_early

    @property
    def fraction(self) -> float:
        """The finished share of the schedules' span."""
        return min(1.0, self.timesteps / self.schedule_steps)

    def after(self, steps: int) -> "Progress":
        """The progress once an iteration with this many steps is over."""
        timesteps = self.timesteps + self.pending + steps
        return replace(
            self, timesteps=timesteps, previous=self.timesteps, iterations=self.iterations + 1, pending=0, pauses=0
        )

    def paused(self, steps: int) -> "Progress":
        """The progress at a pause in an iteration's learning, after it has collected this many steps."""
        return replace(self, pending=self.pending + steps, pauses=self.pauses + 1)

    def due(self, period: int) -> bool:
        """Whether the last iteration reached a multiple of `period`, or was the run's last."""
        return self.passed(period) or self.done

    def passed(self, period: int) -> bool:
        """Whether the last iteration reached a multiple of `period`. A period of 0 is off."""
        return period > 0 and self.timesteps // period > self.previous // period

    def to_checkpoint(self) -> dict[str, int]:
        """The fields under the names that checkpoints have for them."""
        return {"turns" if name == "iterations" else name: value for name, value in asdict(self).items()}

    @classmethod
    def from_checkpoint(cls, saved: dict[str, Any]) -> "Progress":
        """The reverse of `to_checkpoint`."""
        return cls(**{"iterations" if name == "turns" else name: value for name, value in saved.items()})
