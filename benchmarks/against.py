"""The speed cases in the working tree, against those of an earlier commit.

./run python benchmarks/against.py COMMIT [CASE...] [--repeats 3] [--ranks 1]

With one rank, both sides share one core at the same time, so that a machine whose speed drifts slows both alike.
Several ranks wait for each other, so they need cores of their own, and the sides run one after the other.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from cases import OWN_CASES, Case
from runs import HERE, export, on_cores, report, rows_of, spread


def ratio(case: Case, ranks: int, earlier: Path, scratch: Path) -> float:
    sides = {scratch / "ours": HERE.parent, scratch / "theirs": earlier}
    settings = [*case._replace(timed_steps=3 * case.timed_steps).settings(), "eval.episodes=0", "checkpoint.every=0"]
    launcher = ["mpirun", "-n", ranks] if ranks > 1 else []
    jobs = []
    for folder, root in sides.items():
        command = on_cores(ranks, [*launcher, sys.executable, root / "train.py", f"run_dir={folder}", *settings])
        env = os.environ | {"PYTHONPATH": str(root / "modules")}
        jobs.append(subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL))
        if ranks > 1:
            jobs[-1].wait()
    if any(job.wait() for job in jobs):
        raise SystemExit("A run has failed.")
    # Without the ends, at which one side may be compiling, or have the core to itself.
    ours, theirs = (rows[-3]["time/total"] - rows[2]["time/total"] for rows in map(rows_of, sides))
    return theirs / ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("commit")
    parser.add_argument("cases", nargs="*", default=list(OWN_CASES))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--ranks", type=int, default=1)
    options, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as folder:
        export(options.commit, Path(folder))
        for name in options.cases:
            scratches = [Path(folder, f"{name}-{repeat}") for repeat in range(options.repeats)]
            ratios = [ratio(OWN_CASES[name], options.ranks, Path(folder), scratch) for scratch in scratches]
            rows.append([name, spread(ratios, 3)])
    report("against", ["case", f"speed over that of {options.commit}"], rows)


if __name__ == "__main__":
    main()
