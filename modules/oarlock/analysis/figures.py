"""Figures of learning curves, of performance profiles and of probabilities of improvement."""

import logging
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from oarlock.analysis import comparison
from oarlock.analysis.curves import X_COLUMNS, Curve, CurveOptions, learning_curves
from oarlock.analysis.metrics import range_of, readable_metric
from oarlock.analysis.runs import LoggedRun
from oarlock.analysis.statistics import performance_profile
from oarlock.analysis.style import Figure, Size, add_legend, count_along_x, line_styles, panels
from oarlock.core.errors import OarlockError

log = logging.getLogger(__name__)

Finite = Annotated[float, Field(allow_inf_nan=False)]

_CAPTIONS = {
    "bootstrap": "Interquartile mean{} with 95% bootstrap CI",
    "t": "Mean{} with 95% Student's t CI",
    "std": "Mean{} \u00b1 one standard deviation",
    "range": "Mean{}, with the lowest and the highest",
    "none": "Interquartile mean{}",
}
_STRATIFIED = "95% stratified bootstrap CI"
_BAND_OPACITY = 0.18


@dataclass(frozen=True)
class FigureOptions(CurveOptions):
    """The options of `oarlock plot`."""

    kind: Literal["curves", "profile", "improvement"] = "curves"
    normalize: dict[str, Any] | None = None
    seeds: bool = False
    size: Size = "screen"
    title: str | None = None
    xlabel: str | None = None
    ylabel: str | None = None
    xlim: tuple[Finite, Finite] | None = None
    ylim: tuple[Finite, Finite] | None = None

    def __post_init__(self) -> None:
        for name, limits in (("xlim", self.xlim), ("ylim", self.ylim)):
            if limits and limits[0] >= limits[1]:
                raise OarlockError(f"{name} is {limits[0]:g} to {limits[1]:g}, where the lower limit must come first.")
        if self.normalize is not None and self.kind == "curves":
            raise OarlockError("normalize is for final scores, so it needs the kind profile or improvement.")
        defaults = {field.name: field.default for field in fields(self)}
        unused = [name for name in ("x", "points", "smooth", "seeds") if vars(self)[name] != defaults[name]]
        unused += ["band"] * (self.band not in ("bootstrap", "none"))
        if self.kind != "curves" and unused:
            raise OarlockError(f"{unused[0]}={vars(self)[unused[0]]} is for curves, and not for the kind {self.kind}.")


def draw(runs: Sequence[LoggedRun], options: FigureOptions, path: Path | None) -> Figure:
    """Draw the figure that the `options` describe, and save it to any `path`."""
    if options.kind == "curves":
        return draw_curves(learning_curves(runs, options), options, path)
    metric = options.metric or "reward"
    found = comparison.final_scores(runs, metric, options.normalize, options.labels)
    with panels(path, 1, options.size) as (axes,):
        if options.kind == "profile":
            _draw_profiles(axes, found, metric, options)
        else:
            _draw_improvements(axes, comparison.improvements(found), options)
        envs = {scores.group.title for scores in found}
        axes.set_title(envs.pop() if len(envs) == 1 else f"{len(envs)} environments")
        _apply_choices([axes], options)
    return axes.figure


def draw_curves(curves: Sequence[Curve], options: FigureOptions, path: Path | None) -> Figure:
    """Draw a panel for each environment, with a line and a band for each of its curves."""
    envs, styles = list(dict.fromkeys(curve.env for curve in curves)), line_styles([curve.label for curve in curves])
    with panels(path, len(envs), options.size) as all_axes:
        lines = {curve.label: _draw_curve(all_axes[envs.index(curve.env)], curve, styles, options) for curve in curves}
        for axes, env in zip(all_axes, envs, strict=True):
            axes.set(title=env, xlim=(0, 1.04 * max(curve.x[-1] for curve in curves if curve.env == env)))
            axes.set(xlabel=readable_metric(X_COLUMNS[options.x]), ylabel=readable_metric(curves[0].metric))
            if range_of(curves[0].metric, np.concatenate([curve.seeds.ravel() for curve in curves])) == (0, 1):
                axes.set_ylim(-0.04, 1.04)
            count_along_x(axes)
        _apply_choices(all_axes, options)
        all_axes[0].figure.align_ylabels()

        counts = {len(curve.runs) for curve in curves}
        up_to = "up to " * any(np.isnan(curve.seeds[:, -1]).any() for curve in curves)
        caption = _CAPTIONS[options.band].format(f" of {up_to}{max(counts)} seeds" * (len(counts) == 1))
        if len(counts) > 1:
            lines = {f"{label} ({_seeds_of(curves, label)})": line for label, line in lines.items()}
        remarks = [caption if max(counts) > 1 else "One seed"]
        remarks += ["thin lines are seeds"] * (options.seeds and max(counts) > 1)
        remarks += ["finished seeds keep their last value"] * any(curve.is_held for curve in curves)
        remarks += [f"smoothed over {options.smooth | 1} points"] * (options.smooth > 1)
        add_legend(all_axes[0].figure, lines, "; ".join(remarks))
    return all_axes[0].figure


def _draw_curve(axes: Any, curve: Curve, styles: dict[str, dict[str, Any]], options: FigureOptions) -> Any:
    style = styles[curve.label]
    if options.seeds:
        axes.plot(curve.x, curve.seeds.T, linewidth=0.5, alpha=0.5, **style)
    axes.fill_between(curve.x, curve.low, curve.high, color=style["color"], alpha=_BAND_OPACITY, linewidth=0)
    if len(curve.x) == 1:  # a band needs two points
        axes.vlines(curve.x, curve.low, curve.high, color=style["color"], alpha=0.5)
    return axes.plot(curve.x, curve.y, linewidth=1.4, marker="o" if len(curve.x) < 3 else "", **style)[0]


def _seeds_of(curves: Sequence[Curve], label: str) -> str:
    counts = [len(curve.runs) for curve in curves if curve.label == label]
    return f"{min(counts)} to " * (min(counts) < max(counts)) + f"{max(counts)} seed{'s' * (max(counts) > 1)}"


def _draw_profiles(axes: Any, found: list[comparison.Scores], metric: str, options: FigureOptions) -> None:
    complete, envs = comparison.on_every_env(found), {scores.group.title for scores in found}
    if not complete:
        raise OarlockError("A performance profile needs a group that has runs on every environment.")
    if left_out := {s.group.label for s in found} - {parts[0].group.label for parts in complete}:
        log.warning(f"These groups lack an environment, and are left out: {'; '.join(sorted(left_out))}.")
    scores = np.concatenate([part.normalized for parts in complete for part in parts])
    if len(envs) > 1 and not options.normalize and range_of(metric, scores) != (0, 1):
        log.warning("The environments' scores are pooled as they are. --normalize puts them on one scale.")
    margin = 0.05 * (np.ptp(scores) or 1)
    thresholds = np.unique([scores.min() - margin, *scores, scores.max() + margin, *(options.xlim or ())])
    styles, lines = line_styles([parts[0].group.name for parts in complete]), {}
    for parts in complete:
        name = parts[0].group.name
        share, low, high = performance_profile([part.normalized.tolist() for part in parts], thresholds)
        if options.band != "none":
            color = styles[name]["color"]
            axes.fill_between(thresholds, low, high, step="post", color=color, alpha=_BAND_OPACITY, linewidth=0)
        (lines[name],) = axes.step(thresholds, share, where="post", linewidth=1.4, **styles[name])
    measure = "Normalized score" if options.normalize else readable_metric(metric)
    axes.set(xlabel=f"{measure} \u03c4", ylabel="Share of runs above \u03c4", ylim=(-0.02, 1.02))
    axes.set_xlim(thresholds[[0, -1]])
    has_band = options.band != "none" and len(scores) > sum(map(len, complete))
    add_legend(axes.figure, lines, f"With {_STRATIFIED}" * has_band)


def _draw_improvements(axes: Any, pairs: list[comparison.Improvement], options: FigureOptions) -> None:
    probability, low, high = np.array([pair.probability for pair in pairs]).T
    rows, has_band = np.arange(len(pairs)), options.band != "none" and np.isfinite(low).any()
    axes.axvline(0.5, color="0.4", linewidth=0.8, linestyle="--")
    if has_band:
        axes.barh(rows, high - low, 0.4, low, color="C0", alpha=2 * _BAND_OPACITY)
    axes.plot(probability, rows, "o", color="C0", clip_on=False)
    letters = int(9 * axes.figure.get_figwidth())
    names = [[textwrap.fill(group.name, letters) for group in (pair.group, pair.over)] for pair in pairs]
    axes.set_yticks(rows, [f"{ours}\nover {theirs}" for ours, theirs in names])
    axes.set(xlim=(0, 1), ylim=(len(pairs) - 0.5, -0.5))
    if options.xlabel is None:  # under the whole figure, since long names leave the axes narrow
        label = "Probability of improvement" + f",\nwith {_STRATIFIED}" * bool(has_band)
        axes.figure.supxlabel(label, fontsize="medium")
    axes.yaxis.grid(False)
    axes.figure.set_figheight(0.8 + 0.2 * sum(3 + "".join(both).count("\n") for both in names))


def _apply_choices(all_axes: list[Any], options: FigureOptions) -> None:
    """Set the user's title, labels and limits, and keep the axes' labels only on the figure's outer panels."""
    chosen = {name: vars(options)[name] for name in ("xlabel", "ylabel", "xlim", "ylim")}
    columns = all_axes[0].get_gridspec().ncols
    for number, axes in enumerate(all_axes):
        axes.set(**{name: value for name, value in chosen.items() if value is not None})
        if number % columns:
            axes.set_ylabel("")
        if number + columns < len(all_axes):
            axes.set_xlabel("")
    if options.title is not None and len(all_axes) == 1:
        all_axes[0].set_title(options.title)
    elif options.title:
        all_axes[0].figure.suptitle(options.title)
