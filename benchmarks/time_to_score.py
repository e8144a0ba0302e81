"""How much sooner SAC's `preset=fast` reaches a published score than SBX's default SAC takes 1M steps.

./run python benchmarks/time_to_score.py [train] [time] [report] [--tasks ID,ID] [--seeds 3] [--jobs 1] [--repeats 3]

train   the runs, one rank each. Steps do not depend on the load, so other work may go on. It resumes if interrupted
time    the seconds that a step takes on 2 cores, for both sides. Run it on an idle Linux machine
report  the table and the plot, from the CSV files that the other two parts leave in benchmarks/campaign
"""

import argparse
import csv
import hashlib
import json
import math
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any, NamedTuple

import numpy as np
import yaml

from oarlock.analysis.style import panels
from oarlock.analysis.tables import Cell
from oarlock.entry.config.composing import CONF
from runs import HERE, RESULTS, finished, report, rows_of, seconds_per_step
from speed import install_peers, peers_best, peers_setups


class Goal(NamedTuple):
    score: int  # about that of published SAC after 1M steps
    steps: int  # of a run


GOALS = {
    "HalfCheetah-v5": Goal(10_000, 800_000),
    "Hopper-v5": Goal(3000, 400_000),
    "Walker2d-v5": Goal(4500, 400_000),
    "Ant-v5": Goal(5000, 800_000),
    "Humanoid-v5": Goal(5000, 600_000),
}
CORES = 2
PEERS_STEPS = 1_000_000
EVAL_EVERY = 20_000


def campaign() -> Path:
    """The folder of the results. Its name follows from the preset, so that no result is taken for another's."""
    preset = yaml.safe_load((CONF / "tuned/presets/fast/sac.yaml").read_text())
    return HERE / "campaign" / hashlib.sha256(json.dumps(preset, sort_keys=True).encode()).hexdigest()[:6]


def settings(task: str) -> list[str]:
    return ["agent=sac", "preset=fast", f"env={task}"]


def write(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_suffix(".part").open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *rows])
    path.with_suffix(".part").replace(path)


def read(path: Path) -> np.ndarray:
    """A table whose columns can be taken by name."""
    if not path.exists():
        raise SystemExit(f"{path} is missing. The parts train and time must come before report.")
    return np.atleast_1d(np.genfromtxt(path, delimiter=",", names=True))


def train(options: argparse.Namespace) -> None:
    def run(task: str, seed: int) -> None:
        if (path := campaign() / task / f"seed_{seed}.csv").exists():
            return
        scored = [f"total_steps={GOALS[task].steps}", "eval.episodes=20", f"eval.every={EVAL_EVERY}"]
        rows = rows_of(finished([*settings(task), *scored, f"log.every={EVAL_EVERY}"], seed))
        columns = {"steps": "timesteps", "greedy": "reward", "training": "train/reward_mean"}
        write(path, list(columns), [[f"{row.get(name, math.nan):.0f}" for name in columns.values()] for row in rows])

    with ThreadPoolExecutor(options.jobs) as pool:
        for job in [pool.submit(run, task, seed) for seed in range(options.seeds) for task in options.tasks]:
            job.result()


def time(options: argparse.Namespace) -> None:
    """The sides alternate. SBX gets the best of its setups."""
    install_peers()
    for task in options.tasks:
        timed = [*settings(task), "agent.warmup_steps=0", "total_steps=24000", "log.every=4000"]
        setups, rows = peers_setups(CORES), []
        for _ in range(options.repeats):
            ours = 1 / seconds_per_step(timed, CORES, CORES)["total"]
            best, theirs = peers_best("sbx", f"default-sac-{task}", setups)
            setups = [best]
            rows.append([round(ours), round(theirs["speed"], 1)])
        write(campaign() / task / "speeds.csv", ["oarlock", "sbx"], rows)


def steps_to(score: float, steps: np.ndarray, scores: np.ndarray) -> float:
    """The step of the second of two evaluations in a row that have the score, or infinity if there are none."""
    has_it = scores >= score
    return float(min(steps[1:][has_it[1:] & has_it[:-1]], default=math.inf))


def show(options: argparse.Namespace) -> None:
    rows: list[list[Cell]] = []
    gains = []
    RESULTS.mkdir(exist_ok=True)
    with panels(RESULTS / "time_to_score.png", len(options.tasks)) as all_axes:
        for axes, task in zip(all_axes, options.tasks, strict=True):
            runs = [read(campaign() / task / f"seed_{seed}.csv") for seed in range(options.seeds)]
            speeds, steps = read(campaign() / task / "speeds.csv"), runs[0]["steps"]
            greedy, training = (np.mean([run[name] for run in runs], axis=0) for name in ("greedy", "training"))
            needed, speed = steps_to(GOALS[task].score, steps, greedy), median(speeds["oarlock"])
            minutes, peers_minutes = needed / speed / 60, PEERS_STEPS / median(speeds["sbx"]) / 60
            gains.append(peers_minutes / minutes)
            race = [f"{needed:,.0f}", f"{minutes:.1f}", f"{peers_minutes:.0f}", f"{gains[-1]:.1f}"]
            final = [round(steps[-1]), round(greedy[-1]), round(training[-1])]
            rows.append([task, GOALS[task].score, *(cell.replace("inf", "never") for cell in race), *final])

            for run in runs:
                axes.plot(steps / speed / 60, run["greedy"], color="C0", alpha=0.25, linewidth=0.8)
            axes.plot(steps / speed / 60, greedy, color="C0")
            axes.axhline(GOALS[task].score, color="0.4", linestyle="--")
            axes.set(title=task, xlabel=f"minutes on {CORES} cores", ylabel="greedy return")
    rows.append(["geometric mean", *[""] * 4, f"{geometric_mean(gains) if min(gains) else 0:.1f}", *[""] * 3])
    header = ["task", "score", "steps to it", "minutes", "SBX's minutes for 1M steps", "times sooner"]
    report("time_to_score", [*header, "final step", "greedy return", "training return"], rows)


def main() -> None:
    parts = {"train": train, "time": time, "report": show}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts), metavar="PART")
    parser.add_argument("--tasks", type=lambda text: text.split(","), default=list(GOALS), metavar="ID,ID")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=1, help="runs side by side")
    parser.add_argument("--repeats", type=int, default=3, help="of each timing")
    options = parser.parse_args()
    for chosen, known in ((options.parts, parts), (options.tasks, GOALS)):
        if unknown := set(chosen) - known.keys():
            parser.error(f"unknown {sorted(unknown)}: choose from {', '.join(known)}")
    for name in options.parts:
        parts[name](options)


if __name__ == "__main__":
    main()
