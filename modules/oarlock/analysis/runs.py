"""Run folders, their logged columns, and their grouping by the settings that differ."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from oarlock.core.errors import OarlockError, suggest
from oarlock.core.settings import leaves
from oarlock.logs.progress_csv import Header, Table, read_header
from oarlock.stores import run_folder

log = logging.getLogger(__name__)

Series = tuple[np.ndarray, np.ndarray]

_UNSET = "unset"
# Settings that do not make a run another experiment.
_INCIDENTAL = (
    *("seed", "run_dir", "resume", "config_dir", "tuned", "scale_with_ranks", "ranks_per_job", "max_minutes"),
    *("hang_timeout", "device", "threads", "checksum_every", "profile", "env.workers", "agent.rollouts_on_host"),
    *("trust", "env.exclusive", "env.identify", "preset"),
    *("log", "eval", "video", "checkpoint", "wandb"),
)


@dataclass(frozen=True)
class LoggedRun:
    """A run folder opened for analysis: its settings, its status and the columns of its progress.csv."""

    path: Path

    @cached_property
    def settings(self) -> dict[str, Any]:
        return dict(leaves(run_folder.read_config(self.path)))

    @cached_property
    def status(self) -> str:
        return str(run_folder.read_record(self.path).get("status"))

    @property
    def columns(self) -> tuple[str, ...]:
        return self._header.names if self._header else ()

    def column(self, name: str) -> str | None:
        """The column that holds `name`, which a spreadsheet may have capitalised in another way."""
        return self._header.find(name) if self._header else None

    def setting(self, key: str) -> Any:
        """The value of a dotted config key, or "unset".

        A group of settings, such as agent.her, is "on" where it is not null.
        """
        if key in self.settings:
            return self.settings[key]
        return "on" if any(name.startswith(f"{key}.") for name in self.settings) else _UNSET

    def series(self, x: str, y: str) -> Series:
        """The columns `x` and `y` of progress.csv, in the rows that have both, sorted by `x`."""
        x_column = self.column(x)
        y_column = self.column(y)
        if not (self._header and x_column and y_column):
            return np.zeros(0), np.zeros(0)
        ended = self.status in ("finished", "stopped")
        logged = Table(self._table, self._header, ended)
        table = np.column_stack([logged.column(x_column), logged.column(y_column)])
        table = table[np.isfinite(table).all(axis=1)]
        table = table[table[:, 0].argsort(stable=True)]
        return table[:, 0], table[:, 1]

    @property
    def _table(self) -> Path:
        return self.path / "progress.csv"

    @cached_property
    def _header(self) -> Header | None:
        header = read_header(self._table)
        if header is None and self._table.exists():
            raise OarlockError(f"{self._table} is empty. Save it again, or move it away.")
        return header


def find_runs(paths: Iterable[str | Path]) -> list[LoggedRun]:
    """Find the runs at `paths`. Each is a run folder, its progress.csv, or a folder with runs somewhere below."""
    found: dict[Path, LoggedRun] = {}
    for path in (Path(path).expanduser() for path in paths):
        runs = list(_runs_below(path.parent if path.name == "progress.csv" and path.exists() else path))
        if not runs:
            raise OarlockError(f"There is no run in {path}: a run folder holds a {run_folder.CONFIG}.")
        found |= {run.resolve(): LoggedRun(run) for run in runs}
    return list(found.values())


def _runs_below(path: Path) -> Iterator[Path]:
    for folder, folders, files in os.walk(path):
        folders.sort()
        if run_folder.CONFIG in files and {run_folder.RECORD, "progress.csv"} & set(files):
            folders.clear()
            yield Path(folder)


def with_values(series: dict[LoggedRun, Series], metric: str) -> dict[LoggedRun, Series]:
    """Drop the series of the runs that have no value of `metric` yet, and name those runs in a warning."""
    ready = {run: (x, y) for run, (x, y) in series.items() if len(x)}
    if not ready:
        raise OarlockError(f"None of these runs has a value of {metric} yet. Name another column with --metric.")
    if left_out := [str(run.path) for run in series if run not in ready]:
        log.warning(f"These runs have no {metric} yet, and are left out: {', '.join(left_out)}")
    return ready


def require_column(runs: Sequence[LoggedRun], name: str) -> None:
    """Raise an `OarlockError` unless at least one of the runs has logged the column `name`."""
    columns = {column for run in runs for column in run.columns}
    if not columns:
        raise OarlockError("None of these runs has a progress.csv. It needs csv in log.formats.")
    if not any(run.column(name) for run in runs):
        raise OarlockError(f"None of these runs has a column {name}. {suggest(name, columns)}")


def grouped(runs: Sequence[LoggedRun]) -> dict[str, dict[str, list[LoggedRun]]]:
    """Group runs by environment, then by a label: the agent, and each setting that differs between its runs there."""
    families = defaultdict(list)
    for run in runs:
        families[str(run.settings["env.id"]), str(run.settings["agent.name"])].append(run)
    groups: dict[str, dict[str, list[LoggedRun]]] = defaultdict(lambda: defaultdict(list))
    for (env, agent), family in sorted(families.items()):
        keys = _differing(family)
        for run in family:
            settings = [f"{key.removeprefix('agent.')}={run.setting(key)}" for key in keys]
            groups[env][" ".join([agent, *settings])].append(run)
    return {env: dict(sorted(by_label.items())) for env, by_label in groups.items()}


def _differing(runs: Sequence[LoggedRun]) -> list[str]:
    keys = {
        key for run in runs for key in run.settings if not f"{key}.".startswith(tuple(f"{k}." for k in _INCIDENTAL))
    }
    keys.discard("env.kwargs")  # which stands there only when it is empty
    if all(run.settings.get("schedule_steps") == run.settings.get("total_steps") for run in runs):
        keys.discard("schedule_steps")

    def differs(key: str) -> bool:
        """Any other key that a run lacks did not exist when it was made."""
        values = [value for run in runs if (value := run.setting(key)) != _UNSET or key.startswith("env.kwargs.")]
        return any(value != values[0] for value in values)

    return sorted(filter(differs, keys))
