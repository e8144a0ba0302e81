"""Follows the scores of a curriculum's tasks, and sets their probabilities for the whole job."""

import logging
from collections import deque
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from oarlock.core.protocols import Communicator
from oarlock.core.types import Episode, State
from oarlock.envs.episodes import Plan
from oarlock.envs.vector.stepped import SteppedEnvironments
from oarlock.maths import learning_progress

log = logging.getLogger(__name__)

_HIGHEST_BASE = 0.75


class Curriculum:
    """Follows the scores of a curriculum's tasks, and sets the probabilities with which they are sampled.

    Every rank applies all ranks' scores in the order of their slots, so all hold the same state.
    """

    def __init__(self, plan: Plan, envs: SteppedEnvironments, comm: Communicator) -> None:
        assert plan.curriculum
        self._settings, self._names = plan.curriculum.settings, [task.name for task in plan.curriculum.all]
        self._envs, self._comm, self._weights = envs, comm, plan.first_probabilities
        self._tasks, self._env_ids = plan.curriculum, plan.env_ids
        self._reporting: set[str] = set()  # the environments that have reported success
        n = len(self._names)
        self._recent = [deque[float](maxlen=self._settings.window) for _ in range(n)]
        self.episodes, self.unused = np.zeros(n, int), np.zeros(n, int)  # all scores; those since the last refresh
        self.base, self.fast, self.slow = np.full(n, np.nan), np.zeros(n), np.zeros(n)
        self.probabilities, self._warned = self._weights, False

    def add(self, episodes: Sequence[Episode], timesteps: int) -> None:
        """A collective, which takes in the episodes of an iteration, after which the job is at `timesteps`."""
        own = [(episode.slot, episode.task_index, episode.reward, episode.success) for episode in episodes]
        told = [outcome for theirs in self._comm.gather(own) for outcome in theirs]
        self._reporting |= {self._env_ids[task_index] for _, task_index, _, success in told if success is not None}
        for _, task_index, reward, success in sorted(told, key=lambda outcome: outcome[0]):
            self._recent[task_index].append(self._score(task_index, reward, success))
            self.episodes[task_index] += 1
            self.unused[task_index] += 1
        if self._settings.sampling == "progress" and self.unused.max() >= self._settings.refresh:
            self._refresh()
        if self._settings.rule:
            scores = [fmean(recent) if recent else np.nan for recent in self._recent]
            answer = self._tasks.ask_rule(timesteps, scores).tolist()
            self.probabilities = np.array(self._comm.gather(answer)[0])  # the same on all ranks, whatever it does
            self._envs.use_probabilities(self.probabilities)

    def columns(self) -> dict[str, float]:
        """The curriculum/* columns of a log row."""
        row: dict[str, float] = {}
        for name, probability, count, recent in zip(
            self._names, self.probabilities, self.episodes, self._recent, strict=True
        ):
            figures = {"probability": float(probability), "episodes": int(count)} | (
                {"score": fmean(recent)} if recent else {}
            )
            row |= {f"curriculum/{name}/{key}": value for key, value in figures.items()}
        return row

    def state(self) -> State:
        arrays = {"episodes": self.episodes, "unused": self.unused, "chances": self.probabilities}
        arrays |= {"base": self.base, "fast": self.fast, "slow": self.slow}
        recent = [np.array(scores) for scores in self._recent]
        return State(arrays | {"recent": recent, "reporting": sorted(self._reporting)}, [])

    def restore(self, state: State) -> None:
        self.episodes, self.unused = np.array(state.shared["episodes"]), np.array(state.shared["unused"])
        self.base, self.fast, self.slow = (np.array(state.shared[name]) for name in ("base", "fast", "slow"))
        self._recent = [deque(recent.tolist(), self._settings.window) for recent in state.shared["recent"]]
        self._reporting = set(state.shared.get("reporting", ()))
        adapts = self._settings.sampling == "progress" or self._settings.rule
        self.probabilities = np.array(state.shared["chances"]) if adapts else self._weights
        self._envs.use_probabilities(self.probabilities)

    def _score(self, task_index: int, reward: float, success: float | None) -> float:
        if self._settings.score_range:
            low, high = self._settings.score_range
            return (reward - low) / (high - low)
        return (success or 0.0) if self._env_ids[task_index] in self._reporting else reward

    def _refresh(self) -> None:
        settings, new = self._settings, self.unused.nonzero()[0]
        beyond = any(abs(score - 0.5) > 0.501 for task_index in new for score in self._recent[task_index])
        if beyond and not (settings.score_range or self._warned):
            self._warned = True
            log.warning("Learning progress sees only scores from 0 to 1. These returns need curriculum.score_range.")
        score = np.array([np.clip(self._recent[task_index], 0, 1).mean() for task_index in new])
        first = np.isnan(self.base[new])
        self.base[new[first]] = np.minimum(score[first], _HIGHEST_BASE)
        gain = np.maximum(0, score - self.base[new]) / (1 - self.base[new])
        fast, slow = (np.where(first, gain, average[new]) for average in (self.fast, self.slow))
        self.fast[new], self.slow[new] = learning_progress.follow(fast, slow, gain, settings.rate)
        self.unused[:] = 0
        progress = learning_progress.progress(self.fast, self.slow, settings.smoothing)
        self.probabilities = learning_progress.probabilities(progress, self._weights, settings.uniform_share)
        self._envs.use_probabilities(self.probabilities)
