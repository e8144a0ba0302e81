"""progress.csv and progress.jsonl. Both drop any rows past the step that the run goes on from."""

import csv
import json
from pathlib import Path

from oarlock.core.errors import OarlockError
from oarlock.core.protocols import Row
from oarlock.stores.files import replacing

_LEADING = ("epoch", "timesteps", "episodes", "grad_steps", "SPS", "reward", "success_rate")


def _whole_lines(path: Path) -> list[str]:
    """Without a last line that a kill has torn."""
    return path.read_text("utf-8-sig").split("\n")[:-1] if path.exists() else []


def read_rows(path: Path) -> list[dict[str, float]]:
    """The rows of a progress.csv, each with the cells that have a value."""
    try:
        cells = [{name: text for name, text in row.items() if text} for row in csv.DictReader(_whole_lines(path))]
        rows = [{name: _number(text) for name, text in row.items()} for row in cells if row]
        if not all("timesteps" in row for row in rows):
            raise ValueError("it has no timesteps column")
    except (ValueError, TypeError, AttributeError, csv.Error) as error:
        raise OarlockError(
            f"{path} is not a table of numbers with commas between cells and points in decimals ({error}). "
            "Save it that way, or move it away."
        ) from error
    return rows


def _number(text: str) -> float:
    return int(text) if text.lstrip("-").isdigit() else float(text)


class CsvTable:
    def __init__(self, path: Path, timesteps: int) -> None:
        self._path = path
        self._rewrite([row for row in read_rows(path) if row["timesteps"] <= timesteps])

    def write(self, row: Row) -> None:
        if not row.keys() <= set(self._columns):
            self._rewrite([*read_rows(self._path), row])
            return
        with self._path.open("a", newline="", encoding="utf-8") as file:
            csv.DictWriter(file, self._columns, lineterminator="\n").writerow(row)

    def close(self) -> None:
        pass

    def _rewrite(self, rows: list) -> None:
        self._columns = [*_LEADING, *sorted({name for row in rows for name in row}.difference(_LEADING))]
        with replacing(self._path) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, self._columns, lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)


class JsonLines:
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
