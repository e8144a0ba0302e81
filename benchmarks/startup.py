"""Seconds from a launch on 2 cores, against those of an earlier commit. Run it on an idle Linux machine.

./run python benchmarks/startup.py COMMIT [CASE...] [--repeats 3]

Each round runs the earlier commit, then the working tree with an empty compile cache, and then with a full one.
"""

import argparse
import compileall
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

from runs import HERE, export, on_cores, report, spread


class Launch(NamedTuple):
    ranks: int
    settings: list[str]
    until: str  # the start of the printed line that stops the clock


LAUNCHES = {
    "ppo-first-update": Launch(2, ["agent=ppo", "total_steps=1", "eval.episodes=0"], "step "),
    "sac-first-update": Launch(2, ["agent=sac", "total_steps=8", "agent.warmup_steps=0", "eval.episodes=0"], "step "),
    "readme": Launch(8, ["agent=ppo"], "Finished"),
}


def seconds(launch: Launch, root: Path, cache: str) -> float:
    with tempfile.TemporaryDirectory() as run_dir:
        command = ["mpirun", "-n", launch.ranks, sys.executable, root / "train.py", f"run_dir={run_dir}"]
        env = os.environ | {"PYTHONPATH": str(root / "modules"), "OARLOCK_CACHE_DIR": cache}
        began = time.perf_counter()
        with subprocess.Popen(
            on_cores(2, command + launch.settings), env=env, stdout=subprocess.PIPE, text=True
        ) as job:
            times = [time.perf_counter() - began for line in job.stdout or () if line.startswith(launch.until)]
    if job.returncode:
        sys.exit("A run has failed.")
    return times[0]


def one_round(launch: Launch, earlier: Path) -> list[float]:
    with tempfile.TemporaryDirectory() as cache:
        return [seconds(launch, root, cache) for root in (earlier, HERE.parent, HERE.parent)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("commit")
    parser.add_argument("cases", nargs="*", default=list(LAUNCHES), metavar="CASE", help=", ".join(LAUNCHES))
    parser.add_argument("--repeats", type=int, default=3)
    options, rows = parser.parse_args(), []
    if unknown := set(options.cases) - LAUNCHES.keys():
        parser.error(f"unknown cases {sorted(unknown)}: choose from {', '.join(LAUNCHES)}")
    with tempfile.TemporaryDirectory() as earlier:
        export(options.commit, Path(earlier))
        for root in (Path(earlier), HERE.parent):
            compileall.compile_dir(root / "modules", quiet=1)  # as an installation does
        for name in options.cases:
            sides = list(zip(*(one_round(LAUNCHES[name], Path(earlier)) for _ in range(options.repeats)), strict=True))
            ratios = "; ".join(f"{median(ours) / median(sides[0]):.2f}" for ours in sides[1:])
            rows.append([name, *(spread(side, 1) for side in sides), ratios])
    report("startup", ["case", options.commit, "empty cache", "full cache", "ratios"], rows)


if __name__ == "__main__":
    main()
