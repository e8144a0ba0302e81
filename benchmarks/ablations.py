"""What each part of SAC's `preset=fast` earns, by leaving it out of the first 100,000 steps of the preset's run.

./run python benchmarks/ablations.py [PART ...] [--seeds 2] [--jobs 1]

A cell is each seed's mean greedy return over the run's ten evaluations, so it measures how soon the agent learns.
The curves are kept in benchmarks/curves, and the command resumes if interrupted.
"""

from concurrent.futures import ThreadPoolExecutor
from statistics import fmean

import numpy as np

from campaign import Experiment
from runs import parse_choices, report
from time_to_score import start_of_preset

TASKS = "HalfCheetah-v5", "Walker2d-v5"
STEPS = 100_000
FIRST_SEED = 100  # the preset is chosen on these seeds, and scored on others
WITHOUT = {
    "nothing": [],
    "atoms": ["agent.atoms=1"],
    # The atoms' range only holds scaled returns, so they must go too.
    "scaled-rewards-and-atoms": ["agent.scale_rewards=false", "agent.atoms=1"],
    "projected-weights": ["agent.project_weights=false"],
    "normalized-features": ["agent.network.kind=mlp"],
    "recency": ["agent.recency_steps=null"],
    "held-noise": ["agent.noise_hold_steps=1"],
    "averaging": ["agent.averaged_share=0"],
}


def experiment(task: str, part: str) -> Experiment:
    scored = "eval.episodes=5", f"eval.every={STEPS // 10}", f"log.every={STEPS // 10}"
    return Experiment("sac", task, [*start_of_preset(task, STEPS), *scored, *WITHOUT[part]])


def main() -> None:
    options = parse_choices(__doc__, "part", WITHOUT, seeds=2, jobs=1)
    parts, seeds = dict.fromkeys(["nothing", *options.chosen]), range(FIRST_SEED, FIRST_SEED + options.seeds)
    with ThreadPoolExecutor(options.jobs) as pool:
        runs = {
            (part, task, seed): pool.submit(experiment(task, part).curve, seed)
            for seed in seeds
            for part in parts
            for task in TASKS
        }

    def returns(part: str, task: str) -> list[float]:
        return [runs[part, task, seed].result()["greedy"].mean() for seed in seeds]

    rows = []
    for part in parts:
        cells = ["; ".join(f"{each:,.0f}" for each in returns(part, task)) for task in TASKS]
        share = fmean(np.mean(returns(part, task)) / np.mean(returns("nothing", task)) for task in TASKS)
        rows.append([part, *cells, f"{share:.2f}"])
    report("ablations", ["left out", *TASKS, "over the whole preset's"], rows)


if __name__ == "__main__":
    main()
