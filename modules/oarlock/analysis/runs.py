"""Run folders and their logged columns."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from oarlock.core.errors import OarlockError, suggest
from oarlock.core.objects import without_mark
from oarlock.core.settings import TARGET, leaves
from oarlock.logs.progress_csv import Header, Table, read_header
from oarlock.stores import run_folder

log = logging.getLogger(__name__)

Series = tuple[np.ndarray, np.ndarray]

UNSET = "unset"


@dataclass(frozen=True)
class LoggedRun:
    """A run folder opened for analysis: its settings, its status and the columns of its progress.csv."""

    path: Path

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The config by dotted key. A factory that has no lasting name is called by what it has made."""
        settings = dict(leaves(run_folder.read_config(self.path)))
        settings |= {key: without_mark(str(x)) for key, x in settings.items() if key.endswith(TARGET) and x}
        if str(settings["env.id"]).startswith("<"):
            settings["env.id"] = f"<{run_folder.read_record(self.path).get('env_kind') or settings['env.id'][1:-1]}>"
        return settings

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
        return "on" if any(name.startswith(f"{key}.") for name in self.settings) else UNSET

    def series(self, x: str, y: str) -> Series:
        """The columns `x` and `y` of progress.csv, in the rows that have both, sorted by `x`."""
        x_column = self.column(x)
        y_column = self.column(y)
        if not (x_column and y_column):
            return np.zeros(0), np.zeros(0)
        logged = self._read()
        table = np.column_stack([logged.column(x_column), logged.column(y_column)])
        table = table[np.isfinite(table).all(axis=1)]
        table = table[table[:, 0].argsort(stable=True)]
        return table[:, 0], table[:, 1]

    def history(self) -> dict[str, np.ndarray]:
        """Every column of progress.csv, with NaN for an empty cell."""
        rows = self._read().rows()
        return {name: np.array([row.get(name, np.nan) for row in rows], float) for name in self.columns if name}

    def last_row(self) -> dict[str, float]:
        """The cells of the last row of progress.csv that have a value. Without rows it is empty."""
        rows = self._read().rows() if self._header else []
        return rows[-1] if rows else {}

    def _read(self) -> Table:
        if not self.path.exists():
            raise OarlockError(f"There is no run in {self.path}: it has not started, or its folder has been moved.")
        if not self._header:
            raise OarlockError(f"The run in {self.path} has no progress.csv. It needs csv in log.formats.")
        return Table(self._table, self._header, ended=self.status in ("finished", "stopped"))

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
