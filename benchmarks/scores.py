"""Final scores over seeds, with their learning curves.

./run python benchmarks/scores.py [--seeds 5] [--ranks 1] [--jobs 1] [--envs ID,ID] agent=ppo [KEY=VALUE...]

The runs stay in results/runs. The same command goes on where it was interrupted, and skips what is finished.
"""

import argparse
import hashlib
import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from oarlock.analysis.curves import plot
from oarlock.analysis.runs import LoggedRun
from oarlock.analysis.statistics import mean_and_margin
from oarlock.analysis.tables import Cell
from oarlock.entry.config import load_config
from oarlock.logs.tables import read_rows
from runs import RESULTS, report, train

MUJOCO = "HalfCheetah-v5,Hopper-v5,Walker2d-v5,Ant-v5,Humanoid-v5"
COMMON = ("eval.episodes=100", "eval.every=0", "video.enabled=false", "threads=1", "resume=true")


def folder_for(settings: list[str], ranks: int) -> Path:
    """Changed settings, typed or tuned, get another folder."""
    config = load_config(settings, ranks)
    digest = hashlib.sha256(json.dumps([config[key] for key in ("agent", "env", "total_steps")]).encode())
    return RESULTS / "runs" / _slug(f"{config['agent']['name']}-{config['env']['id']}-{digest.hexdigest()[:6]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--envs", help="ids with commas between them, or mujoco for the five usual tasks")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=1, help="runs side by side")
    options = parser.parse_args()
    envs = [[f"env={env}"] for env in options.envs.replace("mujoco", MUJOCO).split(",")] if options.envs else [[]]
    experiments = [[*COMMON, *env, *options.settings] for env in envs]
    folders = [folder_for(settings, options.ranks) for settings in experiments]

    def finish(settings: list[str], folder: Path, seed: int) -> None:
        if LoggedRun(folder / f"seed_{seed}").status != "finished":
            train(folder / f"seed_{seed}", [*settings, f"seed={seed}"], options.ranks)

    with ThreadPoolExecutor(options.jobs) as pool:
        jobs = [(*job, seed) for seed in range(options.seeds) for job in zip(experiments, folders, strict=True)]
        list(pool.map(lambda job: finish(*job), jobs))

    rows: list[list[Cell]] = []
    runs = [[LoggedRun(folder / f"seed_{seed}") for seed in range(options.seeds)] for folder in folders]
    for seeds in runs:
        finals = [read_rows(run.path / "progress.csv")[-1] for run in seeds]
        measure, digits = ("success_rate", 2) if "success_rate" in finals[0] else ("reward", 0)
        scores = [final[measure] for final in finals]
        mean, margin = mean_and_margin(np.array(scores))
        summary = f"{mean:,.{digits}f}" + (f" ± {margin:,.{digits}f}" if len(scores) > 1 else ", one seed")
        by_seed = "; ".join(f"{score:,.{digits}f}" for score in scores)
        rows.append([*map(seeds[0].settings.get, ("agent.name", "env.id")), finals[0]["timesteps"], summary, by_seed])
    name = _slug(" ".join(["scores", options.envs or "", *options.settings]))[:150]
    report(name, ["agent", "environment", "steps", "mean, with its 95% interval", "by seed"], rows)
    plot([run for seeds in runs for run in seeds], RESULTS / f"{name}.png")


def _slug(text: str) -> str:
    return re.sub(r"[^\w.-]+", "_", text)


if __name__ == "__main__":
    main()
