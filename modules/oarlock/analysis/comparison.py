"""Final scores by environment and agent."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from oarlock.analysis.runs import LoggedRun, grouped, require_column, with_values
from oarlock.analysis.statistics import bootstrap_interval, interquartile_mean
from oarlock.analysis.tables import Cell
from oarlock.core.errors import OarlockError

HEADER = ("env", "agent", "runs", "unfinished", "steps", "mean", "iqm", "iqm_low", "iqm_high")


def compare(runs: Sequence[LoggedRun], metric: str, scales: Mapping[str, Sequence[float]] | None) -> list[list[Cell]]:
    """Tabulate the runs' last values of `metric`, with a row under `HEADER` for each environment and group of seeds.

    `scales` has, for each environment, the scores that count as 0 and 1 in the rows over all environments.
    """
    require_column(runs, metric)
    series = with_values({run: run.series("timesteps", metric) for run in runs}, metric)
    finals = {run: (x[-1], y[-1]) for run, (x, y) in series.items()}

    def summary(env: str, label: str, members: list[LoggedRun], strata: list[list[float]]) -> list[Cell]:
        scores, unfinished = np.concatenate(strata), sum(run.status != "finished" for run in members)
        interval = bootstrap_interval(strata) if len(scores) > len(strata) else (None, None)
        counts = len(members), unfinished, int(min(finals[run][0] for run in members))
        return [env, label, *counts, float(scores.mean()), float(interquartile_mean(scores)), *interval]

    groups, rows = grouped(list(finals)), []
    if missing := [env for env in groups if scales is not None and env not in scales]:
        raise OarlockError(f"--normalize has no scores for {', '.join(missing)}.")
    everywhere = defaultdict(list)
    for env, by_label in groups.items():
        zero, one = scales[env] if scales else (0, 1)
        for label, members in by_label.items():
            scores = [finals[run][1] for run in members]
            rows.append(summary(env, label, members, [scores]))
            everywhere[label].append((members, [(score - zero) / (one - zero) for score in scores]))
    for label, parts in everywhere.items():
        if len(parts) == len(groups) and (len(groups) > 1 or scales):
            members = [run for runs, _ in parts for run in runs]
            rows.append(summary("all, normalized" if scales else "all", label, members, [part[1] for part in parts]))
    return rows
