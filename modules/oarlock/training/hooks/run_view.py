"""What a user's own hook is given."""

from dataclasses import dataclass
from pathlib import Path

from oarlock.core.protocols import Agent, Communicator
from oarlock.core.types import Metrics
from oarlock.training.metrics import MetricsLogger


@dataclass(frozen=True)
class RunView:
    """The run, as a hook sees it. A hook's class is called with one of these, and then with its own arguments."""

    dir: Path  # the run's folder
    agent: Agent  # this rank's learner
    comm: Communicator  # around `host_sum` and `gather`, all ranks must take the same branch
    _logger: MetricsLogger

    def log(self, metrics: Metrics) -> None:
        """Add numbers to this period's row, as train/NAME, averaged over the calls of all ranks."""
        self._logger.add_metrics(metrics)
