"""Learning curves as data: one for each environment and group of seeds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from oarlock.analysis.groups import groups_of, warn_of_few_seeds
from oarlock.analysis.metrics import within_range
from oarlock.analysis.runs import LoggedRun, Series, require_column, with_values
from oarlock.analysis.statistics import Band, summarize

X_COLUMNS = {"steps": "timesteps", "time": "time/total"}


@dataclass(frozen=True)
class CurveOptions:
    """How logged rows become curves."""

    metric: str | None = None  # None is reward, or train/reward_mean if too few evaluations were made for a curve
    x: Literal["steps", "time"] = "steps"
    points: Annotated[int, Field(ge=2, le=10_000)] = 100
    smooth: Annotated[int, Field(ge=1, le=10_000)] = 1
    band: Band = "bootstrap"
    labels: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Curve:
    """The learning curve of one group of seeds on one environment. `oarlock.curves` returns a list of these."""

    env: str  # as its panel's title has it
    label: str  # as the legend has it
    metric: str  # the log column
    x: np.ndarray  # [point]: environment steps, or seconds
    y: np.ndarray  # [point]: the interquartile mean over the runs, or their mean for the bands t, std and range
    low: np.ndarray  # [point]: the band's lower end, or NaN where there is none
    high: np.ndarray  # [point]: its upper end
    seeds: np.ndarray  # [run, point]: each run's own values, or NaN where it has none
    runs: tuple[Path, ...]  # their folders
    is_held: bool  # whether a run has finished before the others, and keeps its last value from there on


def learning_curves(runs: Sequence[LoggedRun], options: CurveOptions, warn: bool = True) -> list[Curve]:
    """The curves of these runs. With `warn`, too few seeds for the band get a warning."""
    metric, series = _series(runs, X_COLUMNS[options.x], options.metric)
    groups, curves = groups_of(list(series), options.labels), []
    if warn and options.band in ("bootstrap", "t"):
        warn_of_few_seeds(groups)
    for group in groups:
        x, seeds = on_one_grid([series[run] for run in group.runs], options.points)
        seeds = smoothed(seeds, options.smooth)
        is_finished = [run.status == "finished" for run in group.runs]
        is_held = bool(np.isnan(seeds[is_finished, -1]).any())
        seeds[is_finished] = _held_to_the_end(seeds[is_finished])
        estimate = within_range(summarize(seeds, options.band), metric, seeds)
        curves.append(
            Curve(group.title, group.name, metric, x, *estimate, seeds, tuple(r.path for r in group.runs), is_held)
        )
    return curves


def _series(runs: Sequence[LoggedRun], x: str, metric: str | None) -> tuple[str, dict[LoggedRun, Series]]:
    require_column(runs, metric or x)
    series = {run: run.series(x, metric or "reward") for run in runs}
    if metric is None and max(len(y) for _, y in series.values()) <= 2:
        in_training = {run: run.series(x, "train/reward_mean") for run in runs}
        if any(len(y) for _, y in in_training.values()):
            metric, series = "train/reward_mean", in_training
    return metric or "reward", with_values(series, metric or "reward")


def on_one_grid(series: Sequence[Series], points: int) -> tuple[np.ndarray, np.ndarray]:
    """A common x for several runs, and their values there as [run, point], with NaN beyond a run's own ends.

    Dense runs are first averaged in at most `points` bins.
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
    return grid, np.array(values)


def _held_to_the_end(values: np.ndarray) -> np.ndarray:
    """Repeat each run's last value. Were it dropped, a curve would end with only the seeds that were slow to finish."""
    points = np.arange(values.shape[1])
    last = np.where(np.isfinite(values), points, 0).max(axis=1, keepdims=True)
    return np.take_along_axis(values, np.minimum(points, last), axis=1)


def smoothed(values: np.ndarray, window: int) -> np.ndarray:
    """Each run's centred moving average over `window` points, rounded up to an odd number.

    The window narrows towards a run's ends, so that nothing is shifted, and its first and last values stay.
    """
    result = values.copy()
    for row in result if window > 1 else ():
        (reached,) = np.nonzero(np.isfinite(row))
        own = row[reached]
        reaches = (min(window // 2, at, len(own) - 1 - at) for at in range(len(own)))
        row[reached] = [own[at - reach : at + reach + 1].mean() for at, reach in enumerate(reaches)]
    return result
