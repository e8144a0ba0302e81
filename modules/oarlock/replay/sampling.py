"""Minibatches of n-step transitions."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from oarlock.core import seeds
from oarlock.core.slots import Rows
from oarlock.core.types import Array, Observation
from oarlock.replay.buffer import ReplayBuffer
from oarlock.replay.hindsight import Relabeller

_LOWEST_WEIGHT = 0.1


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
    recency_horizon: float | None = None  # in steps of one slot; None draws all steps alike

    def __call__(self, rows: Rows) -> Transitions:
        """Draw a transition for each of the `rows`.

        Each row is a random step of its slot, with up to n - 1 more steps of the same episode.
        """
        buffer, column = self.buffer, rows.column
        draws = np.arange(self.relabeller.settings.candidates if self.relabeller else 1)
        position = seeds.uniform(self.seed, "replay", rows.number[..., None], draws)
        if self.recency_horizon:
            step = buffer.newest - recent_ages(position, len(buffer), self.recency_horizon)
        else:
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


def recent_ages(uniform: np.ndarray, stored: int, horizon: float) -> np.ndarray:
    """Turn uniform numbers into ages below `stored`, where an age has the weight max(0.1, 1 - age / horizon).

    This inverts the area under the weights, which is a trapezium up to the age at which they level off.
    """
    knee = min(stored, (1 - _LOWEST_WEIGHT) * horizon)
    area_to_knee = knee - knee**2 / (2 * horizon)
    area = uniform * (area_to_knee + _LOWEST_WEIGHT * (stored - knee))
    on_slope = horizon * (1 - np.sqrt(1 - 2 * np.minimum(area, area_to_knee) / horizon))
    past_knee = np.maximum(area - area_to_knee, 0) / _LOWEST_WEIGHT
    return np.minimum(on_slope + past_knee, stored - 1).astype(int)
