"""Scores of DQN, memories, demonstrations, offline learning and MAPPO, and what priorities and frames cost.

./run python benchmarks/off_policy.py [CHECK...] [--seeds 3]

Each run's curve is kept in benchmarks/curves, and is not trained again. Run `priorities` on an idle machine.
"""

import os
import subprocess
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

import gymnasium
import minari
import numpy as np

from campaign import Experiment
from oarlock.envs.datasets import Dataset
from recipes import fast_on
from replay_costs import frames, priorities
from runs import RESULTS, Line, finished, rows_of, run_checks

PICK_AND_PLACE = "FetchPickAndPlace-v4"
EXPERT_HOPPER = 3500


def final(name: str, experiment: Experiment, seeds: range, column: str = "greedy", digits: int = 0) -> Line:
    curves = [experiment.curve(seed) for seed in seeds]
    scores, measure = [curve[column][-1] for curve in curves], {"greedy": "return", "success": "success rate"}[column]
    run = f"{experiment.env}, {name}, {curves[0]['steps'][-1]:,.0f} steps"
    return (
        run,
        f"final greedy {measure}, with a mean of {fmean(scores):,.{digits}f}",
        [f"{x:,.{digits}f}" for x in scores],
    )


def classic(seeds: range) -> Iterator[Line]:
    for env in ("CartPole-v1", "Acrobot-v1", "MountainCar-v0"):
        yield final("DQN", Experiment("dqn", env), seeds, digits=1)


def bits(seeds: range) -> Iterator[Line]:
    for count, steps in ((10, 10_000), (20, 100_000)):
        experiment = Experiment("dqn", "oarlock/BitFlip-v0", [f"+env.kwargs.bits={count}", f"total_steps={steps}"])
        yield final(f"{count} bits, DQN with HER", experiment, seeds, "success", 2)


def rainbow(seeds: range) -> Iterator[Line]:
    for agent in ("dqn", "rainbow"):
        yield final(agent, Experiment(agent, "Breakout-MinAtar"), seeds, digits=1)


def memory(seeds: range) -> Iterator[Line]:
    for kind in ("gru", "none"):
        experiment = Experiment("sac", "oarlock/PendulumNoVelocity-v0", [f"agent.memory={kind}"])
        yield final(f"SAC, memory={kind}", experiment, seeds)


def demonstrations(seeds: range) -> Iterator[Line]:
    """The runs without them are those of recipes.py."""
    scored = "total_steps=80000", "eval.every=10_000", "log.every=10_000", "eval.episodes=40"
    shown = Experiment("sac", PICK_AND_PLACE, ["preset=fast", *scored, f"agent.demonstrations={scripted_episodes()}"])
    for name, experiment in (("100 demonstrations", shown), ("none", fast_on(PICK_AND_PLACE))):
        curves = [experiment.curve(seed) for seed in seeds]
        success = np.mean([curve["success"] for curve in curves], axis=0)
        needed = curves[0]["steps"][success >= 0.9].min(initial=np.inf)
        yield final(f"fast SAC, {name}", experiment, seeds, "success", 2)
        yield (
            f"{PICK_AND_PLACE}, {name}",
            "steps until the mean is first 0.9",
            [f"{needed:,.0f}".replace("inf", "more")],
        )


def scripted_episodes() -> Path:
    """100 episodes of a noisy script that opens the gripper over the block, grasps it and carries it to the goal."""
    os.environ["MINARI_DATASETS_PATH"] = str(RESULTS / "datasets")
    if (folder := RESULTS / "datasets/scripted-v0").exists():
        return folder
    env, noise = minari.DataCollector(gymnasium.make(f"gymnasium_robotics:{PICK_AND_PLACE}")), np.random.default_rng(0)
    for episode in range(100):
        (obs, _), steps_closed = env.reset(seed=episode), 0
        for _ in range(50):
            to_block, to_goal = obs["observation"][6:9], obs["desired_goal"] - obs["achieved_goal"]
            if steps_closed or np.linalg.norm(to_block) < 0.012:
                steps_closed += 1
                action = np.append(10 * (to_block if steps_closed < 4 else to_goal), -1)
            else:
                clearance = np.array([0, 0, 0.05 * (np.linalg.norm(to_block[:2]) > 0.015)])
                action = np.append(12 * (to_block + clearance), 1)
            obs, *_ = env.step(np.clip(action + noise.normal(0, 0.1, 4), -1, 1).astype(np.float32))
    env.create_dataset("scripted-v0")
    return folder


def middling_policy() -> Path:
    """The first of SAC's models that has a third of an expert's score."""
    often = [f"{key}=2000" for key in ("eval.every", "log.every", "checkpoint.model_every")]
    early = ["preset=fast", "schedule_steps=500_000", "total_steps=90_000", "eval.episodes=5", *often]
    run = finished(["agent=sac", "env=Hopper-v5", *early], seed=100)
    step = next(row["timesteps"] for row in rows_of(run) if row["reward"] >= EXPERT_HOPPER / 3)
    return run / f"models/step_{step:.0f}"


def offline(seeds: range) -> Iterator[Line]:
    """From a policy's episodes with its exploring actions, as in D4RL's medium datasets, and with its greedy ones."""
    for name, how in {"middling": ["--episodes=300", "--sample"], "greedy": ["--episodes=150"]}.items():
        if not (folder := RESULTS / f"datasets/hopper-{name}").exists():
            subprocess.run(["oarlock", "dataset", middling_policy(), *how, "-o", folder], check=True)
        dataset = Dataset(str(folder))
        recorded = fmean(dataset.read(number).rewards.sum() for number in range(dataset.episodes))
        yield f"Hopper-v5, {' '.join(how)}", f"mean return in the {dataset.steps:,} steps", [f"{recorded:,.0f}"]
        for agent in ("bc", "iql"):
            yield final(agent.upper(), Experiment(agent, "Hopper-v5", [f"env.dataset={folder}"]), seeds)


def mappo(seeds: range) -> Iterator[Line]:
    spread, same_critic = "pettingzoo:mpe2.simple_spread_v4", ["tuned=mappo/mpe2.simple_spread_v4"]
    yield final("PPO", Experiment("ppo", spread), seeds, digits=1)
    yield final("PPO with MAPPO's settings", Experiment("ppo", spread, same_critic), seeds, digits=1)
    yield final("MAPPO", Experiment("mappo", spread), seeds, digits=1)


if __name__ == "__main__":
    run_checks(
        __doc__, "off_policy", [classic, bits, rainbow, memory, demonstrations, offline, mappo, priorities, frames]
    )
