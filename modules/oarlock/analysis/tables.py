"""Tables for a terminal, a page or a spreadsheet, in which names stay text."""

import csv
import io
import re
import shutil
import sys
from collections.abc import Sequence

import rich.box
import rich.console
import rich.table
import rich.text

Cell = str | int | float | None


def render(header: Sequence[str], rows: Sequence[Sequence[Cell]], format: str) -> str:
    """Format a table as text: "csv", "markdown", or for any other `format`, aligned columns for a terminal."""
    text = io.StringIO()
    if format == "csv":
        csv.writer(text, lineterminator="\n").writerows([map(_no_formula, row) for row in (header, *rows)])
    elif format == "markdown":
        head, *body = ([_no_markup(cell) for cell in row] for row in (header, *rows))
        text.writelines(f"| {' | '.join(row)} |\n" for row in (head, ["---"] * len(head), *body))
    else:
        table = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for name, *cells in zip(header, *rows, strict=True):
            numbers = not any(isinstance(cell, str) for cell in cells)
            table.add_column(
                rich.text.Text(name), justify="right" if numbers else "left", no_wrap=numbers, overflow="fold"
            )
        for row in rows:
            table.add_row(*(rich.text.Text(_readable(cell)) for cell in row))
        width = shutil.get_terminal_size().columns if sys.stdout.isatty() else 10_000
        rich.console.Console(file=text, width=width).print(table)
    return text.getvalue()


def _readable(cell: Cell) -> str:
    if isinstance(cell, float):
        return f"{cell:,.1f}" if abs(cell) >= 100 else f"{cell:.4g}"
    if isinstance(cell, int):
        return f"{cell:,}"
    return "".join(letter if letter.isprintable() else " " for letter in cell or "")


def _no_markup(cell: Cell) -> str:
    return re.sub(r"[\\`*|<>\[\]&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _readable(cell))


def _no_formula(cell: Cell) -> Cell:
    return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell) else cell
