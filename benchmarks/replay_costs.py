"""Checks for off_policy.py, with full replay buffers: the time that priorities take, and the memory that frames do."""

import resource
import time
from collections.abc import Iterator

import jax
import numpy as np

from lone_agent import lone_agent
from oarlock.core.progress import Progress
from oarlock.core.stopwatch import Stopwatch
from oarlock.envs.episodes import Plan
from oarlock.ranks.placement import free_memory, limiting_threads
from oarlock.rollout.backends import open_collector
from runs import Line, spread


class FullAgent:
    """An agent of one rank whose replay buffer is filled with one real rollout, over and over."""

    def __init__(self, *settings: str, rollout_steps: int) -> None:
        self.agent, context = lone_agent(settings, free_memory())
        plan = Plan(context.task, context.seed)
        self.collector = open_collector(plan, context.slots, self.agent.policy, {}, Stopwatch(), 1, lambda: None)
        rollout = self.collector.collect(self.agent.policy_params(Progress(1, 1)), rollout_steps)
        self.replay = self.agent._experience.replay
        while len(self.replay) < self.replay.capacity:
            self.replay.add(rollout)
        self.progress = Progress(10**9, 10**9, timesteps=self.agent.settings.buffer_size)

    def seconds_for(self, iterations: int) -> float:
        began = time.perf_counter()
        for _ in range(iterations):
            rollout = self.collector.collect(self.agent.policy_params(self.progress), self.agent.steps_per_turn)
            self.agent.learn(rollout, self.progress)
            self.progress = self.progress.after(rollout.valid.size)
        jax.block_until_ready(self.agent.weights())
        return time.perf_counter() - began


def priorities(_: range) -> Iterator[Line]:
    """Default SAC with and without them, in turns, on one thread."""
    with limiting_threads(1):
        for size in (100_000, 10_000_000):
            common = "agent=sac", "env=HalfCheetah-v5", "tuned=none", f"agent.buffer_size={size}"
            sides = [FullAgent(*common, f"agent.priority_exponent={x}", rollout_steps=1000) for x in (0, 0.6)]
            turns = np.array([[side.seconds_for(20) for side in sides] for _ in range(21)])[1:]
            ratios = (turns[:, 0] / turns[:, 1]).tolist()
            yield (
                f"HalfCheetah-v5, SAC, {size:,} stored steps",
                "speed with priorities over without",
                [spread(ratios, 3)],
            )


def frames(_: range) -> Iterator[Line]:
    """The peak is that of the whole process, so run this check alone."""
    full = FullAgent("agent=rainbow", "env=ALE/Breakout-v5", rollout_steps=500)
    full.seconds_for(4)
    name, peak = "ALE/Breakout-v5, Rainbow, 1,000,000 stored steps", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    yield name, "GB in the replay buffer", [f"{full.replay.nbytes / 1e9:.2f}"]
    yield name, "GB in the process, at its peak", [f"{peak * 1024 / 1e9:.2f}"]
