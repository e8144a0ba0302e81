"""Long runs whose learning curves are kept in the repository, as one small CSV file each in benchmarks/curves."""

import csv
import hashlib
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from oarlock.core.settings import leaves
from oarlock.entry.config.loading import load_config
from runs import HERE, finished, rows_of, slug

# Each column of a curve's file: its name in progress.csv, and its format.
_COLUMNS = {
    "steps": ("timesteps", ".0f"),
    "seconds": ("time/total", ".0f"),
    "greedy": ("reward", ".1f"),
    "training": ("train/reward_mean", ".1f"),
    "success": ("success_rate", ".2f"),
}


class Experiment(NamedTuple):
    """One agent on one environment, to be run with several seeds."""

    agent: str
    env: str
    overrides: Sequence[str] = ()
    ranks: int = 1

    @property
    def settings(self) -> list[str]:
        return [f"agent={self.agent}", f"env={self.env}", *self.overrides]

    @property
    def folder(self) -> Path:
        """Its name follows from all settings that are not defaults, so a changed preset or tuned file starts afresh."""
        chosen, defaults = (
            dict(leaves(load_config(settings, self.ranks)))
            for settings in (self.settings, [f"agent={self.agent}", f"env={self.env}", "tuned=none"])
        )
        changes = {key: value for key, value in chosen.items() if value != defaults.get(key)}
        text = json.dumps([changes, self.ranks], sort_keys=True).replace(str(HERE.resolve()), "")  # as in any checkout
        digest = hashlib.sha256(text.encode()).hexdigest()[:6]
        return HERE / "curves" / slug(f"{self.agent}-{self.env}-{digest}")

    def curve(self, seed: int) -> np.ndarray:
        """One seed's evaluations, with the `_COLUMNS` by name. The run is trained first if its file is missing."""
        path = self.folder / f"seed_{seed}.csv"
        if not path.exists():
            rows = [row for row in rows_of(finished(self.settings, seed, self.ranks)) if "reward" in row]
            cells = [[format(row[key], form) if key in row else "" for key, form in _COLUMNS.values()] for row in rows]
            write(path, list(_COLUMNS), cells)
        return read(path)


def steps_to(score: float, steps: np.ndarray, scores: np.ndarray) -> float:
    """The step of the second of two evaluations in a row that have the score, or infinity if there are none."""
    has_it = scores >= score
    return float(min(steps[1:][has_it[1:] & has_it[:-1]], default=np.inf))


def write(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Write a CSV file, whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_suffix(".part").open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *rows])
    path.with_suffix(".part").replace(path)


def read(path: Path) -> np.ndarray:
    """A CSV file as a table whose columns can be taken by name."""
    return np.atleast_1d(np.genfromtxt(path, delimiter=",", names=True))
