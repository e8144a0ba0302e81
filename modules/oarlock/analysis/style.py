"""How figures look, and how large they are."""

import io
import math
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import matplotlib
import matplotlib.figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import EngFormatter, MaxNLocator

from oarlock.core.errors import OarlockError
from oarlock.stores.files import writing

Size = Literal["screen", "column", "page"]

_WIDTHS = {"column": 3.25, "page": 6.75}  # inches, as in the templates of ICML and of most two-column journals
_POINTS_PER_LETTER = 0.56  # at a font size of 1
_STYLE: Any = {
    "axes.prop_cycle": cycler(linestyle=["-", "--", ":"])
    # Okabe and Ito's colours, which people with any common colour blindness can tell apart.
    * cycler(color=["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": "medium",
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "text.parse_math": False,  # a $ in a name is text
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "svg.fonttype": "none",
    "savefig.dpi": 200,
}


class Figure(matplotlib.figure.Figure):
    """A Matplotlib figure that keeps its style when it is saved later, and that a notebook shows without pyplot."""

    style: Any = None

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with matplotlib.rc_context(self.style):
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        self.savefig(picture, format="png", dpi=120)
        return picture.getvalue()


@contextmanager
def panels(path: Path | None, count: int, size: Size = "screen") -> Iterator[list[Any]]:
    """Yield the `count` axes of a new figure, and save it to any `path` when the block ends."""
    if path and path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise OarlockError(f"{path} must end in .png, .svg or .pdf.")
    columns = (1 if count <= 3 else 2) if size == "column" else 2 if count == 4 else min(count, 3)
    rows, width = math.ceil(count / columns), _WIDTHS.get(size, 3.3 * columns + 1.2)
    style = _STYLE | {"font.size": 9 if size == "screen" else 8}
    with matplotlib.rc_context(style):
        figure = Figure((width, rows * min(3.0, 0.55 * width / columns + 0.5)), layout="constrained")
        figure.style = style
        yield [figure.add_subplot(rows, columns, number + 1) for number in range(count)]
        if path:
            with writing(path) as scratch:
                figure.savefig(scratch)


def line_styles(names: list[str]) -> dict[str, dict[str, Any]]:
    """The colour and the dashes for each of these names, in their order."""
    return dict(zip(dict.fromkeys(names), _STYLE["axes.prop_cycle"](), strict=False))


def count_along_x(axes: Any) -> None:
    """Mark the x axis as 50k and 1M, sparsely enough for a narrow panel."""
    axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 2.5, 5, 10]))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def add_legend(figure: Figure, lines: Mapping[str, Any], caption: str) -> None:
    """Name the lines below the panels, under a `caption`. The figure grows downward to make room."""
    font = figure.style["font.size"]
    letters = int(figure.get_figwidth() * 72 / (_POINTS_PER_LETTER * font))
    names = [textwrap.fill(name, letters - 8) for name in lines]
    across = max(1, min(len(names), letters // (8 + max(map(len, names)))))
    caption = textwrap.fill(caption, letters)
    text_lines = math.ceil(sum(1 + name.count("\n") for name in names) / across) + len(caption.splitlines())
    figure.set_figheight(figure.get_figheight() + text_lines * 1.5 * font / 72)
    figure.legend(lines.values(), names, loc="outside lower center", ncols=across, title=caption, columnspacing=1.2)
