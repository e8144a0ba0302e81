"""Final scores over seeds, each from 100 greedy episodes. The runs stay in results/runs.

./run python benchmarks/scores.py [--seeds 5] [--ranks 1] [--jobs 1] agent=ppo env=CartPole-v1
"""

import argparse
import re
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from runs import RESULTS, report, train


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=1, help="seeds that run side by side")
    options = parser.parse_args()
    name = re.sub(r"[^\w.-]+", "_", " ".join(["scores", *options.settings]))[:150]
    folder = RESULTS / "runs" / f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    common = ["eval.episodes=100", "eval.every=0", "video.enabled=false", "threads=1", *options.settings]

    def last_row(seed: int) -> dict[str, float]:
        return train(folder / f"seed_{seed}", [*common, f"seed={seed}"], options.ranks)[-1]

    with ThreadPoolExecutor(options.jobs) as pool:
        finals = list(pool.map(last_row, range(options.seeds)))
    rows = []
    for measure in ("reward", "success_rate"):
        if values := [final[measure] for final in finals if measure in final]:
            by_seed = ", ".join(f"{value:,.2f}" for value in values)
            rows.append([measure, f"{finals[0]['timesteps']:,}", f"{statistics.mean(values):,.2f}", by_seed])
    report(name, [" ".join(options.settings), "steps", "mean", "by seed"], rows, last_rows=finals)


if __name__ == "__main__":
    main()
