"""oarlock advise: how long a job would take on each number of ranks, where the time goes, and what to raise."""

import contextlib
import dataclasses
import itertools
import json
import logging
import math
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from oarlock.analysis.scaling import ACTIVITIES, NETWORKS, Share, extrapolated, with_network
from oarlock.analysis.tables import render
from oarlock.core.errors import OarlockError
from oarlock.core.settings import build
from oarlock.entry.config.loading import load_config
from oarlock.entry.config.settings import Settings
from oarlock.entry.failures import Launch
from oarlock.entry.run.job import check_settings
from oarlock.learners.keys import advice_on_batches
from oarlock.ranks.devices import claim_device
from oarlock.ranks.placement import limiting_threads, locate_ranks
from oarlock.ranks.solo import Solo

log = logging.getLogger(__name__)

_MOST_RANKS = 512
_BUDGET_SECONDS = 45  # past this, the shares that are left are extrapolated
_WORTHWHILE_GAIN = 1.25  # of speed, from twice the ranks


def advise(launch: Launch, overrides: list[str], options: Namespace) -> None:
    """Time a rank's share of the job that `overrides` describe, for several numbers of ranks, and print the results."""
    jobs = {ranks: _settings(overrides, ranks) for ranks in options.ranks or _rank_counts(overrides)}
    with contextlib.redirect_stdout(sys.stderr):  # so that the results alone can be piped
        shares = _shares(launch, jobs, overrides, options)
    rows = []
    for share in shares:
        seconds = with_network(share, NETWORKS[options.network], options.ranks_per_node)
        total = sum(seconds.values())
        facts = {"ranks": share.ranks, "seconds": total * jobs[share.ranks].total_steps, "steps_per_second": 1 / total}
        rows.append(facts | {"seconds_per_step": seconds, "sums_per_step": share.messages, "timed": share.timed})
    if options.json:
        print("\n".join(map(json.dumps, rows)))
        return
    print(_table(rows))
    print(*_caveats(rows, options), *_advice(rows, _settings(overrides, 1), jobs[rows[-1]["ranks"]]), sep="\n")


def _settings(overrides: list[str], ranks: int) -> Settings:
    settings = build(load_config(overrides, ranks), "", Settings)
    check_settings(settings, ranks)
    return settings


def _rank_counts(overrides: list[str]) -> list[int]:
    """The powers of two that the job has environments for, and the most ranks that it can use."""
    alone, at_most = (build(load_config(overrides, n), "", Settings).env.count for n in (1, _MOST_RANKS))
    if alone != at_most:  # with scale_with_ranks, where each row is another job and must be timed
        return [1, 8, 64, _MOST_RANKS]
    most = min(_MOST_RANKS, _settings(overrides, 1).shards or at_most)
    return sorted({most, *(2**power for power in range(most.bit_length()))})


def _shares(launch: Launch, jobs: dict[int, Settings], overrides: list[str], options: Namespace) -> list[Share]:
    """The shares, from the fewest ranks to the most. They are timed in the other order, as small ones are quick."""
    deadline, took = time.monotonic() + _BUDGET_SECONDS, 0.0
    any_job = next(iter(jobs.values()))
    cores = any_job.threads or 1  # of each rank, whatever this machine has
    placement = dataclasses.replace(locate_ranks(Solo()), cores=cores, threads=cores)
    # Only the job's own sizes can be extrapolated from, and scale_with_ranks changes them.
    may_skip = not options.ranks and len({job.env.count for job in jobs.values()}) == 1
    timed: list[Share] = []
    with limiting_threads(cores):
        device = claim_device(any_job.device, Solo(), 0)
        from oarlock.entry.run.outputs import Job
        from oarlock.entry.run.rehearsal import time_share
        from oarlock.ranks.stand_in import StandIn

        job = Job(Solo(), placement, device, launch.watchdog, launch.messages, [], overrides)
        for ranks in sorted(jobs, reverse=True):
            began = time.monotonic()
            if may_skip and len(timed) >= 2 and began + 2 * took > deadline:
                break
            log.info(f"Timing a rank's share, with {ranks} in all.")
            stand_in = StandIn(ranks, options.network == "free", options.ranks_per_node)
            try:
                timed.append(time_share(jobs[ranks], job, stand_in, options.seconds))
            except OarlockError as error:
                if not may_skip or len(timed) < 2:
                    raise
                log.warning(f"That share cannot be timed here. {error}")
                break
            took = time.monotonic() - began
    left = sorted(ranks for ranks in jobs if ranks < timed[-1].ranks)
    return [*(extrapolated(timed[-1], timed[-2], ranks, any_job.env.count) for ranks in left), *reversed(timed)]


def _table(rows: list[dict[str, Any]]) -> str:
    header = ["ranks", "time to finish", "steps/s", "speed-up", "environments", "acting", "learning", "allreduce"]
    cells = []
    for row in rows:
        speed = row["steps_per_second"]
        shares = [f"{row['seconds_per_step'][name] * speed:.0%}" for name in ACTIVITIES]
        duration = _duration(row["seconds"]) + " *" * (not row["timed"])
        cells.append([row["ranks"], duration, round(speed), f"{speed / rows[0]['steps_per_second']:.1f}", *shares])
    return render(header, cells, "table")


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"


def _caveats(rows: list[dict[str, Any]], options: Namespace) -> Iterator[str]:
    if not all(row["timed"] for row in rows):
        yield "* Extrapolated from the rows below. To time such a row, name it with --ranks."
    links = f"{options.ranks_per_node} ranks to a node and {options.network} between nodes"
    allreduce = "a free allreduce" if options.network == "free" else links
    yield f"These are estimates for hardware like this, with {allreduce}."
    yield "They leave out start-up, evaluation, saving, and waiting for slower ranks."


def _advice(rows: list[dict[str, Any]], settings: Settings, on_most_ranks: Settings) -> Iterator[str]:
    """Which sizes hold the job back, at the first number of ranks that does not pay, or else at the last.

    `settings` has the sizes as the user gave them, which with scale_with_ranks are not those `on_most_ranks`.
    """
    if len(rows) < 2:
        return
    for fewer, more in itertools.pairwise(rows):
        needed = _WORTHWHILE_GAIN ** math.log2(more["ranks"] / fewer["ranks"])
        if more["steps_per_second"] < needed * fewer["steps_per_second"]:
            yield f"\nMore than {fewer['ranks']} gain little." if fewer["ranks"] > 1 else "\nMore ranks gain little."
            break
    else:
        yield f"\nRanks pay all the way to {more['ranks']}."
        if more["ranks"] == settings.env.count == on_most_ranks.env.count:
            yield f"To use more, raise env.count from {settings.env.count}, since each rank needs an environment."
    seconds = more["seconds_per_step"]
    if seconds["learn"] + seconds["allreduce"] > seconds["env"] + seconds["act"]:
        yield f"Updates take most of the time there, and each has a fixed cost. {advice_on_batches(settings.agent)}"
    elif seconds["act"] > seconds["env"]:
        yield "Acting takes the most time there. Raise env.count, so that a rank acts for more environments at once."
    else:
        yield "The environments take the most time there, and more ranks divide that time best."
    yield "Other sizes make another experiment, so check that it learns as well."
