"""How much sooner `preset=wide` on 64 ranks reaches a score than the tuned file on one. Run it on an idle machine.

./run python benchmarks/wide.py [CASE...] [--jobs 1] [--repeats 3]

The steps to the score are measured. They need only one rank, since the number of ranks does not change the algorithm.
The seconds that a step takes are estimated by `oarlock advise`, for InfiniBand. The runs stay in results/runs, and the
same command goes on where it was interrupted. `--jobs` of them train side by side.
"""

import math
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import NamedTuple

from oarlock.analysis.runs import LoggedRun
from oarlock.analysis.tables import Cell
from runs import HERE, advised, folder_for, parse_choices, report, rows_of, spread


class Race(NamedTuple):
    agent: str
    env: str
    score: int  # the mean return of 10 greedy episodes
    seeds: int
    eval_every: int

    def settings(self, preset: str) -> list[str]:
        return [f"agent={self.agent}", f"env={self.env}", f"preset={preset}"]


RACES = {
    "ppo-cheetah": Race("ppo", "HalfCheetah-v5", 5000, 3, 50_000),
    "ppo-walker": Race("ppo", "Walker2d-v5", 3500, 3, 50_000),
    "sac-cheetah": Race("sac", "HalfCheetah-v5", 6000, 2, 20_000),
    "ddpg-cheetah": Race("ddpg", "HalfCheetah-v5", 6000, 2, 20_000),
}
RANKS = {"none": 1, "wide": 64}  # by preset


def steps_to(score: int, folder: Path) -> float:
    """The step of a run's first evaluation with this score, or infinity if there is none."""
    rows = rows_of(folder) if (folder / "progress.csv").exists() else []
    return next((row["timesteps"] for row in rows if row.get("reward", -math.inf) >= score), math.inf)


def trained(race: Race, preset: str, seed: int) -> Path:
    """The folder of a run, which is stopped once it has the race's score."""
    settings = [*race.settings(preset), f"eval.every={race.eval_every}", "eval.episodes=10", "video.enabled=false"]
    folder = folder_for(settings, seed)
    if LoggedRun(folder).status == "finished" or math.isfinite(steps_to(race.score, folder)):
        return folder
    command = [sys.executable, str(HERE.parent / "train.py"), *settings, f"seed={seed}", f"run_dir={folder}"]
    with subprocess.Popen([*command, "threads=1", "resume=true"], stdout=subprocess.DEVNULL) as job:
        while job.poll() is None and math.isinf(steps_to(race.score, folder)):
            time.sleep(1)
        job.send_signal(signal.SIGUSR1)
    if job.returncode:
        sys.exit(f"The run in {folder} has failed.")
    return folder


def compare(race: Race, folders: dict[str, list[Path]], repeats: int) -> list[Cell]:
    """A row of the table. Each side's time is its median seed's steps over its median speed."""
    rounds = [
        {preset: advised(race.settings(preset), [ranks])[0]["steps_per_second"] for preset, ranks in RANKS.items()}
        for _ in range(repeats)
    ]
    cells: list[Cell] = []
    seconds = {}
    for preset in RANKS:
        steps = [steps_to(race.score, folder) for folder in folders[preset]]
        speeds = [each[preset] for each in rounds]
        seconds[preset] = median(steps) / median(speeds)
        cells += ["; ".join(f"{each:,.0f}".replace("inf", "never") for each in steps), spread(speeds)]
        cells.append(f"{seconds[preset]:.1f}".replace("inf", "never"))
    return [*cells, f"{seconds['none'] / seconds['wide']:.1f}" if math.isfinite(max(seconds.values())) else ""]


def main() -> None:
    options = parse_choices(__doc__, "case", RACES, jobs=1, repeats=3)

    with ThreadPoolExecutor(options.jobs) as pool:
        jobs = {
            (name, preset): [pool.submit(trained, RACES[name], preset, seed) for seed in range(RACES[name].seeds)]
            for name in options.chosen
            for preset in RANKS
        }
    rows = []
    for name in options.chosen:
        folders = {preset: [job.result() for job in jobs[name, preset]] for preset in RANKS}
        rows.append([name, *compare(RACES[name], folders, options.repeats)])
    columns = [f"{side}: {each}" for side in ("tuned", "wide") for each in ("steps by seed", "steps/s", "seconds")]
    report("wide", ["case", *columns, "times sooner"], rows)


if __name__ == "__main__":
    main()
