"""Scores of presets and tuned files on the Fetch tasks and MinAtar Breakout, and DroQ's saving in steps.

./run python benchmarks/recipes.py [CHECK...] [--seeds 3]

Each run's curve is kept in benchmarks/curves, and is not trained again. Minutes mean something only on an idle machine.
"""

from collections.abc import Iterator

from campaign import Experiment, steps_to
from runs import Line, run_checks

EVERY_50K = ("eval.every=50_000", "log.every=50_000")


def fast_on(env: str, *overrides: str) -> Experiment:
    return Experiment("sac", env, ["preset=fast", *EVERY_50K, *overrides], ranks=2)


def goal_task(name: str, experiment: Experiment, seeds: range) -> Iterator[Line]:
    curves = [experiment.curve(seed) for seed in seeds]
    name = f"{experiment.env}, {name}, {curves[0]['steps'][-1]:,.0f} steps"
    yield name, "final success rate", [f"{curve['success'][-1]:.2f}" for curve in curves]
    yield name, f"minutes on {experiment.ranks} ranks", [f"{curve['seconds'][-1] / 60:.0f}" for curve in curves]


def push(seeds: range) -> Iterator[Line]:
    yield from goal_task("fast SAC", fast_on("FetchPush-v4"), seeds)


def pick_and_place(seeds: range) -> Iterator[Line]:
    yield from goal_task("fast SAC", fast_on("FetchPickAndPlace-v4"), seeds)


def slide(seeds: range) -> Iterator[Line]:
    yield from goal_task("fast SAC", fast_on("FetchSlide-v4", "total_steps=2_000_000"), seeds[:1])


def tuned_push(seeds: range) -> Iterator[Line]:
    """DDPG has a second seed, since its schedule was chosen on the first."""
    for agent, count in (("sac", 1), ("ddpg", 2)):
        yield from goal_task(f"tuned {agent.upper()}", Experiment(agent, "FetchPush-v4", EVERY_50K), seeds[:count])


def breakout(seeds: range) -> Iterator[Line]:
    experiment = Experiment("ppo", "Breakout-MinAtar", ["eval.every=1_048_576"])
    curves = [experiment.curve(seed) for seed in seeds]
    name = f"Breakout-MinAtar, PPO, {curves[0]['steps'][-1]:,.0f} steps"
    for kind in ("greedy", "training"):
        yield name, f"final {kind} return", [f"{curve[kind][-1]:.0f}" for curve in curves]


def droq(seeds: range) -> Iterator[Line]:
    """Both agents warm up for 5,000 steps, which are not counted."""
    for agent, steps, every in (("droq", 6000, 100), ("sac", 10_000, 100)):
        scored = [f"total_steps={steps}", f"eval.every={every}", f"log.every={every}", "eval.episodes=20"]
        curves = [Experiment(agent, "Pendulum-v1", ["preset=paper", *scored]).curve(seed) for seed in seeds]
        needed = [steps_to(-200, curve["steps"], curve["greedy"]) - 5000 for curve in curves]
        yield f"Pendulum-v1, {agent}", "steps to -200", [f"{count:,.0f}".replace("inf", "never") for count in needed]


if __name__ == "__main__":
    run_checks(__doc__, "recipes", [push, pick_and_place, slide, tuned_push, breakout, droq])
