"""Reads a progress.csv, as a job wrote it or as a spreadsheet saved it again."""

import csv
import math
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from pathlib import Path
from typing import TextIO

from oarlock.core.errors import OarlockError

_COUNTS = ("epoch", "timesteps", "episodes", "grad_steps")
LEADING = (*_COUNTS, "SPS", "reward", "success_rate")
_OWN_GROUPS = ("eval", "train", "test", "time", "system")
_USERS_GROUPS = ("env", "curriculum", "suite")  # in which names come from environments and tasks, in any case
_SEPARATORS = ",;\t|"
_BOM = "\ufeff"
_UNDECODED = "\ufffd"

_DECIMAL = re.compile(r"[-+\u2212]?[\d.,]*(?P<mark>[.,])\d+(?:[eE][-+\u2212]?\d+)?")
_DECIMAL_OR_THOUSANDS = re.compile(r"[-+\u2212]?[1-9]\d{0,2}(?P<mark>[.,])\d{3}")
_THOUSANDS = re.compile(r"[-+\u2212]?\d{1,3}(?:[.,'\u2019\s]\d{3})+(?:[.,]\d+)?")
_NUMERIC = re.compile(r"[-+\u2212]?\d[\d.,]*(?:[eE][-+\u2212]?\d+)?")


@dataclass(frozen=True)
class Header:
    """The row of column names, and what it shows about its file."""

    line: int
    separator: str
    names: tuple[str, ...]
    recased: frozenset[str]  # the names that were capitalised anew, so that the job's own spelling is a guess
    resaved: bool  # whether it differs from what a job writes

    def find(self, name: str) -> str | None:
        """The column that holds what a job logs as `name`, if there is one."""
        if name in self.names:
            return name
        matches = [column for column in self.recased if _folded(column) == _folded(name)]
        return matches[0] if len(matches) == 1 else None


def read_header(path: Path) -> Header | None:
    """The header of a progress.csv, without reading its rows. A file that is missing or blank has none."""
    if not path.exists():
        return None
    with _open(path) as file:
        return _find_header(path, file)


def _open(path: Path) -> TextIO:
    # A title or a name in another encoding does not stand in the way of the numbers.
    return path.open(encoding="utf-8", errors="replace")


def _find_header(path: Path, lines: Iterable[str]) -> Header | None:
    """The last line above the numbers that has a timesteps cell, since a title may have one too."""
    header = None
    titles = []
    for number, line in enumerate(lines, 1):
        if found := _as_header(number, line):
            header = found
        elif header and _is_row(line, header.separator):
            break
        elif not header and line.strip(f"{_BOM}{_SEPARATORS} \n"):
            titles.append(line)
    if header is None and titles:
        if _UNDECODED in titles[0]:
            raise OarlockError(f"{path} is not UTF-8 text. Save it as UTF-8.")
        raise OarlockError(f"{path} has no timesteps column. Save it as UTF-8 CSV, with its row of column names.")
    if header and any(_is_row(title, header.separator) for title in titles):
        raise OarlockError(f"{path} has rows of numbers above its column names, in line {header.line}. Move them down.")
    return header


def _as_header(number: int, line: str) -> Header | None:
    if "timesteps" not in line.lower():
        return None
    for separator in _SEPARATORS:
        cells = _split(line.removeprefix(_BOM), separator)
        names = tuple(_spelled_as_logged(cell) for cell in cells)
        if "timesteps" in names:
            recased = frozenset(name for name, cell in zip(names, cells, strict=True) if _is_recased(cell))
            resaved = number > 1 or line.replace('"', "") != ",".join(names) + "\n"
            return Header(number, separator, names, recased, resaved)
    return None


def _is_row(line: str, separator: str) -> bool:
    """Whether a line is mostly numbers, and has several, as a title does not."""
    cells = [cell for cell in _split(line, separator) if cell]
    numbers = [cell for cell in cells if _NUMERIC.fullmatch(cell)]
    return len(numbers) > max(1, len(cells) / 2)


def _folded(name: str) -> str:
    return name.lower().replace(" ", "_")


def _is_recased(name: str) -> bool:
    """Whether a name has capitals before its slash, where Oarlock's own have none."""
    group = name.partition("/")[0]
    return group != group.lower()


def _spelled_as_logged(name: str) -> str:
    """A column's name as a job writes it. Names that an environment or a user's code chose keep their case."""
    for leading in LEADING:
        if _folded(name) == _folded(leading):
            return leading
    group, slash, rest = name.partition("/")
    if slash and group.lower() in _USERS_GROUPS:
        return f"{group.lower()}/{rest}"
    if slash and group.lower() in _OWN_GROUPS and _is_recased(name):
        return _folded(name)
    return name


def _split(line: str, separator: str) -> list[str]:
    """The cells of a line, without their quotes and the spaces around them."""
    if '"' not in line:
        return [cell.strip() for cell in line.split(separator)]
    # No cell of a table is as long as the limit, past which the csv module raises.
    reader = csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True)
    return [cell.strip() for cell in next(reader)]


class Table:
    """The numbers under the header of a progress.csv.

    A last line without a newline was torn by a kill, is being written, or was left open by a spreadsheet. What the
    caller knows helps to tell: that the job has `ended` in good order, or the step of a `checkpoint`, up to which
    it had written all its rows.
    """

    def __init__(self, path: Path, header: Header, ended: bool = False, checkpoint: float = -math.inf) -> None:
        self._path = path
        self._marks_by_column: dict[str, set[str]] = {}
        with _open(path) as file:
            lines = file.readlines()
            self._other_newlines = file.newlines != "\n"
        # A running job may have added columns since the caller read the header.
        header = self._header = _find_header(path, lines) or header
        self._lines = lines[header.line :]
        self._as_logged = header.separator == "," and not any('"' in line for line in self._lines)
        left_open = self._lines and not self._lines[-1].endswith("\n")
        if left_open and not ended and self._last_line_is_torn(checkpoint):
            self._lines.pop()

    def rows(self) -> list[dict[str, float]]:
        """Every row, with the cells that have a value."""
        names = self._header.names
        if any(_UNDECODED in name for name in names):
            raise OarlockError(f"{self._path} is not UTF-8 text. Save it as UTF-8.")
        rows = []
        for number, line in enumerate(self._lines, self._header.line + 1):
            cells = [(name, text) for name, text in zip(names, self._cells(number, line), strict=True) if text]
            row = {name: self._value(number, name, text) for name, text in cells}
            if len(row) < len(cells):
                self._require_distinct(name for name, _ in cells)
            if row and "timesteps" not in row:
                raise self._without_timesteps(number)
            if row:
                rows.append(row)
        return rows

    def column(self, name: str) -> list[float]:
        """A column's value in each line, which is NaN for an empty cell. Other columns may hold anything."""
        self._require_distinct([name])
        texts = self._texts(self._header.names.index(name))
        if self._as_logged:
            # A plot reads millions of cells. If one fails here, the slower way reads it or names it.
            with suppress(ValueError):
                return [float(text) if text else math.nan for text in texts]
        numbered = enumerate(texts, self._header.line + 1)
        return [self._number(number, name, text) if text else math.nan for number, text in numbered]

    def _texts(self, at: int) -> list[str]:
        """The cell at one position of each line. For speed, a line is split only that far, from its nearer end."""
        separator = self._header.separator
        from_end = len(self._header.names) - at
        lines = self._lines.copy()
        for index in self._irregular_lines:
            lines[index] = separator * len(self._header.names)  # a stand-in that splits like the others
        if at < from_end:
            texts = [line.split(separator, at + 1)[at].strip() for line in lines]
        else:
            texts = [line.rsplit(separator, from_end)[1].strip() for line in lines]
        for index, cells in self._irregular_lines.items():
            texts[index] = cells[at]
        return texts

    @cached_property
    def _irregular_lines(self) -> dict[int, list[str]]:
        """By index, the cells of the lines that have quotes, or more or fewer cells than the header."""
        separator = self._header.separator
        expected = len(self._header.names) - 1
        if self._as_logged and set(map(str.count, self._lines, repeat(separator))) == {expected}:
            return {}  # the usual case, which is found sooner this way
        return {
            index: self._cells(self._header.line + 1 + index, line)
            for index, line in enumerate(self._lines)
            if line.count(separator) != expected or '"' in line
        }

    def _last_line_is_torn(self, checkpoint: float) -> bool:
        """Whether a last line without a newline may have been cut short.

        Three signs say that it is whole: it has every cell, a spreadsheet saved the file, and its step is not past
        the checkpoint. Each can mislead alone, so it takes two.
        """
        cells = _split(self._lines[-1], self._header.separator)
        has_every_cell = len(cells) >= len(self._header.names)
        resaved = self._header.resaved or self._other_newlines or not self._as_logged
        if has_every_cell and resaved:
            return False
        if not (has_every_cell or resaved):
            return True
        at = self._header.names.index("timesteps")
        step_is_whole = has_every_cell or at < len(cells) - 1
        if not (step_is_whole and cells[at]):
            return True
        try:
            return float(cells[at].replace(",", ".")) > checkpoint
        except ValueError:
            return False  # no kill leaves this, so it stays to be named

    def _cells(self, number: int, line: str) -> list[str]:
        """One cell for each column. Empty cells at the end of a line may be missing, or too many."""
        names = self._header.names
        cells = _split(line, self._header.separator)
        if any(cells[len(names) :]):
            raise self._error(
                number,
                f"it has {len(cells)} cells under {len(names)} column names",
                "Remove what has no column, and put quotes around any number with a comma in it",
            )
        missing = len(names) - len(cells)
        cells = cells[: len(names)] + [""] * missing
        # This is what a line with another separator looks like.
        if missing > 0 and any(cells) and not cells[names.index("timesteps")]:
            raise self._without_timesteps(number)
        return cells

    def _value(self, number: int, name: str, text: str) -> float:
        """A cell's number, which is an int if it is written as one."""
        return int(text) if text.removeprefix("-").isdecimal() else self._number(number, name, text)

    def _number(self, number: int, name: str, text: str) -> float:
        if not self._as_logged and self._is_ambiguous(name, text):
            raise self._error(
                number,
                f"{name} is {text}, which may have a thousands separator or a decimal mark",
                "Save numbers without thousands separators, and with more or fewer than three decimals",
            )
        try:
            return float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
        except ValueError:
            if _THOUSANDS.fullmatch(text):
                cause = f"{name} is {text}, which has a thousands separator"
                raise self._error(number, cause, "Save numbers without thousands separators") from None
            cause = f"{name} is {text[:40]!r}, which is not a number"
            raise self._error(number, cause, "Correct or empty the cell") from None

    def _is_ambiguous(self, name: str, text: str) -> bool:
        """Whether a cell is like 1,250 or 1.250, and its column, or else its file, does not show it to be a decimal."""
        match = _DECIMAL_OR_THOUSANDS.fullmatch(text)
        if not match:
            return False
        if match["mark"] == "." and self._header.separator == "," and "," not in self._marks_of_file:
            return False
        # A count has no decimals, whatever mark the other columns use for theirs.
        if name in _COUNTS:
            return True
        return (self._marks_of_column(name) or self._marks_of_file) != {match["mark"]}

    def _marks_of_column(self, name: str) -> set[str]:
        if name not in self._marks_by_column:
            self._marks_by_column[name] = _decimal_marks(self._texts(self._header.names.index(name)))
        return self._marks_by_column[name]

    @cached_property
    def _marks_of_file(self) -> set[str]:
        return {mark for name in self._header.names for mark in self._marks_of_column(name)}

    def _require_distinct(self, names: Iterable[str]) -> None:
        for name in names:
            if self._header.names.count(name) > 1:
                cause = f"several columns are named {name!r}"
                raise self._error(self._header.line, cause, "Rename or remove all but one")

    def _without_timesteps(self, number: int) -> OarlockError:
        advice = "Remove the line, or separate its cells as the column names are"
        return self._error(number, "it has no value of timesteps", advice)

    def _error(self, number: int, cause: str, advice: str) -> OarlockError:
        return OarlockError(f"{self._path}, line {number}: {cause}. {advice}.")


def _decimal_marks(cells: list[str]) -> set[str]:
    """Which of the point and the comma stand, in any of these cells, where only a decimal mark can."""
    return {mark for mark in ".," if any(_is_decimal(cell, mark) for cell in cells if mark in cell)}


def _is_decimal(cell: str, mark: str) -> bool:
    """Whether a cell is a number in which `mark` cannot be a thousands separator."""
    match = _DECIMAL.fullmatch(cell) if cell.count(mark) == 1 else None
    return match is not None and match["mark"] == mark and not _DECIMAL_OR_THOUSANDS.fullmatch(cell)
