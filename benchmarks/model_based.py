"""What the world model and tree search achieve, each beside a learner without a model.

./run python benchmarks/model_based.py [CHECK...] [--seeds 3]

The runs stay in results/runs, and the same command skips what is finished. Run the search check on an idle machine.
"""

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import jax

from oarlock.stores.models import read_weights
from runs import Line, finished, rows_of, run_checks

CATCH = ["agent=diamond", "env=oarlock/Catch-v0", "eval.episodes=200"]
PUZZLE = ["env=puzzle:Sliding", "env.backend=jax", "env.count=32", "agent.rollout_steps=32", "agent.epochs=4"]
PUZZLE += ["agent.normalize_observations=false", "agent.gamma=0.9", "agent.learning_rate=1e-3", "eval.episodes=400"]
PUZZLE += ["agent.network.hidden=[128,128]", "agent.network.activation=relu", "agent.entropy_weight=0.01"]
PUZZLE_STEPS = 102_400


def oarlock(*words: object) -> str:
    command = [str(Path(sys.executable).with_name("oarlock")), *map(str, words)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def last(folders: list[Path], column: str, digits: int = 2) -> list[str]:
    return [f"{rows_of(folder)[-1][column]:,.{digits}f}" for folder in folders]


def catch(seeds: range) -> Iterator[Line]:
    dreamers = [finished([*CATCH, "video.enabled=true"], seed, ranks=2) for seed in seeds]
    yield "in imagination, from 3,000 real steps", "final score", last(dreamers, "reward")
    yield "the same, on 2 ranks", "seconds", last(dreamers, "time/total", 0)
    free = [finished([*CATCH, "agent.model_free=true"], seed) for seed in seeds]
    yield "model-free, from as many", "final score", last(free, "reward")
    settings = ["agent=ppo", *CATCH[1:], "total_steps=3000", "agent.rollout_steps=25", "agent.minibatch_size=50"]
    yield "PPO, from as many", "final score", last([finished(settings, seed) for seed in seeds], "reward")


def dataset(seeds: range) -> Iterator[Line]:
    collected = finished([*CATCH, "video.enabled=true"], 0, ranks=2)
    if not (data := collected.parent / "dataset").exists():
        oarlock("dataset", collected, "-o", data)
    settings = ["agent=diamond", "env=none", f"env.dataset={data}", "tuned=diamond/oarlock/Catch-v0"]
    settings += [f"agent.{part}.first_updates=0" for part in ("denoiser", "reward", "actor")]
    runs = [rows_of(finished([*settings, "agent.actor.updates=0", "total_steps=2000"], seed)) for seed in seeds]
    for name in ("test/denoiser_loss", "test/reward_loss"):
        losses = [f"{rows[0][name]:.3g} to {rows[-1][name]:.3g}" for rows in runs]
        yield "from a dataset alone", f"{name}, first and tenth epoch", losses


def atari(seeds: range) -> Iterator[Line]:
    """The paper's networks, for two updates of two rows each. This shows that they run, and nothing more."""
    few = [f"agent.{part}.first_updates=2" for part in ("denoiser", "reward", "actor")]
    few += [
        "agent.batch_size=2",
        "agent.final_epochs=0",
        "agent.held_out_every=0",
        "total_steps=100",
        "eval.episodes=0",
    ]
    folder = finished(["agent=diamond", "env=ALE/Breakout-v5", *few], seeds[0])
    for part, weights in read_weights(folder / "models/final").items():
        yield part, "parameters", [f"{sum(x.size for x in jax.tree.leaves(weights)):,}"]
        yield part, "gradient norm", last([folder], f"train/{part}_grad_norm")


def search(seeds: range) -> Iterator[Line]:
    def seconds_per_step(folder: Path) -> float:
        """Without compilation or evaluation."""
        first, *_, final, _ = rows_of(folder)
        return (final["time/total"] - first["time/total"]) / (final["timesteps"] - first["timesteps"])

    def trained(agent: str, steps: int) -> list[Path]:
        return [finished([f"agent={agent}", *PUZZLE, f"total_steps={steps}"], seed) for seed in seeds]

    runs = {"ppo_search": trained("ppo_search", PUZZLE_STEPS), "ppo, equal steps": trained("ppo", PUZZLE_STEPS)}
    slow, quick = (sum(map(seconds_per_step, folders)) for folders in runs.values())
    runs["ppo, equal time"] = trained("ppo", round(PUZZLE_STEPS * slow / quick))
    for name, folders in runs.items():
        steps = rows_of(folders[0])[-1]["timesteps"]
        yield name, f"seconds for {steps:,} steps", [f"{steps * seconds_per_step(folder):.1f}" for folder in folders]
        yield name, "share solved", last(folders, "success_rate")
        printed = oarlock("eval", *folders, "--search", 16, "--episodes", 400, "--json").splitlines()
        yield name, "share solved with search", [f"{json.loads(line)['success_rate_mean']:.2f}" for line in printed]


if __name__ == "__main__":
    run_checks(__doc__, "model-based", [catch, dataset, atari, search])
