"""How a job has ended."""

from pathlib import Path
from typing import NamedTuple


class Outcome(NamedTuple):
    """The folder of a job's run, the status that it has ended with, and its last log row."""

    dir: Path
    status: str
    metrics: dict[str, float]
