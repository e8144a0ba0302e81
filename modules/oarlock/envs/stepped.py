"""Environments that step outside compiled code, with the record of their running episodes."""

import math
from collections import deque
from collections.abc import Sequence

import numpy as np

from oarlock.core.types import Episode, State, Step, Tree
from oarlock.envs.simulators import Buffers, Simulators

LONGEST_REPLAYED_EPISODE = 100_000


class SteppedGroup:
    """Each episode is seeded by its slot and number, so its actions alone bring it back after a restart."""

    def __init__(self, simulators: Simulators, buffers: Buffers, columns: slice) -> None:
        n = len(buffers.slot)
        self.simulators, self.columns, self.obs, self.first = simulators, columns, buffers.obs, np.ones(n, bool)
        self._buffers = buffers
        self.outcome = Step(buffers.next_obs, buffers.reward, buffers.terminated, buffers.truncated, buffers.info)
        self._steps, self._began_at, self._returns = 0, np.zeros(n, int), np.zeros(n)
        self._recent_actions: deque[np.ndarray] = deque(maxlen=LONGEST_REPLAYED_EPISODE)
        self._finished: list[Episode] = []
        simulators.begin(range(n))

    def send(self, actions: np.ndarray) -> None:
        self._buffers.action[...] = actions
        self._recent_actions.append(actions)
        self.simulators.send()

    def receive(self) -> None:
        self.simulators.wait()
        step = self.outcome
        self._steps += 1
        self._returns += step.reward
        for column in np.logical_or(step.terminated, step.truncated, self.first).nonzero()[0].tolist():
            length, success = self._steps - int(self._began_at[column]), float(self._buffers.success[column])
            self._finished.append(
                Episode(float(self._returns[column]), length, None if math.isnan(success) else success)
            )
            self._returns[column], self._began_at[column] = 0.0, self._steps

    def finished_episodes(self) -> list[Episode]:
        for _ in range(len(self._recent_actions) - (self._steps - self._began_at.min())):
            self._recent_actions.popleft()
        finished, self._finished = self._finished, []
        return finished

    def state(self) -> list[Tree]:
        recent = np.array(self._recent_actions)
        return [
            {
                "episode": int(self._buffers.episode[column]),
                "length": length,
                "return": float(self._returns[column]),
                "actions": recent[-length:, column] if 0 < length <= len(recent) else np.zeros(0),
                "obs": {part: array[column] for part, array in self.obs.items()},
            }
            for column, length in enumerate((self._steps - self._began_at).tolist())
        ]

    def restore(self, slots: list[Tree]) -> int:
        """The number of episodes that could not be brought back, and gave way to the next."""
        self._buffers.episode[:] = [slot["episode"] for slot in slots]
        self.simulators.begin(range(len(slots)))
        running = {column: slot for column, slot in enumerate(slots) if slot["length"] and self._replay(column, slot)}
        lost = [column for column, slot in enumerate(slots) if slot["length"] and column not in running]
        self._buffers.episode[lost] += 1
        self.simulators.begin(lost)

        self._steps = max((slot["length"] for slot in running.values()), default=0)
        self.first[:], self._returns[:], self._began_at[:] = True, 0.0, self._steps
        recent = np.zeros((self._steps, *self._buffers.action.shape), self._buffers.action.dtype)
        for column, slot in running.items():
            self._began_at[column] -= slot["length"]
            self.first[column], self._returns[column] = False, slot["return"]
            recent[-slot["length"] :, column] = slot["actions"]
        self._recent_actions.clear()
        self._recent_actions.extend(recent)
        return len(lost)

    def _replay(self, column: int, slot: Tree) -> bool:
        """Take a running episode's actions again. Whether that led to the same return and observation."""
        return (
            len(slot["actions"]) == slot["length"]
            and self.simulators.replay(column, slot["actions"]) == slot["return"]
            and all(np.array_equal(array[column], slot["obs"][part]) for part, array in self.obs.items())
        )


class SteppedEnvironments:
    def __init__(self, groups: Sequence[SteppedGroup]) -> None:
        self.groups = groups
        self.restarted = 0

    def finished_episodes(self) -> list[Episode]:
        return [episode for group in self.groups for episode in group.finished_episodes()]

    def state(self) -> State:
        return State({}, [slot for group in self.groups for slot in group.state()])

    def restore(self, state: State) -> None:
        self.restarted = sum(group.restore(state.slots[group.columns]) for group in self.groups)

    def close(self) -> None:
        for group in self.groups:
            group.simulators.close()
