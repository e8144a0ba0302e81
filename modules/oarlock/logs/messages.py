"""A job's messages: on rank 0's console and in train.log. Other ranks speak only of their failures."""

import logging
import logging.handlers
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

HEADLINES = "oarlock.headlines"  # the logger whose lines are shown even while jobs share the console

_logger = logging.getLogger("oarlock")


class _Console(logging.Handler):
    """Looks the stream up each time, because a progress bar stands in for it while it is shown."""

    job: str | None = None  # its name, if others share the console

    def emit(self, record: logging.LogRecord) -> None:
        label = {logging.WARNING: "Warning: ", logging.ERROR: "Error: "}.get(record.levelno, "")
        if self.job and record.levelno == logging.WARNING:
            label += f"Job {self.job}: "
        if label or (record.levelno == logging.INFO and (not self.job or record.name == HEADLINES)):
            stream = sys.stderr if label else sys.stdout
            stream.write(f"{label}{record.getMessage()}\n")
            stream.flush()


class Messages:
    """The logging handlers that send a job's messages to the console and to train.log.

    Messages for the file are held back until the run folder exists. Debug messages go to the file alone.
    """

    def __init__(self) -> None:
        self.console, self.buffer = _Console(), logging.handlers.MemoryHandler(capacity=1)

    def write_to(self, path: Path) -> None:
        file = logging.FileHandler(path, encoding="utf-8")
        file.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        self.buffer.setTarget(file)
        self.buffer.flush()

    @contextmanager
    def of_job(self, rank: int, shared_as: str | None) -> Iterator[None]:
        """Within the block, log as rank `rank` of one job of a sweep. `shared_as` names a job that shares the console.

        Jobs that share the console show only their headlines and warnings there.

        A failure leaves everything as it is, so that its report reaches the job's log.
        """
        level = _logger.level
        _speak_as(rank)
        self.console.job = shared_as
        self.buffer.buffer.clear()
        yield
        self.close_file()
        self.console.job = None
        _logger.setLevel(level)

    def close_file(self) -> None:
        if self.buffer.target:
            self.buffer.target.close()
            self.buffer.setTarget(None)


def _speak_as(rank: int) -> None:
    _logger.setLevel(logging.DEBUG if rank == 0 else logging.ERROR)


@contextmanager
def messages(rank: int) -> Iterator[Messages]:
    """Within the block, route Oarlock's logging through the yielded `Messages`. Ranks other than 0 log only errors."""
    held = Messages()
    handlers = (held.console, held.buffer)
    _speak_as(rank)
    _logger.propagate = False
    for handler in handlers:
        _logger.addHandler(handler)
    try:
        with warnings.catch_warnings():
            if rank != 0:
                warnings.simplefilter("ignore")
            yield held
    finally:
        _logger.propagate = True
        for handler in handlers:
            _logger.removeHandler(handler)
        held.close_file()
