"""Learning curves: one panel per environment, one line and band per group of seeds."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import EngFormatter

from oarlock.analysis.runs import LoggedRun, grouped, require_column, with_values
from oarlock.analysis.statistics import mean_and_margin
from oarlock.core.errors import OarlockError
from oarlock.stores.files import writing

_X_AXES = {"steps": ("timesteps", "environment steps"), "time": ("time/total", "wall time (s)")}
_Y_NAMES = {"reward": "evaluation return", "train/reward_mean": "training return", "success_rate": "success rate"}
_STYLE: Any = {
    "axes.prop_cycle": cycler(linestyle=["-", "--", ":"])
    # Okabe and Ito's colours, which people with any common colour blindness can tell apart.
    * cycler(color=["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.alpha": 0.25,
    "font.size": 9,
    "legend.frameon": False,
    "text.parse_math": False,  # a $ in a name is text
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "svg.fonttype": "none",
    "savefig.dpi": 200,
}


@contextmanager
def panels(path: Path, count: int) -> Iterator[list[Any]]:
    """Yield the `count` axes of a new figure, in rows of three, and save it to `path` when the block ends."""
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise OarlockError(f"{path} must end in .png, .svg or .pdf.")
    columns, rows = min(count, 3), math.ceil(count / 3)
    with matplotlib.rc_context(_STYLE):
        figure = Figure((3.3 * columns + 0.9, 2.9 * rows), layout="constrained")
        yield [figure.add_subplot(rows, columns, number + 1) for number in range(count)]
        with writing(path) as scratch:
            figure.savefig(scratch, bbox_inches="tight")


def plot(runs: Sequence[LoggedRun], path: Path, metric: str | None = None, x: str = "steps", points: int = 100) -> None:
    """Save the runs' learning curves to `path`, with a panel for each environment and a line for each group of seeds.

    The default metric is `reward`, or `train/reward_mean` if too few evaluations were made for a curve.
    """
    x_column, x_name = _X_AXES[x]
    require_column(runs, metric or x_column)
    series = {run: run.series(x_column, metric or "reward") for run in runs}
    if metric is None:
        metric = "reward" if max(len(y) for _, y in series.values()) > 2 else "train/reward_mean"
        series = series if metric == "reward" else {run: run.series(x_column, metric) for run in runs}
    groups = grouped(list(with_values(series, metric)))
    labels = sorted({label for by_label in groups.values() for label in by_label})
    styles = dict(zip(labels, _STYLE["axes.prop_cycle"](), strict=False))
    with panels(path, len(groups)) as all_axes:
        lines = {}
        for axes, (env, by_label) in zip(all_axes, groups.items(), strict=True):
            for label, seeds in by_label.items():
                grid, mean, margin = aggregate([series[run] for run in seeds], points)
                (lines[label],) = axes.plot(grid, mean, lw=1.4, marker="o" if len(grid) < 3 else "", **styles[label])
                axes.fill_between(grid, mean - margin, mean + margin, color=styles[label]["color"], alpha=0.18, lw=0)
            axes.set(title=env, xlabel=x_name, ylabel=_Y_NAMES.get(metric, metric), xlim=(0, None))
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        names = [f"{label} ({_count(groups, label)})" for label in lines]
        across = max(1, 45 * min(len(groups), 3) // (8 + max(map(len, names))))
        all_axes[0].figure.legend(lines.values(), names, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=across)


def _count(groups: dict[str, dict[str, list[LoggedRun]]], label: str) -> str:
    fewest, *_, most = sorted([len(by_label[label]) for by_label in groups.values() if label in by_label] * 2)
    return f"n={most}" if fewest == most else f"n={fewest} to {most}"


def aggregate(
    series: Sequence[tuple[np.ndarray, np.ndarray]], points: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Average several runs' curves on a common grid. Return x, the mean, and half the width of its 95% interval.

    Each x counts the runs that reach it. Dense runs are first averaged in at most `points` bins.
    """
    start, end = min(x[0] for x, _ in series), max(x[-1] for x, _ in series)
    grid = np.unique(np.concatenate([x for x, _ in series]))
    if len(grid) > points:
        grid = np.linspace(start, end, points)
    values = []
    for x, y in series:
        bins = np.searchsorted((grid[1:] + grid[:-1]) / 2, x)
        counts = np.bincount(bins)
        centres, means = (np.bincount(bins, column)[counts > 0] / counts[counts > 0] for column in (x, y))
        reached = (grid >= grid[bins[0]]) & (grid <= grid[bins[-1]])
        values.append(np.where(reached, np.interp(grid, centres, means), np.nan))
    return grid, *mean_and_margin(np.array(values))
