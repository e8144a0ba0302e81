"""What the training environments hand to evaluation and to saved models: their statistics, or even their simulator."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from oarlock.core.plain import from_plain, to_plain
from oarlock.core.protocols import Communicator
from oarlock.core.slots import Slots
from oarlock.envs.carryover import pooled
from oarlock.envs.task import Task
from oarlock.envs.vector.stepped import SteppedEnvironments
from oarlock.evaluation.findings import Findings

log = logging.getLogger(__name__)


class Sharing:
    """Passes the training environments' statistics, or their one simulator, on to evaluation and saved models.

    `envs` are the training environments, if they step in Python. Others have nothing to hand over.
    """

    def __init__(
        self, task: Task, envs: SteppedEnvironments | None, slots: Slots, findings: Findings, comm: Communicator
    ) -> None:
        self._task, self._slots, self._findings, self._comm = task, slots, findings, comm
        self._envs = envs
        self._warned = False

    def pool_findings(self) -> None:
        """A collective, which brings every rank's findings up to date."""
        self._findings.pool_success(self._comm)
        if self._envs and self._task.has_normalizers:
            own = list(zip(self._slots.ids.tolist(), to_plain(self._envs.normalizers()), strict=True))
            by_slot = sorted((pair for theirs in self._comm.gather(own) for pair in theirs), key=lambda pair: pair[0])
            self._findings.normalizers = pooled([from_plain(statistics) for _, statistics in by_slot])

    @contextmanager
    def for_playing(self) -> Iterator[None]:
        """A collective around evaluating or filming. A simulator that exists once is free within the block."""
        self.pool_findings()
        if not (self._envs and self._task.settings.is_exclusive):
            yield
            return
        with self._envs.released():
            yield
        if any(self._comm.gather(self._envs.restarted)) and not self._warned:
            self._warned = True
            log.warning(
                "The simulator does not repeat an episode from its seed and actions. So with env.exclusive, each "
                "evaluation ends the running training episodes, and new ones start."
            )
