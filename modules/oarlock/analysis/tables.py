"""Tables for a terminal, a page, a paper or a spreadsheet, in which names stay text."""

import csv
import io
import logging
import re
import shutil
import sys
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import rich.box
import rich.console
import rich.table
import rich.text

Cell = str | int | float | None

log = logging.getLogger(__name__)

_LAST_LATIN_LETTER = "\u017f"
_IN_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[*`"},  # which would be part of a line break before them, or of a ligature
    **{sign: f"${sign}$" for sign in "<>|"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", '"': r"\texttt{\char34}"},
    **{"\u00b1": r"$\pm$", "\u2212": "$-$", "\u00d7": r"$\times$", "\u2264": r"$\leq$", "\u2265": r"$\geq$"},
    **{letter: rf"$\{unicodedata.name(letter).split()[-1].lower()}$" for letter in "αβγδεζηθικμνξπρστυφχψω"},
    **{letter: rf"$\{unicodedata.name(letter).split()[-1].title()}$" for letter in "ΓΔΘΞΠΣΦΨΩ"},
    **{"λ": r"$\lambda$", "Λ": r"$\Lambda$"},  # which Unicode spells lamda
}
# Within a document, LaTeX has made the command \@nodocument do nothing.
_LATEX_START = r"""% This table needs no packages. Compile it by itself, or \input it into a paper.
\expandafter\ifx\csname @nodocument\endcsname\relax\def\afterthistable{}\else
\documentclass{article}\hoffset=-1in\textwidth=7in\def\afterthistable{\end{document}}\begin{document}\fi"""


class Table(NamedTuple):
    """A table's header and rows, with what only LaTeX shows."""

    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]  # for LaTeX, a row with one cell is a heading for those below it
    text_columns: int | None = None  # how many of the first columns are aligned left; None is those that hold text
    title: str = ""  # over all columns but the first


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


def as_latex(table: Table) -> str:
    """Format a table as a LaTeX file."""
    width, full_rows = len(table.header), [row for row in table.rows if len(row) > 1]
    is_text = [any(isinstance(row[at], str) for row in full_rows) for at in range(width)]
    if table.text_columns is not None:
        is_text = [at < table.text_columns for at in range(width)]

    def line(row: Sequence[Cell]) -> str:
        if len(row) == 1:
            return rf"\multicolumn{{{width}}}{{@{{}}l}}{{\itshape {_no_latex(row[0])}}} \\"
        return " & ".join(map(_no_latex, row)) + r" \\"

    thick, thin = (rf"\noalign{{\smallskip\hrule height {height}em\smallskip}}" for height in (0.08, 0.04))
    title = [rf"& \multicolumn{{{width - 1}}}{{c@{{}}}}{{{_no_latex(table.title)}}} \\"] if table.title else []
    start = r"{\small\begin{tabular}{@{}" + "".join("l" if text else "r" for text in is_text) + "@{}}"
    head = [_LATEX_START, start, thick, *title, line(table.header), thin]
    lines = [*head, *map(line, table.rows), thick, r"\end{tabular}}\afterthistable"]
    if unknown := sorted({letter for line in lines for letter in line if letter > _LAST_LATIN_LETTER}):
        log.warning(f"pdfLaTeX may not know {' '.join(unknown)}. Use XeLaTeX with a font that has them, or --label.")
    return "\n".join(lines) + "\n"


def _no_latex(cell: Cell) -> str:
    text = _readable(cell) if isinstance(cell, str) else re.sub("^-", "\u2212", _readable(cell))
    return re.sub("-(?=-)", "-{}", "".join(_IN_LATEX.get(letter, letter) for letter in text))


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
