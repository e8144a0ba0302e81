"""Minibatches of n-step transitions."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from oarlock.core import seeds
from oarlock.core.slots import Rows
from oarlock.core.types import Array, Observation
from oarlock.replay.buffer import ReplayBuffer
from oarlock.replay.hindsight import Relabeller
from oarlock.replay.priorities import Priorities
from oarlock.replay.segments import History, Segments

_LOWEST_WEIGHT = 0.1


class Transitions(NamedTuple):
    """Steps from the replay buffer, with raw observations. A row's target is reward + discount * V(next_obs)."""

    obs: Observation
    action: Array
    reward: Array
    discount: Array  # 0 after a termination
    next_obs: Observation


class Sample(NamedTuple):
    """A rank's rows of some minibatches. Arrays are [update, row, ...]. A segment's steps are consecutive rows."""

    transitions: Transitions
    rows: Rows
    step: np.ndarray  # where each row lies in its slot
    priority: np.ndarray | None  # that each row was drawn with
    history: History | None  # [update, segment, ...]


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
    priorities: Priorities | None = None
    segments: Segments | None = None

    def __call__(self, rows: Rows, motion_bonus: float = 0.0, one_step: bool = False) -> Sample:
        """Draw a transition for each of the `rows`, or with `segments` a run of consecutive ones.

        With a relabeller, a step that moves the achieved goal is spared the share `motion_bonus` of a negative reward.
        With `one_step`, each transition spans a single step, whatever `n_step` is.
        """
        step = self._draw(rows)
        if self.segments:
            return self._segments_around(self.segments, rows, step, motion_bonus, one_step)
        transitions, _ = self._transitions(rows, step, motion_bonus, one_step)
        priority = self.priorities.of(rows.column, step) if self.priorities else None
        return Sample(transitions, rows, step, priority, None)

    def _draw(self, rows: Rows) -> np.ndarray:
        """A random step of each row's slot."""
        column, draws = rows.column[..., None], np.arange(self.relabeller.settings.candidates if self.relabeller else 1)
        position = seeds.uniform(self.seed, "replay", rows.number[..., None], draws)
        first, count = self.buffer.drawable(column)
        if self.priorities:
            step = self.priorities.draw(column, position)
        elif self.recency_horizon:
            step = self.buffer.newest - recent_ages(position, count, self.recency_horizon)
        else:
            step = first + (position * count).astype(int)
        return self.relabeller.instructive(rows.column, step) if self.relabeller else step[..., 0]

    def _segments_around(
        self, segments: Segments, drawn: Rows, step: np.ndarray, motion_bonus: float, one_step: bool
    ) -> Sample:
        """The rows of a segment for each drawn step. Those that lie beyond the slot's steps are not valid."""
        wanted = segments.around(step, seeds.uniform(self.seed, "segment", drawn.number))
        column = np.broadcast_to(drawn.column[..., None], wanted.shape)
        first, count = self.buffer.drawable(column)
        step = wanted.clip(first, first + count - 1)
        is_held, priority = step == wanted, None
        if self.priorities:
            mean = self.priorities.of(column, step).mean(axis=-1, where=is_held)
            priority = mean.repeat(segments.length, axis=-1)

        number = drawn.number[..., None] * segments.length + np.arange(segments.length)
        rows = Rows(*(x.reshape(len(x), -1) for x in (number, column, drawn.valid[..., None] & is_held)))
        step = step.reshape(rows.number.shape)
        transitions, spans = self._transitions(rows, step, motion_bonus, one_step)
        history = segments.history(self.buffer, drawn.column, wanted[..., 0], spans.reshape(wanted.shape), self.n_step)
        return Sample(transitions, rows, step, priority, history)

    def _transitions(
        self, rows: Rows, step: np.ndarray, motion_bonus: float, one_step: bool
    ) -> tuple[Transitions, np.ndarray]:
        """Each row's step with up to n - 1 more of the same episode, and how many steps that makes."""
        buffer, column, n_step = self.buffer, rows.column, 1 if one_step else self.n_step
        first, last = buffer.episode_of(column, step) if n_step > 1 or self.relabeller else (step, step)
        ahead = step[..., None] + np.arange(n_step)
        window = np.minimum(ahead, last[..., None])
        reward, terminated = (buffer.read(field, column[..., None], window) for field in ("reward", "terminated"))
        obs = buffer.read("obs", column, step)
        if self.relabeller:
            chosen, goal = self.relabeller.choose(rows, step, first, last)
            outcome = self.relabeller.outcome(column[chosen], window[chosen], goal, terminated[chosen])
            obs["desired_goal"][chosen], reward[chosen], terminated[chosen] = goal, *outcome
            if motion_bonus:
                moves = self.relabeller.moves(column, window, obs["desired_goal"])
                reward[moves & (reward < 0)] *= 1 - motion_bonus
        if self.ignore_terminations:
            terminated[:] = False

        counts = (ahead == window) & (terminated.cumsum(axis=-1) - terminated == 0)
        steps = counts.sum(axis=-1)
        next_obs = buffer.read("next_obs", column, step + steps - 1)
        if self.relabeller:
            next_obs["desired_goal"][chosen] = goal
        total = (reward * counts * self.gamma ** np.arange(n_step)).sum(axis=-1)
        discount = np.where((terminated & counts).any(axis=-1), 0.0, self.gamma**steps)
        action = buffer.read("action", column, step)
        return Transitions(obs, action, total.astype(np.float32), discount.astype(np.float32), next_obs), steps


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
