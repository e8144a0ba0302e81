"""What training returns."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Run:
    """A run that has finished or has been stopped."""

    dir: Path  # its folder
    status: str  # "finished" or "stopped"
    metrics: dict[str, float]  # the last row of progress.csv
