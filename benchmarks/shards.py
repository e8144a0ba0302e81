"""Whether `shards=8` gives the same bits on any ranks, and what it costs.

./run python benchmarks/shards.py [PART...] [--repeats 3] [--mpirun mpirun] [--only NAME]

bits  long runs on 1, 2, 3 and 8 ranks, which fail unless their weights and rows are identical
cost  the speed with shards over that without, on an idle machine

The run on one rank has two threads. --mpirun launches the one on three, which shows whether another MPI agrees.
"""

import argparse
import hashlib
import json
import shlex
import sys
import tempfile
from pathlib import Path

from against import Side, ratio
from cases import CASES
from runs import parse_choices, report, spread, train, untimed_rows_of

RUNS = {
    "ppo": ["agent=ppo", "env=Hopper-v5", "total_steps=200_000"],
    "recurrent-ppo": ["agent=ppo_lstm", "env=CartPole-v1", "total_steps=30_000"],
    "sac": ["agent=sac", "env=HalfCheetah-v5", "total_steps=30_000"],
    "ddpg-her": ["agent=ddpg", "env=FetchPush-v4", "total_steps=20_000"],
    "rainbow": ["agent=rainbow", "env=Breakout-MinAtar", "total_steps=10_000"],
}
COMMON = ["shards=8", "video.enabled=false", "eval.episodes=8", "log.every=2000"]
RANKS = (1, 2, 3, 8)
COSTS = ((1, 8), (2, 8), (2, 2))  # ranks and shards


def digest(run: Path) -> str:
    """Of a run's final weights and its rows, without times and system columns."""
    weights = (run / "models/final/weights.safetensors").read_bytes()
    return hashlib.sha256(weights + json.dumps(untimed_rows_of(run), sort_keys=True).encode()).hexdigest()[:12]


def bits(options: argparse.Namespace, scratch: Path) -> None:
    table = []
    for name in [name for name in RUNS if name.startswith(options.only)]:
        for ranks in RANKS:
            launcher = [*shlex.split(options.mpirun if ranks == 3 else "mpirun"), "-n", str(ranks)]
            settings = [*RUNS[name], *COMMON, f"threads={2 if ranks == 1 else 1}"]
            last = train(scratch / f"{name}-{ranks}", settings, launcher=launcher)[-1]
        digests = [digest(scratch / f"{name}-{ranks}") for ranks in RANKS]
        table.append([name, f"{last['grad_steps']:,.0f}", *digests])
        print(*table[-1], file=sys.stderr)
    report("shards-bits", ["run", "updates", *map(str, RANKS)], table)
    if unlike := [row[0] for row in table if len(set(row[2:])) > 1]:
        sys.exit(f"These depend on the number of ranks: {', '.join(unlike)}.")


def cost(options: argparse.Namespace, scratch: Path) -> None:
    def ratios(name: str, ranks: int, shards: int) -> list[float]:
        folders = (scratch / f"{name}-{ranks}-{shards}-{repeat}" for repeat in range(options.repeats))
        return [ratio(CASES[name], ranks, Side(settings=[f"shards={shards}"]), Side(), folder) for folder in folders]

    chosen = [name for name in CASES if name.startswith(options.only)]
    table = [[name, *(spread(ratios(name, *sizes), 2) for sizes in COSTS)] for name in chosen]
    report("shards-cost", ["case", *(f"{shards} shards on {ranks}" for ranks, shards in COSTS)], table)


def main() -> None:
    parts = {part.__name__: part for part in (bits, cost)}
    options = parse_choices(__doc__, "part", parts, repeats=3, mpirun="mpirun", only="")
    for name in options.chosen:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](options, Path(scratch))


if __name__ == "__main__":
    main()
