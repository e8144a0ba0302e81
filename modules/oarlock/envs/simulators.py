"""Simulators that read their actions from arrays and write what happened into arrays."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from oarlock.core import seeds
from oarlock.core.protocols import Pulse
from oarlock.core.types import Observation
from oarlock.envs.task import Task, success_of

_PULSE_SECONDS = 0.05


class Buffers(NamedTuple):
    """All arrays are [column, ...]."""

    slot: np.ndarray
    episode: np.ndarray  # the number of the slot's running episode
    obs: Observation
    action: np.ndarray  # as the policy gave it
    next_obs: Observation
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    success: np.ndarray  # of the last episode to end; NaN if it did not say
    info: dict[str, np.ndarray]

    @classmethod
    def zeros(cls, task: Task, slots: np.ndarray, info_fields: Mapping[str, Sequence[int]]) -> "Buffers":
        n = len(slots)
        return cls(
            slot=np.array(slots, np.int64),
            episode=np.zeros(n, np.int64),
            obs=task.observations.zeros(n),
            action=task.actions.zeros(n),
            next_obs=task.observations.zeros(n),
            reward=np.zeros(n),
            terminated=np.zeros(n, bool),
            truncated=np.zeros(n, bool),
            success=np.zeros(n),
            info={name: np.zeros((n, *shape), np.float32) for name, shape in info_fields.items()},
        )

    def arrays(self) -> Iterator[np.ndarray]:
        for field in self:
            yield from field.values() if isinstance(field, dict) else [field]

    def map(self, change: Callable[[np.ndarray], np.ndarray]) -> "Buffers":
        return Buffers._make(
            {name: change(x) for name, x in field.items()} if isinstance(field, dict) else change(field)
            for field in self
        )

    def view(self, columns: slice) -> "Buffers":
        return self.map(lambda array: array[columns])

    def episode_seed(self, seed: int, column: int) -> int:
        """Of 31 bits, because some simulators take no more."""
        return seeds.derive(seed, "episode", self.slot[column], self.episode[column]) % 2**31


class Simulators(Protocol):
    """One for each column of some buffers."""

    def begin(self, columns: Sequence[int]) -> None:
        """Start the episodes whose numbers are in the buffers."""

    def send(self) -> None:
        """Start a step. Where that ends an episode, the next one begins."""

    def wait(self) -> None:
        """Return once the buffers hold the step's outcome."""

    def replay(self, column: int, actions: np.ndarray) -> float | None:
        """Take actions in an episode that has just begun. Their return, or None if it cannot be done."""

    def close(self) -> None: ...


class InProcess:
    """Gymnasium environments, stepped one after another."""

    def __init__(self, task: Task, buffers: Buffers, seed: int, pulse: Pulse) -> None:
        self._task, self._buffers, self._seed, self._pulse = task, buffers, seed, pulse
        self._write_obs = task.observations.writer(buffers.obs)
        self._write_next_obs = task.observations.writer(buffers.next_obs)
        self._parts = [(buffers.obs[part], array) for part, array in buffers.next_obs.items()]
        self._next_pulse = 0.0
        self._envs = []
        for _ in buffers.slot:
            self._envs.append(task.make())
            pulse()
        self._steps = [(column, env.step) for column, env in enumerate(self._envs)]

    def begin(self, columns: Sequence[int]) -> None:
        for column in columns:
            self._write_obs(column, self._envs[column].reset(seed=self._buffers.episode_seed(self._seed, column))[0])
            self._pulse()

    def send(self) -> None:
        # A simple environment steps in a few microseconds, so every call in this loop shows in the speed.
        buffers, write, clock, ended = self._buffers, self._write_next_obs, time.monotonic, []
        rewards, infos, actions = buffers.reward, buffers.info, self._task.actions.to_env(buffers.action)
        buffers.terminated.fill(False)
        buffers.truncated.fill(False)
        for column, step in self._steps:
            observation, rewards[column], terminated, truncated, info = step(actions[column])
            write(column, observation)
            if terminated or truncated:
                ended.append(column)
                buffers.terminated[column], buffers.truncated[column] = terminated, truncated
                buffers.success[column] = success_of(info)  # None becomes NaN
                buffers.episode[column] += 1
            for name in infos:
                infos[name][column] = info.get(name, 0)
            if clock() > self._next_pulse:
                self._next_pulse = clock() + _PULSE_SECONDS
                self._pulse()
        for obs, next_obs in self._parts:
            obs[...] = next_obs
        self.begin(ended)

    def wait(self) -> None:
        pass

    def replay(self, column: int, actions: np.ndarray) -> float | None:
        total = np.zeros(())
        for action in self._task.actions.to_env(actions):
            observation, self._buffers.reward[column], terminated, truncated, _ = self._envs[column].step(action)
            if terminated or truncated:
                return None
            total += self._buffers.reward[column]
            self._pulse()
        self._write_obs(column, observation)
        return float(total)

    def close(self) -> None:
        for env in self._envs:
            env.close()
