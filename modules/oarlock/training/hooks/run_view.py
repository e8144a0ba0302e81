"""What a user's own hook is given, and how the loop calls it."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import Any

from oarlock.core.progress import Progress
from oarlock.core.protocols import Agent, Communicator, Hook
from oarlock.core.settings import has_methods
from oarlock.core.types import Metrics
from oarlock.training.metrics import MetricsLogger


@dataclass(frozen=True)
class RunView:
    """The run, as a hook sees it. A function gets one at each call, and a hook's class when it is made."""

    dir: Path  # the run's folder
    agent: Agent  # this rank's learner
    comm: Communicator  # around `host_sum` and `gather`, all ranks must take the same branch
    _logger: MetricsLogger
    _ending: Event

    @property
    def metrics(self) -> dict[str, float]:
        """The newest log row. It has `reward` only if the iteration that wrote it was evaluated."""
        return dict(self._logger.last_row)

    def log(self, metrics: Metrics) -> None:
        """Add numbers to this period's row, as train/NAME, averaged over the calls of all ranks."""
        self._logger.add_metrics(metrics)

    def finish(self) -> None:
        """End the run with this iteration, which is evaluated and saved as its last. One rank's call is enough."""
        self._ending.set()


@dataclass(frozen=True)
class UsersHook:
    """A hook of any of the forms that users give, as a `Hook`."""

    own: Any  # the user's object or function, which may have `due`, `state`, `restore` and `close`
    call: Callable[[Progress], Any]

    @classmethod
    def of_class(cls, make: Callable[[RunView], Hook], run: RunView) -> "UsersHook":
        hook = make(run)
        return cls(hook, hook)

    @classmethod
    def of_callable(cls, own: Callable[..., Any], arguments: dict[str, Any], run: RunView) -> "UsersHook":
        def call(progress: Progress) -> None:
            if own(run, progress, **arguments) is False:  # which stops a run in Stable-Baselines3
                warnings.warn("A hook has returned False, which does nothing. run.finish() ends a run.", stacklevel=1)

        return cls(own, call)

    def due(self, progress: Progress) -> bool:
        return self.own.due(progress) if has_methods(self.own, "due") else True

    def __call__(self, progress: Progress) -> None:
        self.call(progress)
