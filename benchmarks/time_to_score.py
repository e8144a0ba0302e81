"""How much sooner SAC's `preset=fast` reaches a published score than SBX's default SAC takes 1M steps.

./run python benchmarks/time_to_score.py [train] [time] [report] [--tasks ID,ID] [--seeds 3] [--jobs 1] [--repeats 3]

train   the runs, one rank each. Steps do not depend on the load, so other work may go on. It resumes if interrupted
time    the seconds that a step takes on 2 cores, for both sides. Run it on an idle Linux machine
report  the table and the plot, from the CSV files that the other two parts leave in benchmarks/curves
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from statistics import geometric_mean, median
from typing import Any, NamedTuple

import numpy as np

from campaign import Experiment, read, steps_to, write
from oarlock.analysis.style import add_legend, panels
from oarlock.analysis.tables import Cell
from oarlock.entry.config.loading import load_config
from runs import RESULTS, report, seconds_per_step
from speed import install_peers, peers_best, peers_setups


class Goal(NamedTuple):
    score: int  # about that of published SAC after 1M steps
    steps: int  # after which a run is stopped


GOALS = {
    "HalfCheetah-v5": Goal(10_000, 400_000),
    "Hopper-v5": Goal(3000, 300_000),
    "Walker2d-v5": Goal(4500, 300_000),
    "Ant-v5": Goal(5000, 400_000),
    "Humanoid-v5": Goal(5000, 300_000),
}
CORES = 2
PEERS_STEPS = 1_000_000
EVAL_EVERY = 20_000
HEADER = (
    *("task", "score", "steps to it", "minutes", "SBX's minutes for 1M steps", "times sooner"),
    *("minutes as run, on one core and with evaluations", "final step", "greedy return", "training return"),
)


def start_of_preset(task: str, steps: int) -> list[str]:
    """The settings of the preset's run, with its schedule unchanged, but stopped after these steps."""
    whole = load_config(["agent=sac", "preset=fast", f"env={task}"], 1)["total_steps"]
    return ["preset=fast", f"schedule_steps={whole}", f"total_steps={steps}"]


def experiment(task: str) -> Experiment:
    scored = "eval.episodes=20", f"eval.every={EVAL_EVERY}", f"log.every={EVAL_EVERY}"
    return Experiment("sac", task, [*start_of_preset(task, GOALS[task].steps), *scored])


def train(options: argparse.Namespace) -> None:
    with ThreadPoolExecutor(options.jobs) as pool:
        runs = [(experiment(task), seed) for seed in range(options.seeds) for task in options.tasks]
        for job in [pool.submit(each.curve, seed) for each, seed in runs]:
            job.result()


def time(options: argparse.Namespace) -> None:
    """The sides alternate. SBX gets the best of its setups."""
    install_peers()
    for task in options.tasks:
        timed = [*experiment(task).settings, "total_steps=18000", "log.every=6000"]
        setups, rows = peers_setups(CORES), []
        for _ in range(options.repeats):
            ours = 1 / seconds_per_step(timed, CORES, CORES)["total"]
            best, theirs = peers_best("sbx", f"default-sac-{task}", setups)
            setups = [best]
            rows.append([round(ours), round(theirs["speed"], 1)])
        write(experiment(task).folder / "speeds.csv", ["oarlock", "sbx"], rows)


class Result:
    """One task's curves, as means over the seeds, and what they come to in minutes."""

    def __init__(self, task: str, seeds: int) -> None:
        if not (timings := experiment(task).folder / "speeds.csv").exists():
            raise SystemExit(f"{timings} is missing. The part time must come before report.")
        self.task, self.runs = task, [experiment(task).curve(seed) for seed in range(seeds)]
        self.steps, self.greedy, speeds = self.runs[0]["steps"], self.mean("greedy"), read(timings)
        self.steps_per_minute = 60 * median(speeds["oarlock"])
        self.peers_minutes = PEERS_STEPS / (60 * median(speeds["sbx"]))
        self.needed = steps_to(GOALS[task].score, self.steps, self.greedy)
        self.minutes = self.needed / self.steps_per_minute
        self.gain = self.peers_minutes / self.minutes

    def mean(self, column: str) -> np.ndarray:
        return np.mean([run[column] for run in self.runs], axis=0)

    def row(self) -> list[Cell]:
        """The cells under `HEADER`."""
        as_run = np.interp(self.needed, self.steps, self.mean("seconds"), right=np.inf) / 60
        race = f"{self.needed:,.0f}", f"{self.minutes:.1f}", f"{self.peers_minutes:.0f}", f"{self.gain:.1f}"
        race_cells = [cell.replace("inf", "never") for cell in (*race, f"{as_run:.1f}")]
        final = [round(values[-1]) for values in (self.steps, self.greedy, self.mean("training"))]
        return [self.task, GOALS[self.task].score, *race_cells, *final]

    def draw(self, axes: Any) -> dict[str, Any]:
        """Plot the returns against the time, and return the lines by name."""
        minutes, lines = self.steps / self.steps_per_minute, {}
        for run in self.runs:
            (lines["one seed"],) = axes.plot(minutes, run["greedy"], "C0", alpha=0.3, linewidth=0.8)
        (lines["mean"],) = axes.plot(minutes, self.greedy, "C0")
        lines["about published SAC after 1M steps"] = axes.axhline(GOALS[self.task].score, color="0.4", linestyle="--")
        title = f"{self.task}\nSBX's 1M steps take {self.peers_minutes:.0f} minutes"
        axes.set(title=title, xlabel=f"minutes of training on {CORES} cores", ylabel="greedy return", xlim=0)
        return lines


def show(options: argparse.Namespace) -> None:
    results = [Result(task, options.seeds) for task in options.tasks]
    RESULTS.mkdir(exist_ok=True)
    with panels(RESULTS / "time_to_score.png", len(results)) as all_axes:
        for axes, result in zip(all_axes, results, strict=True):
            lines = result.draw(axes)
        add_legend(axes.figure, lines, "agent=sac preset=fast")
    gains = [result.gain for result in results]
    overall: list[Cell] = ["geometric mean", *[""] * 4, f"{geometric_mean(gains) if min(gains) else 0:.1f}", *[""] * 4]
    report("time_to_score", HEADER, [*(result.row() for result in results), overall])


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
