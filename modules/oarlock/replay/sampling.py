"""Minibatches of n-step transitions."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from oarlock.core import seeds
from oarlock.core.slots import Rows
from oarlock.core.types import Array, Observation
from oarlock.replay.buffer import ReplayBuffer
from oarlock.replay.hindsight import Relabeller


class Transitions(NamedTuple):
    """Steps from the replay buffer, with raw observations. A row's target is reward + discount * V(next_obs)."""

    obs: Observation
    action: Array
    reward: Array
    discount: Array  # 0 after a termination
    next_obs: Observation


@dataclass(frozen=True)
class Sampler:
    """Draws minibatches of n-step transitions from a replay buffer, with hindsight relabelling if that is on."""

    buffer: ReplayBuffer
    seed: int
    gamma: float
    n_step: int
    ignore_terminations: bool
    relabeller: Relabeller | None

    def __call__(self, rows: Rows) -> Transitions:
        """Draw a transition for each of the `rows`.

        Each row is a uniform step of its slot, with up to n - 1 more steps of the same episode.
        """
        buffer, column = self.buffer, rows.column
        draws = np.arange(self.relabeller.settings.candidates if self.relabeller else 1)
        position = seeds.uniform(self.seed, "replay", rows.number[..., None], draws)
        step = buffer.oldest + (position * len(buffer)).astype(int)
        step = self.relabeller.instructive(column, step) if self.relabeller else step[..., 0]
        first, last = buffer.episode_of(column, step) if self.n_step > 1 or self.relabeller else (step, step)
        ahead = step[..., None] + np.arange(self.n_step)
        window = np.minimum(ahead, last[..., None])
        reward, terminated = (buffer.read(field, column[..., None], window) for field in ("reward", "terminated"))
        obs = buffer.read("obs", column, step)
        if self.relabeller:
            chosen, goal = self.relabeller.choose(rows, step, first, last)
            outcome = self.relabeller.outcome(column[chosen], window[chosen], goal, terminated[chosen])
            obs["desired_goal"][chosen], reward[chosen], terminated[chosen] = goal, *outcome
        if self.ignore_terminations:
            terminated[:] = False

        counts = (ahead == window) & (terminated.cumsum(axis=-1) - terminated == 0)
        steps = counts.sum(axis=-1)
        next_obs = buffer.read("next_obs", column, step + steps - 1)
        if self.relabeller:
            next_obs["desired_goal"][chosen] = goal
        total = (reward * counts * self.gamma ** np.arange(self.n_step)).sum(axis=-1)
        discount = np.where((terminated & counts).any(axis=-1), 0.0, self.gamma**steps)
        action = buffer.read("action", column, step)
        return Transitions(obs, action, total.astype(np.float32), discount.astype(np.float32), next_obs)
