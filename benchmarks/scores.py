"""Final scores over seeds, with their learning curves.

./run python benchmarks/scores.py [--seeds 5] [--ranks 1] [--jobs 1] [--envs ID,ID] agent=ppo [KEY=VALUE...]

The runs stay in results/runs. The same command goes on where it was interrupted, and skips what is finished.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from oarlock.analysis.figures import FigureOptions, draw
from oarlock.analysis.runs import LoggedRun
from oarlock.analysis.statistics import mean_and_margin
from oarlock.analysis.tables import Cell
from runs import RESULTS, finished, report, rows_of, slug

MUJOCO = "HalfCheetah-v5,Hopper-v5,Walker2d-v5,Ant-v5,Humanoid-v5"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--envs", help="ids with commas between them, or mujoco for the five usual tasks")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=1, help="runs side by side")
    options = parser.parse_args()
    envs = [[f"env={env}"] for env in options.envs.replace("mujoco", MUJOCO).split(",")] if options.envs else [[]]

    def finish(seed: int, env: list[str]) -> LoggedRun:
        return LoggedRun(finished([*env, *options.settings], seed, options.ranks))

    with ThreadPoolExecutor(options.jobs) as pool:
        by_seed = [[pool.submit(finish, seed, env) for env in envs] for seed in range(options.seeds)]
    runs = [[job.result() for job in jobs] for jobs in zip(*by_seed, strict=True)]

    rows: list[list[Cell]] = []
    for seeds in runs:
        finals = [rows_of(run.path)[-1] for run in seeds]
        measure, digits = ("success_rate", 2) if "success_rate" in finals[0] else ("reward", 0)
        scores = [final[measure] for final in finals]
        mean, margin = mean_and_margin(np.array(scores))
        summary = f"{mean:,.{digits}f}" + (f" ± {margin:,.{digits}f}" if len(scores) > 1 else ", one seed")
        each = "; ".join(f"{score:,.{digits}f}" for score in scores)
        rows.append([*map(seeds[0].settings.get, ("agent.name", "env.id")), finals[0]["timesteps"], summary, each])
    name = slug(" ".join(["scores", options.envs or "", *options.settings]))[:150]
    report(name, ["agent", "environment", "steps", "mean, with its 95% interval", "by seed"], rows)
    draw([run for seeds in runs for run in seeds], FigureOptions(band="t"), RESULTS / f"{name}.png")


if __name__ == "__main__":
    main()
