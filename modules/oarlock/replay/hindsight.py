"""Hindsight experience replay (Andrychowicz et al. 2017): pretend that what an episode achieved was its goal."""

from dataclasses import dataclass
from typing import Annotated, Literal

import jax
import numpy as np
from pydantic import Field

from oarlock.core import seeds
from oarlock.core.errors import OarlockError
from oarlock.core.protocols import Communicator
from oarlock.core.settings import Count, NonNegative, Share, Whole
from oarlock.core.slots import Rows
from oarlock.core.types import Rollout
from oarlock.envs.goals import Goals
from oarlock.envs.task import Task
from oarlock.replay.buffer import ReplayBuffer

_LEAST_MOTION = 0.01  # as a share of the distance to the desired goal


@dataclass(frozen=True)
class Hindsight:
    """The keys under `agent.her`, which set up hindsight experience replay."""

    strategy: Literal["auto", "future", "final", "episode"]
    k: NonNegative
    candidates: Annotated[Count, Field(le=100)]
    ends_on_success: bool
    motion_bonus: Share = 0.0
    motion_bonus_steps: Whole = 200_000

    def motion_bonus_at(self, timesteps: int) -> float:
        """The bonus helps to explore, and would keep a trained policy from settling at its goal. So it ends."""
        return self.motion_bonus if timesteps < self.motion_bonus_steps else 0.0

    def goals_of(self, task: Task) -> Goals | None:
        """The task's goals, if there is anything to relabel."""
        if task.observations.has_goals and task.is_playable:
            return Goals(task, self.ends_on_success) if self.k > 0 else None
        if task.observations.has_goals and self.k > 0:
            raise OarlockError(
                "Hindsight replay needs the environment's compute_reward. Name one, or use agent.her=null."
            )
        if self.strategy != "auto":
            raise OarlockError(
                f"agent.her.strategy={self.strategy} needs observations with the keys observation, achieved_goal and "
                f"desired_goal, which {task.settings.id} lacks. Use agent.her=null, or a task such as FetchReach-v4."
            )
        return None


@dataclass(frozen=True)
class Relabeller:
    """Gives sampled steps a goal that their episode has achieved, and computes their rewards and terminations anew."""

    settings: Hindsight
    goals: Goals
    buffer: ReplayBuffer
    seed: int

    def instructive(self, column: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """For each row, the first of its steps [..., n] that starts away from where its episode ended, else the first.

        Until an agent learns to move an object, most episodes leave it alone, and relabelling them teaches nothing.
        """
        if candidates.shape[-1] == 1:
            return candidates[..., 0]
        column, step = column.repeat(candidates.shape[-1]), candidates.ravel()
        before = self.buffer.read("obs", column, step, "achieved_goal")
        end = self.buffer.read("next_obs", column, self.buffer.episode_of(column, step)[1], "achieved_goal")
        away = ~self.goals.matches(before, end, self.buffer.read("info", column, step))
        return np.take_along_axis(candidates, away.reshape(candidates.shape).argmax(-1, keepdims=True), -1)[..., 0]

    def choose(
        self, rows: Rows, step: np.ndarray, first: np.ndarray, last: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """A mask of the rows to relabel, and their goals, each of which some step of the same episode led to."""
        chosen = seeds.uniform(self.seed, "relabel", rows.number) < self.settings.k / (self.settings.k + 1)
        earliest = {"auto": step, "future": step, "final": last, "episode": first}[self.settings.strategy]
        source = earliest + (seeds.uniform(self.seed, "goal", rows.number) * (last + 1 - earliest)).astype(int)
        return chosen, self.buffer.read("next_obs", rows.column[chosen], source[chosen], "achieved_goal")

    def outcome(
        self, column: np.ndarray, window: np.ndarray, goal: np.ndarray, terminated: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rewards and terminations [row, n] of the steps in `window` [row, n], had each row pursued `goal`."""
        if not len(column):
            return np.zeros(window.shape), terminated
        column, goal = column.repeat(window.shape[1]), goal.repeat(window.shape[1], axis=0)
        step, terminated = window.ravel(), terminated.flatten()
        achieved = self.buffer.read("next_obs", column, step, "achieved_goal")
        info = self.buffer.read("info", column, step)
        if terminated.any():
            # An ending for any other reason than the old goal, such as a crash, still stands.
            old_goal = self.buffer.read("obs", column[terminated], step[terminated], "desired_goal")
            their_info = {name: values[terminated] for name, values in info.items()}
            terminated[terminated.copy()] = ~self.goals.explains_ending(achieved[terminated], old_goal, their_info)
        terminated |= self.goals.terminated(achieved, goal, info)
        return self.goals.reward(achieved, goal, info).reshape(window.shape), terminated.reshape(window.shape)

    def moves(self, column: np.ndarray, window: np.ndarray, goal: np.ndarray) -> np.ndarray:
        """Whether each step in `window` [..., n] moves the achieved goal, in any direction. `goal` sets the scale."""
        column = np.broadcast_to(column[..., None], window.shape)
        before, after = (self.buffer.read(field, column, window, "achieved_goal") for field in ("obs", "next_obs"))
        motion, distance = (np.linalg.norm(x - before, axis=-1) for x in (after, goal[..., None, :]))
        return motion > _LEAST_MOTION * distance


class RewardCheck:
    """Compares the rewards of steps with those that the environment's compute_reward gives for the same goals."""

    def __init__(self, goals: Goals) -> None:
        self._goals = goals
        self._steps, self._unlike, self._example = 0, 0, ""

    @property
    def difference(self) -> str:
        """Words for a step whose reward differs, or none. Goals in float32 now and then cross a threshold."""
        return self._example if self._unlike > 1 + self._steps / 10_000 else ""

    def add(self, rollout: Rollout) -> None:
        steps = rollout.next_obs["achieved_goal"], rollout.obs["desired_goal"], rollout.info, rollout.reward
        achieved, desired, info, earned = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]).copy(), steps)
        computed = self._goals.reward(achieved, desired, info)
        unlike = np.flatnonzero(~np.isclose(computed, earned, rtol=1e-3, atol=1e-4))
        self._steps, self._unlike = self._steps + len(earned), self._unlike + len(unlike)
        if len(unlike):
            self._example = f"earned {earned[unlike[0]]:g}, where its compute_reward gives {computed[unlike[0]]:g}"

    def pool(self, comm: Communicator) -> None:
        """A collective: count in the steps of the other ranks."""
        steps, unlike, examples = zip(*comm.gather([self._steps, self._unlike, self._example]), strict=True)
        self._steps, self._unlike, self._example = sum(steps), sum(unlike), max(examples)
