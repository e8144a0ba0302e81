"""The speed cases in the working tree, against those of an earlier commit.

./run python benchmarks/against.py COMMIT [CASE...] [--repeats 3] [--ranks 1]

With one rank, both sides share one core at the same time, so that a machine whose speed drifts slows both alike.
Each is paused after its start-up until the other is ready too.
Several ranks wait for each other, so they need cores of their own, and the sides run one after the other.
"""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cases import OWN_CASES, Case
from runs import HERE, Rows, export, on_cores, report, rows_of, spread

START_UP_ROWS = 2


class Side(NamedTuple):
    root: Path = HERE.parent  # of the code
    settings: Sequence[str] = ()


def ratio(case: Case, ranks: int, first: Side, second: Side, scratch: Path) -> float:
    """The first side's speed over the second's."""
    sides = {scratch / "ours": first, scratch / "theirs": second}
    settings = [*case._replace(timed_steps=3 * case.timed_steps).settings(), "eval.episodes=0", "checkpoint.every=0"]
    launcher = ["mpirun", "-n", ranks] if ranks > 1 else []
    jobs = []
    with contextlib.ExitStack() as paused:
        for folder, (root, more) in sides.items():
            words = [sys.executable, root / "train.py", f"run_dir={folder}", *settings, *more]
            command = on_cores(ranks, [*launcher, *words])
            env = os.environ | {"PYTHONPATH": str(root / "modules")}
            jobs.append(subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL))
            if ranks > 1:
                jobs[-1].wait()
            else:
                paused.callback(jobs[-1].send_signal, signal.SIGCONT)
                pause_after_start_up(jobs[-1], folder)
    if any(job.wait() for job in jobs):
        raise SystemExit("A run has failed.")
    # Without the start-up, the pause, the last save, and the time in which the slower side has the core to itself.
    ours, theirs = (rows_of(folder)[START_UP_ROWS:-1] for folder in sides)
    seconds = min(rows[-1]["time/total"] - rows[0]["time/total"] for rows in (ours, theirs))
    return speed(ours, seconds) / speed(theirs, seconds)


def pause_after_start_up(job: subprocess.Popen, folder: Path) -> None:
    while job.poll() is None and len(rows_of(folder)) < START_UP_ROWS:
        time.sleep(0.01)
    job.send_signal(signal.SIGSTOP)


def speed(rows: Rows, seconds: float) -> float:
    """Steps per second, over the rows of the first `seconds`."""
    first, *_, last = (row for row in rows if row["time/total"] - rows[0]["time/total"] <= seconds)
    return (last["timesteps"] - first["timesteps"]) / (last["time/total"] - first["time/total"])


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
            ratios = [ratio(OWN_CASES[name], options.ranks, Side(), Side(Path(folder)), at) for at in scratches]
            rows.append([name, spread(ratios, 3)])
    report("against", ["case", f"speed over that of {options.commit}"], rows)


if __name__ == "__main__":
    main()
