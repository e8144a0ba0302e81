"""Environments that step outside compiled code, with the record of their running episodes."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from oarlock.core.types import Episode, Observation, State, Step, Tree
from oarlock.envs.carryover import Statistics, statistics_in
from oarlock.envs.episodes import Plan
from oarlock.envs.infos import success_of
from oarlock.envs.vector.simulators import Buffers, Simulators

LONGEST_REPLAYED_EPISODE = 100_000


class SteppedGroup:
    """Some of a rank's environments that step together, with the returns and actions of their running episodes.

    Each episode is seeded by its slot and number, so its actions alone bring it back after a restart.
    """

    def __init__(self, plan: Plan, simulators: Simulators, buffers: Buffers, start: int) -> None:
        """The buffers are those of the rank's slots from position `start` on."""
        n, self._agents_per_env, agents = len(buffers.slot), plan.task.agents_per_env, buffers.agents
        self.simulators, self.buffers, self._plan = simulators, buffers, plan
        self.positions = slice(start, start + n)
        self.columns = slice(start * self._agents_per_env, (start + n) * self._agents_per_env)
        self.obs, self.first, self.acting = buffers.obs, agents.get("first", np.ones(n, bool)), agents.get("acting")
        by_column = buffers._asdict() | agents
        outcome = by_column["reward"], by_column["terminated"], by_column["truncated"]
        self.outcome = Step(buffers.next_obs, *outcome, buffers.info)
        self._steps, self._began_at, self._returns = 0, np.zeros(n, int), np.zeros(n)
        self._recent_actions: deque[np.ndarray] = deque(maxlen=LONGEST_REPLAYED_EPISODE)
        self._finished: list[Episode] = []
        buffers.episode[:], buffers.probabilities[:] = -1, plan.first_probabilities
        self._go_on(range(n))

    def send(self, actions: np.ndarray) -> None:
        self.buffers.action[...] = actions
        self._recent_actions.append(actions)
        self.simulators.send()

    def receive(self) -> None:
        endings, buffers = self.simulators.wait(), self.buffers
        self._steps += 1
        self._returns += buffers.reward
        if not buffers.agents:
            np.logical_or(buffers.terminated, buffers.truncated, self.first)
        for position, task_index, numbers, reduced in endings:
            if numbers is not None:
                measures = float(self._returns[position]), self._steps - int(self._began_at[position])
                slot = int(buffers.slot[position])
                self._finished.append(Episode(*measures, success_of(numbers), numbers | reduced, slot, task_index))
            elif buffers.agents:  # the cut ends it for all of them
                own = self._columns_of(position)
                self.outcome.truncated[own] = ~self.outcome.terminated[own]
            self._returns[position], self._began_at[position] = 0.0, self._steps

    def finished_episodes(self) -> list[Episode]:
        for _ in range(len(self._recent_actions) - (self._steps - self._began_at.min())):
            self._recent_actions.popleft()
        finished, self._finished = self._finished, []
        return finished

    def state(self) -> list[Tree]:
        recent, carried = self._by_slot(np.array(self._recent_actions)), self.simulators.carried()
        return [
            {
                "episode": int(self.buffers.episode[position]),
                "lesson": int(self.buffers.task_index[position]),
                "length": length,
                "return": float(self._returns[position]),
                "actions": recent[-length:, position] if 0 < length <= len(recent) else np.zeros(0),
                "obs": {part: array[self._columns_of(position)] for part, array in self.obs.items()},
                "carried": carried[position],
            }
            for position, length in enumerate((self._steps - self._began_at).tolist())
        ]

    def restore(self, slots: list[Tree]) -> int:
        """Bring back each slot's saved episode by taking its actions again, and return how many could not be.

        Of those, the ones that had begun give way to their slot's next episode.
        """
        self.buffers.episode[:] = [slot["episode"] for slot in slots]
        self.buffers.task_index[:] = [slot.get("lesson", 0) for slot in slots]
        carried = [slot.get("carried", {"start": {}, "now": {}}) for slot in slots]
        self.simulators.begin(range(len(slots)), [own["start"] for own in carried])
        unlike = sum(not slot["length"] and not self._sees(at, slot["obs"]) for at, slot in enumerate(slots))
        running = {at: slot for at, slot in enumerate(slots) if slot["length"] and self._replay(at, slot)}
        lost = [position for position, slot in enumerate(slots) if slot["length"] and position not in running]
        self._go_on(lost, [carried[position]["now"] for position in lost])

        self._steps = max((slot["length"] for slot in running.values()), default=0)
        self._returns[:], self._began_at[:] = 0.0, self._steps
        recent = np.zeros((self._steps, *self.buffers.action.shape), self.buffers.action.dtype)
        for position, slot in running.items():
            self._began_at[position] -= slot["length"]
            self._returns[position] = slot["return"]
            self._by_slot(recent)[-slot["length"] :, position] = slot["actions"]
        if not self.buffers.agents:
            self.first[:] = self._began_at == self._steps
        self._recent_actions.clear()
        self._recent_actions.extend(recent)
        return len(lost) + unlike

    def _go_on(self, positions: Sequence[int], carried: Sequence[Tree] = ()) -> None:
        for position in positions:
            self.buffers.advance(self._plan, position)
        self.simulators.begin(positions, carried)

    def _columns_of(self, position: int) -> slice:
        return slice(position * self._agents_per_env, (position + 1) * self._agents_per_env)

    def _by_slot(self, actions: np.ndarray) -> np.ndarray:
        """From [time, column, size] to [time, slot, the actions of its agents]."""
        return actions.reshape(len(actions), len(self._returns), self.buffers.action.size // len(self._returns))

    def _replay(self, position: int, slot: Tree) -> bool:
        """Take a running episode's actions again. Whether that led to the same return and observation."""
        return (
            len(slot["actions"]) == slot["length"]
            and self.simulators.replay(position, slot["actions"]) == slot["return"]
            and self._sees(position, slot["obs"])
        )

    def _sees(self, position: int, obs: Observation) -> bool:
        own = self._columns_of(position)
        return all(np.array_equal(array[own].ravel(), obs[part].ravel()) for part, array in self.obs.items())


class SteppedEnvironments:
    """A rank's environments for the sync, process and envpool back ends, as one or two groups that step in turn."""

    def __init__(self, groups: Sequence[SteppedGroup]) -> None:
        self.groups = groups
        self.restarted = 0

    def finished_episodes(self) -> list[Episode]:
        return [episode for group in self.groups for episode in group.finished_episodes()]

    def use_probabilities(self, probabilities: np.ndarray) -> None:
        """Set the probability of each of the curriculum's tasks, for the episodes that begin from now on."""
        for group in self.groups:
            group.buffers.probabilities[:] = probabilities

    def normalizers(self) -> list[Statistics]:
        """For each slot, the statistics of Gymnasium's normalizers among its wrappers."""
        return [statistics_in(own["now"]) for group in self.groups for own in group.simulators.carried()]

    def start_normalizers_from(self, statistics: Statistics, slots: int) -> None:
        """Begin the first episodes again, with these statistics shared out over the normalizers of all `slots`."""
        share = {name: own | {"count": own["count"] / slots} for name, own in statistics.items()}
        for group in self.groups:
            positions = range(len(group.buffers.slot))
            group.simulators.begin(positions, [share] * len(positions))

    @contextmanager
    def released(self) -> Iterator[None]:
        """Close the instances for a block in which others need the simulator, and then bring their episodes back."""
        state = self.state()
        for group in self.groups:
            group.simulators.release()
        yield
        self.restore(state)

    def state(self) -> State:
        return State({}, [slot for group in self.groups for slot in group.state()])

    def restore(self, state: State) -> None:
        self.restarted = sum(group.restore(state.slots[group.positions]) for group in self.groups)

    def close(self) -> None:
        for group in self.groups:
            group.simulators.close()
