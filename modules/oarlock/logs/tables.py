"""progress.csv and progress.jsonl. Both drop any rows past the step that the run goes on from."""

import csv
import json
from pathlib import Path

from oarlock.core.protocols import Row
from oarlock.logs.progress_csv import LEADING, Table, read_header
from oarlock.stores.files import replacing


def _whole_lines(path: Path) -> list[str]:
    """Without a last line that a kill has torn."""
    return path.read_text("utf-8-sig").split("\n")[:-1] if path.exists() else []


def read_rows(path: Path) -> list[dict[str, float]]:
    """The rows of a progress.csv, each with the cells that have a value."""
    header = read_header(path)
    return Table(path, header).rows() if header else []


class CsvTable:
    """The sink that writes progress.csv. It drops any rows past `timesteps`, and adds columns as new names appear."""

    def __init__(self, path: Path, timesteps: int) -> None:
        self._path = path
        self._found = read_header(path)
        rows = Table(path, self._found, checkpoint=timesteps).rows() if self._found else []
        self._rewrite([row for row in rows if row["timesteps"] <= timesteps])

    def write(self, row: Row) -> None:
        if not row.keys() <= set(self._columns):
            self._rewrite([*self._earlier_rows(row), row])
            return
        with self._path.open("a", newline="", encoding="utf-8") as file:
            csv.DictWriter(file, self._columns, lineterminator="\n").writerow(row)

    def close(self) -> None:
        pass

    def _earlier_rows(self, row: Row) -> list[dict[str, float]]:
        """The rows so far. A column whose name lost its case in a spreadsheet gets it back from the new row."""
        spelling = {}
        for name in row.keys() - self._columns:
            column = self._found.find(name) if self._found else None
            if column and column not in row:
                spelling[column] = name
        return [{spelling.get(name, name): value for name, value in old.items()} for old in read_rows(self._path)]

    def _rewrite(self, rows: list) -> None:
        self._columns = [*LEADING, *sorted({name for row in rows for name in row}.difference(LEADING))]
        with replacing(self._path) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, self._columns, lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)


class JsonLines:
    """The sink that writes progress.jsonl, with one JSON object for each row. It drops any rows past `timesteps`."""

    def __init__(self, path: Path, timesteps: int) -> None:
        self._path = path
        kept = [f"{line}\n" for line in _whole_lines(path) if line and json.loads(line)["timesteps"] <= timesteps]
        with replacing(path) as scratch:
            scratch.write_text("".join(kept))

    def write(self, row: Row) -> None:
        with self._path.open("a") as file:
            file.write(json.dumps(row) + "\n")

    def close(self) -> None:
        pass
