"""A rank's environments, stepped one after another in its own process."""

from collections import deque
from collections.abc import Mapping

import numpy as np

from oarlock.core import seeds
from oarlock.core.protocols import Pulse
from oarlock.core.slots import Slots
from oarlock.core.types import Episode, State, Step
from oarlock.envs.task import Task, success_of

LONGEST_REPLAYED_EPISODE = 100_000


class SyncEnvironments:
    """Each episode is seeded by its slot and number, so its actions alone bring it back after a restart."""

    def __init__(
        self, task: Task, slots: Slots, seed: int, info_fields: Mapping[str, tuple[int, ...]], pulse: Pulse
    ) -> None:
        n = len(slots)
        self._task, self._slots, self._seed, self._pulse = task, slots, seed, pulse
        self.obs = task.observations.zeros(n)
        self.first = np.ones(n, bool)
        info = {name: np.zeros((n, *shape), np.float32) for name, shape in info_fields.items()}
        self._step = Step(task.observations.zeros(n), np.zeros(n), np.zeros(n, bool), np.zeros(n, bool), info)
        self._write_obs = task.observations.writer(self.obs)
        self._write_next_obs = task.observations.writer(self._step.next_obs)

        self._episodes = [0] * n
        self._returns, self._lengths = np.zeros(n), np.zeros(n, int)
        self._recent_actions: deque[np.ndarray] = deque(maxlen=LONGEST_REPLAYED_EPISODE)
        self._finished: list[Episode] = []
        self.restarted: list[int] = []  # the slots whose episodes `restore` could not bring back
        self._envs = []
        for column in range(n):
            self._envs.append(task.make())
            self._begin(column)
            pulse()

    def step(self, actions: np.ndarray) -> Step:
        next_obs, rewards, terminations, truncations, infos = self._step
        write, ended = self._write_next_obs, []
        for column, (env, action) in enumerate(zip(self._envs, self._task.actions.to_env(actions), strict=True)):
            observation, rewards[column], terminated, truncated, info = env.step(action)
            write(column, observation)
            if terminated or truncated:
                ended.append((column, terminated, truncated, success_of(info)))
            for name in infos:
                infos[name][column] = info.get(name, 0)
            self._pulse()

        self._recent_actions.append(actions)
        self._returns += rewards
        self._lengths += 1
        for part, array in self.obs.items():
            array[:] = next_obs[part]
        self.first[:] = terminations[:] = truncations[:] = False
        for column, terminations[column], truncations[column], success in ended:
            self._finished.append(Episode(float(self._returns[column]), int(self._lengths[column]), success))
            self._episodes[column] += 1
            self._begin(column)
        return self._step

    def finished_episodes(self) -> list[Episode]:
        for _ in range(len(self._recent_actions) - self._lengths.max()):
            self._recent_actions.popleft()
        finished, self._finished = self._finished, []
        return finished

    def state(self) -> State:
        recent = np.array(self._recent_actions)
        slots = []
        for column, length in enumerate(self._lengths.tolist()):
            slots.append(
                {
                    "episode": self._episodes[column],
                    "length": length,
                    "return": float(self._returns[column]),
                    "actions": recent[-length:, column] if 0 < length <= len(recent) else np.zeros(0),
                    "obs": {part: array[column] for part, array in self.obs.items()},
                }
            )
        return State({}, slots)

    def restore(self, state: State) -> None:
        for column, slot in enumerate(state.slots):
            self._episodes[column] = slot["episode"]
            self._begin(column)
            if slot["length"] and not self._replay(column, slot):
                self.restarted.append(int(self._slots.ids[column]))
                self._episodes[column] += 1
                self._begin(column)
        running = {column: state.slots[column]["actions"] for column in np.flatnonzero(self._lengths).tolist()}
        self._recent_actions.clear()
        if running:
            longest = max(running.values(), key=len)
            recent = np.zeros((len(longest), len(self._envs), *longest.shape[1:]), longest.dtype)
            for column, actions in running.items():
                recent[-len(actions) :, column] = actions
            self._recent_actions.extend(recent)

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _begin(self, column: int) -> None:
        # Some simulators take only 31-bit seeds.
        seed = seeds.derive(self._seed, "episode", self._slots.ids[column], self._episodes[column]) % 2**31
        self._write_obs(column, self._envs[column].reset(seed=seed)[0])
        self.first[column], self._returns[column], self._lengths[column] = True, 0.0, 0

    def _replay(self, column: int, slot: dict) -> bool:
        """Take a running episode's actions again. Whether that led to the same return and observation."""
        if len(slot["actions"]) != slot["length"]:
            return False
        for action in self._task.actions.to_env(slot["actions"]):
            observation, reward, terminated, truncated, _ = self._envs[column].step(action)
            if terminated or truncated:
                return False
            self._returns[column] += float(reward)
            self._pulse()
        self._write_obs(column, observation)
        self.first[column], self._lengths[column] = False, slot["length"]
        same_obs = all(np.array_equal(array[column], slot["obs"][part]) for part, array in self.obs.items())
        return same_obs and self._returns[column] == slot["return"]
