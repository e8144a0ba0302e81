"""Where a rank's time goes."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from oarlock.core.protocols import Communicator


class Stopwatch:
    """Seconds by activity, since the run began."""

    def __init__(self) -> None:
        self.seconds = dict.fromkeys(("env", "act", "learn", "allreduce", "eval", "checkpoint"), 0.0)
        self._began = time.perf_counter()

    @contextmanager
    def timing(self, name: str, comm: Communicator | None = None) -> Iterator[None]:
        """Count the block as `name`, except for its time in the collectives of `comm`."""
        start, waited = time.perf_counter(), comm.seconds if comm else 0.0
        yield
        waited = comm.seconds - waited if comm else 0.0
        self.seconds["allreduce"] += waited
        self.seconds[name] += time.perf_counter() - start - waited

    def read(self) -> dict[str, float]:
        return self.seconds | {"total": time.perf_counter() - self._began}

    def go_on_from(self, reading: dict[str, float]) -> None:
        self.seconds |= {name: reading[name] for name in self.seconds}
        self._began = time.perf_counter() - reading["total"]
