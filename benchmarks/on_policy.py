"""What memory, masks, teachers, many agents, curricula and an exploration bonus achieve, each beside a run without.

./run python benchmarks/on_policy.py [CHECK...] [--seeds 3]

The runs stay in results/runs, and the same command skips what is finished.
"""

import itertools
from collections.abc import Iterator
from statistics import fmean

import numpy as np

from oarlock.envs.settings import EnvSettings
from oarlock.envs.task import Task
from runs import Line, Rows, finished, rows_of, run_checks

BLIND = ["env=worlds:BlindCartPole-v0", "total_steps=300_000", "agent.gae_lambda=0.9", "agent.rollout_steps=256"]
BLIND += ["agent.epochs=8", "agent.normalize_advantages=false"]
RECALL = ["env=popgym:popgym-RepeatFirstEasy-v0", "total_steps=150_000", "agent.gamma=0.9", "agent.segment_steps=64"]
RECALL += ["agent.learning_rate=4e-3", "agent.rollout_steps=64", "agent.normalize_observations=false"]
TAXI = ("env=Taxi-v4", "env.wrappers=[{_target_:worlds.CountingIllegal}]", "eval.every=20_480", "eval.episodes=48")
SPREAD = "pettingzoo:mpe2.simple_spread_v4"
LOCKS = ["env=worlds:Lock-v0", f"+curriculum.buckets.length={list(range(1, 25))}".replace(" ", "")]
LOCKS += ["agent.epochs=4", "agent.learning_rate=2e-3", "agent.schedule=constant", "agent.entropy_weight=0.03"]
LOCKS += ["curriculum.rate=0.4", "curriculum.refresh=5"]
LOCKS += ["agent.normalize_observations=false", "total_steps=200_000", "eval.every=2048", "eval.episodes=1"]
QUIZZES = ["env=worlds:Quiz-v0", f"+curriculum.buckets.level={list(range(1, 21))}".replace(" ", "")]
QUIZZES += ["agent.epochs=4", "agent.learning_rate=2e-3", "agent.schedule=constant", "agent.entropy_weight=0.03"]
QUIZZES += ["agent.normalize_observations=false", "agent.gamma=0", "total_steps=40_960", "eval.every=2048"]
QUIZZES += ["eval.episodes=32"]


def steps_to(score: float, rows: Rows, column: str = "reward") -> str:
    reached = (f"{row['timesteps']:,}" for row in rows if row.get(column, -np.inf) >= score)
    return next(reached, f"over {rows[-1]['timesteps']:,}")


def memory(seeds: range) -> Iterator[Line]:
    for task, settings, digits in (("CartPole without velocities", BLIND, 0), ("POPGym RepeatFirstEasy", RECALL, 2)):
        for kind in ("lstm", "none"):
            runs = [rows_of(finished(["agent=ppo_lstm", f"agent.memory={kind}", *settings], seed)) for seed in seeds]
            yield f"{task}, memory {kind}", "final score", [f"{rows[-1]['reward']:.{digits}f}" for rows in runs]


def masks(seeds: range) -> Iterator[Line]:
    for masked in ("true", "false"):
        name, runs = f"Taxi, masks {masked}", [rows_of(finished([*TAXI, f"env.masks={masked}"], s)) for s in seeds]
        yield name, "steps to a score of 7", [steps_to(7, rows) for rows in runs]
        yield name, "final score", [f"{rows[-1]['reward']:.1f}" for rows in runs]
        illegal = [max(row.get("env/illegal", 0) for row in rows) for rows in runs]
        yield name, "illegal actions per episode, in the worst period", [f"{count:.3g}" for count in illegal]


def teachers(seeds: range) -> Iterator[Line]:
    teacher = finished(["env=CartPole-v1"], seed=100)
    score = rows_of(teacher)[-1]["reward"]
    common = "env=CartPole-v1", "eval.every=1024", "eval.episodes=16", "total_steps=30_720", "schedule_steps=98_304"
    for name, more in (("kickstarted", [f"agent.teachers=['{teacher}']"]), ("from scratch", [])):
        runs = [rows_of(finished([*common, *more], seed)) for seed in seeds]
        yield f"CartPole, {name}", f"steps to the teacher's {score:.0f}", [steps_to(score, rows) for rows in runs]


def many_agents(seeds: range) -> Iterator[Line]:
    runs = [rows_of(finished([f"env={SPREAD}"], seed)) for seed in seeds]
    yield "MPE simple spread, shared policy", "final score", [f"{rows[-1]['reward']:.1f}" for rows in runs]
    env = Task(EnvSettings(SPREAD, 1, "sync", {}, [])).make()

    def random_return(seed: int) -> float:
        env.reset(seed=seed)
        env.action_space.seed(seed)
        return sum(float(env.step(env.action_space.sample())[1]) for _ in range(25))

    scores = [fmean(map(random_return, range(100 * seed, 100 * seed + 100))) for seed in seeds]
    yield "MPE simple spread, random play", "score", [f"{score:.1f}" for score in scores]


def curriculum(seeds: range) -> Iterator[Line]:
    families = (
        ("Quizzes", QUIZZES, 0.9, "steps to know 90% of the learnable words"),
        ("Locks", LOCKS, 1, "steps to open the longest learnable lock"),
    )
    for (family, settings, score, measure), sampling in itertools.product(families, ("progress", "weighted")):
        name = f"{family}, {sampling}".replace("weighted", "uniform")
        runs = [rows_of(finished([*settings, f"curriculum.sampling={sampling}"], seed)) for seed in seeds]
        yield name, measure, [steps_to(score, rows) for rows in runs]
        lowest = [min(x for row in rows for key, x in row.items() if key.endswith("/probability")) for rows in runs]
        yield name, "lowest probability of any task", [f"{chance:.3f}" for chance in lowest]


def distillation(seeds: range) -> Iterator[Line]:
    """An episode of MountainCar that misses the goal scores -200. Seed 0 chose the settings, so seeds start at 1."""
    variants = {"raw observations": ["agent.normalize_observations=false", "agent.gae_lambda=0.98"], "defaults": []}
    methods = {"with distillation": "rnd.DistillingPPO", "plain": "null"}
    for (variant, more), (name, method) in itertools.product(variants.items(), methods.items()):
        settings = ["env=MountainCar-v0", "tuned=none", "total_steps=300_000", f"agent.method={method}", *more]
        runs = [rows_of(finished(settings, seed + 1)) for seed in seeds]
        task = f"MountainCar, {variant}, PPO {name}"
        reached = [steps_to(-199.99, rows, "train/reward_mean") for rows in runs]
        yield task, "steps until a training episode reaches the goal", reached
        yield task, "final score", [f"{rows[-1]['reward']:.1f}" for rows in runs]


def physics(seeds: range) -> Iterator[Line]:
    """Brax and MuJoCo Playground. Each task's best possible score is 1,000."""
    for env, steps in (("brax/inverted_pendulum", 262_144), ("playground/CartpoleBalance", 2_097_152)):
        runs = [rows_of(finished([f"env={env}", f"total_steps={steps}"], seed)) for seed in seeds]
        yield f"{env}, {steps:,} steps", "final score", [f"{rows[-1]['reward']:,.0f}" for rows in runs]


if __name__ == "__main__":
    run_checks(__doc__, "on-policy", [memory, masks, teachers, many_agents, curriculum, distillation, physics])
