"""Final scores by environment and group of seeds, and the tables that compare them."""

import itertools
import logging
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock.analysis.groups import Group, groups_of, warn_of_few_seeds
from oarlock.analysis.metrics import range_of, readable_metric, within_range
from oarlock.analysis.runs import LoggedRun, require_column, with_values
from oarlock.analysis.statistics import Band, Estimate, bootstrap_interval, interquartile_mean, summarize
from oarlock.analysis.statistics import probability_of_improvement as improvement
from oarlock.analysis.tables import Cell, Table
from oarlock.core.errors import OarlockError

log = logging.getLogger(__name__)

_ENDS = {"bootstrap": "iqm", "t": "mean", "std": "std", "range": "range"}  # how the columns of a band begin
_BANDS_IN_PAPERS = {"bootstrap": "95% bootstrap CI", "t": "95% t CI", "range": "Range"}


class Scores(NamedTuple):
    """The last value of a metric in each run of a group."""

    group: Group
    steps: int  # the lowest at which one of them was logged
    raw: np.ndarray
    normalized: np.ndarray  # the same, if there is no scale


class Summary(NamedTuple):
    """One row of a comparison: a group on one environment, or on all."""

    env: str
    title: str
    parts: list[Scores]
    scores: np.ndarray
    band: tuple[float, float] | None


class Improvement(NamedTuple):
    """The probability that a run of one group beats a run of another, over the environments that both have."""

    group: Group
    over: Group
    envs: int
    probability: Estimate


def final_scores(
    runs: Sequence[LoggedRun], metric: str, scales: Mapping[str, Any] | None, labels: Mapping[str, str]
) -> list[Scores]:
    """Each group's last values of `metric`. `scales` has, for each environment, the scores that count as 0 and 1."""
    require_column(runs, metric)
    series = with_values({run: run.series("timesteps", metric) for run in runs}, metric)
    groups = groups_of(list(series), labels)
    _check_scales(scales, groups)
    warn_of_few_seeds(groups)
    found = []
    for group in groups:
        zero, one = scales[group.env] if scales else (0, 1)
        steps, raw = np.array([[axis[-1] for axis in series[run]] for run in group.runs]).T
        found.append(Scores(group, int(steps.min()), raw, (raw - zero) / (one - zero)))
    return found


def _check_scales(scales: Mapping[str, Any] | None, groups: Sequence[Group]) -> None:
    for env, ends in (scales or {}).items():
        is_list = isinstance(ends, list | tuple)
        numbers = is_list and all(isinstance(end, int | float) and math.isfinite(end) for end in ends)
        if not numbers or len(ends) != 2 or ends[0] == ends[1]:
            raise OarlockError(f"--normalize gives {env} {ends}, where it needs two different numbers: [zero, one].")
    if missing := [env for env in dict.fromkeys(g.env for g in groups) if scales is not None and env not in scales]:
        raise OarlockError(f"--normalize has no scores for {', '.join(missing)}.")


def by_label(found: Sequence[Scores]) -> list[list[Scores]]:
    """For each label, its scores on each environment that it has runs on."""
    parts = defaultdict(list)
    for scores in found:
        parts[scores.group.label].append(scores)
    return list(parts.values())


def on_every_env(found: Sequence[Scores]) -> list[list[Scores]]:
    """Those of `by_label` that have runs on all the environments."""
    return [parts for parts in by_label(found) if len(parts) == len({scores.group.env for scores in found})]


def summaries(found: Sequence[Scores], metric: str, band: Band, is_normalized: bool) -> Iterator[Summary]:
    """A row for each group, and then one over all environments for each label that has runs on them all."""

    def band_of(values: np.ndarray) -> tuple[float, float] | None:
        _, (low,), (high,) = within_range(summarize(values[:, None], band), metric, values)
        return (float(low), float(high)) if math.isfinite(low) else None

    for scores in found:
        yield Summary(scores.group.env, scores.group.title, [scores], scores.raw, band_of(scores.raw))
    for parts in on_every_env(found):
        if len(parts) > 1 or is_normalized:
            strata = [part.normalized.tolist() for part in parts]
            pooled, env = np.concatenate(strata), "all, normalized" if is_normalized else "all"
            has_band = band == "bootstrap" and len(pooled) > len(parts)  # no other band keeps the tasks apart
            yield Summary(env, env.capitalize(), parts, pooled, bootstrap_interval(strata) if has_band else None)


def table_of(rows: Sequence[Summary], band: Band) -> Table:
    """The comparison with one number in each cell."""
    ends = [f"{_ENDS[band]}_{end}" for end in ("low", "high") if band != "none"]
    body: list[list[Cell]] = []
    for env, _, parts, scores, interval in rows:
        unfinished = sum(run.status != "finished" for part in parts for run in part.group.runs)
        counts = len(scores), unfinished, min(part.steps for part in parts)
        centres = float(scores.mean()), float(interquartile_mean(scores))
        body.append(
            [env, parts[0].group.label, *counts, *centres, *(interval or [None] * 2)[: len(ends)], _std(scores)]
        )
    return Table(["env", "agent", "runs", "unfinished", "steps", "mean", "iqm", *ends, "std"], body)


def table_for_papers(rows: Sequence[Summary], metric: str, band: Band) -> Table:
    """The comparison with readable names and rounded numbers, and with nothing said twice, so that it is narrow."""
    if unfinished := [str(r.path) for row in rows for r in row.parts[0].group.runs if r.status != "finished"]:
        log.warning(f"The table does not show that these runs are unfinished: {', '.join(dict.fromkeys(unfinished))}")
    # Returns of several environments have no common scale.
    rows = [row for row in rows if row.env != "all" or range_of(metric, row.scores) == (0, 1)]
    first_column, names = _without_common_start([row.parts[0].group.name for row in rows])
    seeds = {len(part.raw) for row in rows for part in row.parts}
    has_iqm = band == "bootstrap" and any(len(row.scores) >= 4 for row in rows)  # of fewer, it is the mean

    body: list[list[Cell]] = []
    for _, same_env in itertools.groupby(zip(rows, names, strict=True), key=lambda pair: pair[0].env):
        block = list(same_env)
        largest = max(np.abs(row.scores).max() for row, _ in block) or 1
        decimals = max(0, 2 - math.floor(math.log10(largest)))
        body.append([block[0][0].title])
        for row, name in block:
            mean, interval = _rounded_cells(row, decimals, has_iqm)
            body.append([name, *[len(row.scores)] * (len(seeds) > 1), mean, *[interval] * (band in _BANDS_IN_PAPERS)])
    interval_column = "IQM [95% CI]" if has_iqm else _BANDS_IN_PAPERS.get(band)
    header = [first_column, *["Runs"] * (len(seeds) > 1), "Mean \u00b1 SD", *filter(None, [interval_column])]
    of_seeds = f", {max(seeds)} seed{'s' * (max(seeds) > 1)}" * (len(seeds) == 1)
    return Table(header, body, text_columns=1, title=readable_metric(metric) + of_seeds)


def _without_common_start(names: list[str]) -> tuple[str, list[str]]:
    """A column's heading and cells. Names that differ only in a setting's value leave all else to the heading."""
    starts, _, values = zip(*(name.rpartition(" = ") for name in names), strict=True)
    return (starts[0], list(values)) if len(set(starts)) == 1 and starts[0] else ("Agent", names)


def _rounded_cells(row: Summary, decimals: int, has_iqm: bool) -> tuple[str, str]:
    """The mean with its standard deviation, and the band."""

    def shown(number: Any) -> str:
        return f"{number:z,.{decimals}f}".replace("-", "\u2212")

    spread = "" if (std := _std(row.scores)) is None else f" \u00b1 {shown(std)}"
    interval = f"[{shown(row.band[0])}, {shown(row.band[1])}]" if row.band else ""
    if has_iqm:
        interval = f"{shown(interquartile_mean(row.scores))} {interval}".strip()
    return shown(row.scores.mean()) + spread, interval


def improvements(found: Sequence[Scores]) -> list[Improvement]:
    """The probability of improvement for each pair of labels that share an environment."""
    pairs = []
    for ours, theirs in itertools.combinations(by_label(found), 2):
        shared = [(a, b) for a in ours for b in theirs if a.group.env == b.group.env]
        if shared:
            probability = improvement(*([pair[side].normalized.tolist() for pair in shared] for side in (0, 1)))
            pairs.append(Improvement(ours[0].group, theirs[0].group, len(shared), probability))
    if not pairs:
        raise OarlockError("A probability of improvement needs two groups of runs on the same environment.")
    return pairs


def table_of_improvements(pairs: Sequence[Improvement], for_papers: bool) -> Table:
    """The probabilities of improvement, with their 95% intervals."""
    body: list[list[Cell]] = []
    for group, over, envs, estimate in pairs:
        probability, low, high = (None if np.isnan(number) else float(number) for number in estimate)
        if for_papers:
            interval = "" if low is None else f" [{low:.2f}, {high:.2f}]"
            body.append([group.name, over.name, f"{probability:.2f}{interval}"])
        else:
            body.append([group.label, over.label, envs, probability, low, high])
    if for_papers:
        return Table(["X", "Y", "P(X > Y) [95% CI]"], body, text_columns=2)
    return Table(["agent", "over", "envs", "probability", "low", "high"], body)


def _std(scores: np.ndarray) -> float | None:
    return float(scores.std(ddof=1)) if len(scores) > 1 else None
