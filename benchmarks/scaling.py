"""What more ranks give. Run it on an idle Linux machine.

./run python benchmarks/scaling.py [eighth] [pair] [estimate] [--repeats 3]
python benchmarks/scaling.py real --ranks 1,2,4,8 --launcher "srun -n"

eighth    one rank's share of a job on 8 ranks against the whole job, with a free allreduce
pair      2 real ranks against two jobs of one rank that run at once, and against what `oarlock advise` estimates
estimate  1 to 512 ranks, from timed shares and a stated network
real      real jobs on any cluster, beside the estimate; run it in an allocation, from a folder that all nodes share

For `real`, --launcher is what precedes the number of ranks, and --advise=--network=ethernet changes the estimate.
"""

import argparse
import math
import shlex
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from typing import Any

from oarlock.analysis.scaling import NETWORKS, Share, with_network
from oarlock.analysis.style import add_legend, panels
from oarlock.analysis.tables import Cell
from runs import RESULTS, advised, parse_choices, report, seconds_per_step, spread

CHEETAH = "env=HalfCheetah-v5"
JOBS = {
    "tuned PPO": [CHEETAH, "agent=ppo", "total_steps=73728", "log.every=8192"],
    "SAC, tuned=none": [
        CHEETAH,
        "agent=sac",
        "tuned=none",
        "total_steps=1600",
        "log.every=400",
        "agent.warmup_steps=0",
    ],
}
_PPO, _SAC = [CHEETAH, "env.count=512"], [CHEETAH, "env.count=512", "agent=sac", "tuned=none"]
WIDE_JOBS = {
    "PPO, iteration 2,048, minibatch 128": [*_PPO, "agent.rollout_steps=4"],
    "PPO, iteration 32,768, minibatch 4,096": [*_PPO, "agent.rollout_steps=64", "agent.minibatch_size=4096"],
    "SAC, batch 256, 1 update per step": _SAC,
    "SAC, batch 8,192, 1 update per 32 steps": [*_SAC, "agent.batch_size=8192", "agent.updates_per_step=0.03125"],
}
RANKS = (1, 8, 64, 512)
RANKS_PER_NODE = 32


def eighth(options: argparse.Namespace) -> None:
    rows, measured = [], {}
    for name, settings in JOBS.items():
        rounds = [advised(settings, (1, 8), "--network=free", "--seconds=4") for _ in range(options.repeats)]
        one, eight = ([pair[side]["steps_per_second"] for pair in rounds] for side in (0, 1))
        rows.append([name, spread(one), spread(eight), _ratios(eight, one, digits=1)])
        measured[name] = rounds
    report("scaling-eighth", ["job", "1 rank", "8 ranks", "ratio"], rows, rounds=measured)


def pair(options: argparse.Namespace) -> None:
    def apart(settings: Sequence[str]) -> float:
        with ThreadPoolExecutor() as pool:
            jobs = [pool.submit(seconds_per_step, [*settings, "threads=1"], 1, 2) for _ in range(2)]
        return sum(1 / job.result()["total"] for job in jobs)

    rows, measured = [], {}
    for name, settings in JOBS.items():
        rounds = measured[name] = [
            (seconds_per_step(settings, 2, 2), apart(settings), advised(settings, [2])[0]["steps_per_second"])
            for _ in range(options.repeats)
        ]
        seconds, independent, estimated = zip(*rounds, strict=True)
        together = [1 / each["total"] for each in seconds]
        waiting = median(each["allreduce"] / each["total"] for each in seconds)
        ratios = _ratios(together, independent, digits=2), f"{waiting:.0%}"
        rows.append([name, spread(together), spread(independent), *ratios, spread(estimated)])
    header = ["job", "2 ranks", "two jobs, summed", "ratio", "time in the allreduce", "estimate for 2 ranks"]
    report("scaling-pair", header, rows, rounds=measured)


def _ratios(speeds: Sequence[float], others: Sequence[float], digits: int) -> str:
    """Round by round, since a machine's speed drifts less between neighbouring runs."""
    return spread([speed / other for speed, other in zip(speeds, others, strict=True)], digits)


def estimate(options: argparse.Namespace) -> None:
    """Each share is timed once, and then the time on each network is added."""
    shares = {
        name: [_share(row) for row in advised(settings, RANKS, f"--ranks-per-node={RANKS_PER_NODE}")]
        for name, settings in WIDE_JOBS.items()
    }
    rows: list[list[Cell]] = []
    with panels(RESULTS / "scaling.png", 2) as all_axes:
        for axes, network in zip(all_axes, ("infiniband", "ethernet"), strict=True):
            for name, own in shares.items():
                speeds = [1 / sum(with_network(share, NETWORKS[network], RANKS_PER_NODE).values()) for share in own]
                rows.append([name, network, *(int(float(f"{speed:.2g}")) for speed in speeds)])
                axes.loglog(RANKS, speeds, label=name)
            axes.set(title=f"{network} (an estimate)", xlabel="ranks", ylabel="steps per second")
            axes.set_xticks(RANKS, map(str, RANKS))
            axes.yaxis.set_major_formatter("{x:,.0f}")
        add_legend(axes.figure, {line.get_label(): line for line in axes.lines}, caption="")
    report("scaling-estimate", ["sizes", "network", *map(str, RANKS)], rows, shares=shares)


def _share(row: dict[str, Any]) -> Share:
    """A row of `oarlock advise`, without the time on InfiniBand that it has added."""
    messages = {int(size): count for size, count in row["sums_per_step"].items()}
    added = NETWORKS["infiniband"].seconds(messages, math.ceil(row["ranks"] / RANKS_PER_NODE))
    seconds = row["seconds_per_step"]
    return Share(row["ranks"], seconds | {"allreduce": seconds["allreduce"] - added}, messages)


def real(options: argparse.Namespace) -> None:
    counts = sorted(map(int, options.ranks.split(",")))
    rows: list[list[Cell]] = []
    for name, settings in JOBS.items():
        settings = [*settings, "threads=1", f"env.count={max(8, *counts)}"]
        if "agent=ppo" in settings:
            settings.append(f"agent.rollout_steps={max(1, 2048 // max(8, *counts))}")
        estimates = advised(settings, counts, *shlex.split(options.advise))
        for ranks, row in zip(counts, estimates, strict=True):
            launcher = [*shlex.split(options.launcher), str(ranks)]
            speeds = [1 / seconds_per_step(settings, launcher=launcher)["total"] for _ in range(options.repeats)]
            rows.append([name, ranks, spread(speeds), round(row["steps_per_second"])])
            print(*rows[-1], sep=" | ", file=sys.stderr)
    report("scaling-real", ["job", "ranks", "steps per second", "estimate"], rows)


def main() -> None:
    parts = {part.__name__: part for part in (eighth, pair, estimate, real)}
    for_real = {"ranks": "1,2", "launcher": "mpirun -n", "advise": ""}
    options = parse_choices(__doc__, "part", parts, ["eighth", "pair", "estimate"], repeats=3, **for_real)
    for name in options.chosen:
        parts[name](options)


if __name__ == "__main__":
    main()
