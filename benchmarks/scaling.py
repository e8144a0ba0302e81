"""What more ranks give on this machine, and an estimate for a cluster. Run it on an idle Linux machine.

./run python benchmarks/scaling.py [--repeats 3]
"""

import argparse
import math
from statistics import median
from typing import NamedTuple

from cases import CASES
from oarlock.analysis.curves import panels
from oarlock.analysis.tables import Cell
from runs import RESULTS, report, seconds_per_step, spread

DEFAULTS = ["tuned=none", "total_steps=24576", "log.every=4096"]
# The settings, and the ranks and cores of the two sides.
PAIRS = {
    "ppo-cheetah, 2 ranks against 1": (CASES["ppo-cheetah"].settings(), (2, 2), (1, 1)),
    "sac-cheetah, 2 ranks against 1": (CASES["sac-cheetah"].settings(), (2, 2), (1, 1)),
    "PPO's defaults on 2 cores, 8 ranks against 2": (DEFAULTS, (8, 2), (2, 2)),
}
RANKS = (8, 16, 32, 64, 128, 256, 512)
NETWORKS = {"InfiniBand": (2e-6, 12.5e9), "Ethernet": (30e-6, 1.25e9)}  # assumed latency, and bytes per second
MESSAGE_BYTES = {"ppo": 4 * (5_708 + 5_377), "sac": 4 * (73_484 + 144_386)}  # the weights that a run's banner counts
Seconds = dict[str, float]


class Costs(NamedTuple):
    """Seconds on one core."""

    env_step: float
    acting_call: float
    update: float  # whatever its rows
    row: float
    allreduce: float  # between two ranks of one node, with their waiting for each other


class Sizes(NamedTuple):
    agent: str
    iteration: int  # steps of the whole job; a rank needs one at least
    batch: int
    updates_per_step: float


ESTIMATED = {
    "PPO, iteration 2,048, minibatch 64": Sizes("ppo", 2048, 64, 10 / 64),
    "PPO, iteration 131,072, minibatch 4,096": Sizes("ppo", 131_072, 4096, 10 / 4096),
    "SAC, batch 256, 1 update per step": Sizes("sac", 512, 256, 1),
    "SAC, batch 8,192, 1 update per 32 steps": Sizes("sac", 512, 8192, 1 / 32),
}


def costs_of(name: str, one_rank: Seconds, two_ranks: Seconds) -> Costs:
    """A run with another batch size tells an update's fixed cost from that of its rows."""
    case = CASES[name]
    other = case._replace(batch_size=case.batch_size * 8 if case.epochs else case.batch_size // 8)
    updates, other_updates = (c.epochs / c.batch_size if c.epochs else 1 for c in (case, other))
    update, other_update = (
        one_rank["learn"] / updates,
        seconds_per_step(other.settings(), 1, 1)["learn"] / other_updates,
    )
    row = (update - other_update) / (case.batch_size - other.batch_size)
    fixed = max(0, update - row * case.batch_size)
    return Costs(one_rank["env"], one_rank["act"] * case.envs, fixed, row, two_ranks["allreduce"] / updates)


def estimate(sizes: Sizes, costs: Costs, ranks: int, network: str) -> float:
    """Steps per second with one environment per rank, and an allreduce that scatters and then gathers."""
    latency, bandwidth = NETWORKS[network]
    transfer = 2 * math.log2(ranks) * latency + 2 * (ranks - 1) / ranks * MESSAGE_BYTES[sizes.agent] / bandwidth
    update = costs.update + costs.row * math.ceil(sizes.batch / ranks) + costs.allreduce + transfer
    collecting = math.ceil(sizes.iteration / ranks) * (costs.env_step + costs.acting_call)
    return sizes.iteration / (collecting + sizes.iteration * sizes.updates_per_step * update)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    rows: list[list[Cell]] = []
    measured, costs = {}, {}
    for name, (settings, *sides) in PAIRS.items():
        rounds = measured[name] = [[seconds_per_step(settings, *side) for side in sides] for _ in range(repeats)]
        more, fewer = ([1 / pair[side]["total"] for pair in rounds] for side in (0, 1))
        waiting = median(pair[0]["allreduce"] / pair[0]["total"] for pair in rounds)
        rows.append([name, spread(more), spread(fewer), f"{median(more) / median(fewer):.2f}", f"{waiting:.0%}"])
        if (case := name.partition(",")[0]) in CASES:
            two, one = ({key: median(pair[side][key] for pair in rounds) for key in rounds[0][0]} for side in (0, 1))
            costs[CASES[case].agent] = costs_of(case, one, two)
    header = ["case", "more ranks", "fewer ranks", "ratio", "time in the allreduce"]
    report("scaling", header, rows, seconds_per_step=measured)

    rows = []
    with panels(RESULTS / "scaling.png", len(NETWORKS)) as all_axes:
        for axes, network in zip(all_axes, NETWORKS, strict=True):
            for name, sizes in ESTIMATED.items():
                speeds = [estimate(sizes, costs[sizes.agent], ranks, network) for ranks in RANKS]
                rows.append([name, network, *(int(float(f"{speed:.2g}")) for speed in speeds)])
                axes.loglog(RANKS, speeds, label=name)
            axes.set(title=f"{network} (an estimate)", xlabel="ranks", ylabel="steps per second")
            axes.set_xticks(RANKS, map(str, RANKS))
        axes.figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    seconds = {agent: each._asdict() for agent, each in costs.items()}
    report("scaling-estimate", ["sizes", "network", *map(str, RANKS)], rows, seconds=seconds)


if __name__ == "__main__":
    main()
