"""A job's messages: on rank 0's console and in train.log. Other ranks speak only of their failures."""

import logging
import logging.handlers
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_logger = logging.getLogger("oarlock")


class _Console(logging.Handler):
    """Looks the stream up each time, because a progress bar stands in for it while it is shown."""

    def emit(self, record: logging.LogRecord) -> None:
        label = {logging.WARNING: "Warning: ", logging.ERROR: "Error: "}.get(record.levelno, "")
        if record.levelno >= logging.INFO:
            print(label + record.getMessage(), file=sys.stderr if label else sys.stdout, flush=True)


class Messages:
    """Holds messages back until the run folder exists. Debug messages go to the file alone."""

    def __init__(self) -> None:
        self._buffer = logging.handlers.MemoryHandler(capacity=1)

    def write_to(self, path: Path) -> None:
        file = logging.FileHandler(path, encoding="utf-8")
        file.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        self._buffer.setTarget(file)
        self._buffer.flush()


@contextmanager
def messages(rank: int) -> Iterator[Messages]:
    held = Messages()
    handlers = (_Console(), held._buffer)
    _logger.setLevel(logging.DEBUG if rank == 0 else logging.ERROR)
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
        if held._buffer.target:
            held._buffer.target.close()
