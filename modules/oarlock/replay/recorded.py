"""A replay buffer that holds a dataset's episodes, and never changes."""

from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np

from oarlock.core.slots import Slots
from oarlock.core.types import Observation, Rollout, State, Tree
from oarlock.replay.buffer import ReplayBuffer

_BYTES_AT_ONCE = 2**24

Episode = tuple[Tree, Observation]  # its steps [time, ...] as a buffer stores them, and its final observation [1, ...]


class Stretches:
    """A dataset's steps, in the order of its episodes, cut into an equally long stretch for each of the job's slots.

    The last stretches go on with the dataset's first steps, if the slots do not divide it. A slot draws the steps of
    its stretch alike, and also holds the rest of their episodes, for returns, goals and memories.
    """

    def __init__(self, lengths: Sequence[int], slots: int) -> None:
        self.lengths = np.array(lengths)
        total, edges = sum(lengths), np.cumsum([0, *lengths, *lengths])
        self.steps = -(-total // slots)  # in each stretch
        begin = np.arange(slots) * self.steps % total
        self.first_episode = np.searchsorted(edges, begin, side="right") - 1
        self.offset = begin - edges[self.first_episode]  # of the stretch within what its slot holds
        end = edges[np.searchsorted(edges, begin + self.steps)]
        self.capacity = int((end - edges[self.first_episode]).max())  # the steps that each slot holds


class RecordedBuffer(ReplayBuffer):
    """This rank's slots' stretches of a dataset. `read_episode` gives the episode with a number."""

    def __init__(
        self, example: Tree, stretches: Stretches, slots: Slots, read_episode: Callable[[int], Episode]
    ) -> None:
        super().__init__(example, len(slots), stretches.capacity)
        self._offset, self._steps = stretches.offset[slots.ids], stretches.steps
        filled = [
            self._slot(first, len(stretches.lengths), read_episode) for first in stretches.first_episode[slots.ids]
        ]
        self.restore(State({"oldest": 0, "newest": self.capacity - 1}, filled))
        self._step_bytes = sum(x.nbytes for x in jax.tree.leaves(example))

    def drawable(self, column: np.ndarray) -> tuple[np.ndarray | int, int]:
        return self._offset[column], self._steps

    @property
    def drawable_steps(self) -> np.ndarray:
        """All steps of the stretches, as [column, step]."""
        return self._offset[:, None] + np.arange(self._steps)

    def rollouts(self) -> Iterator[Rollout]:
        """The stretches as rollouts, for statistics. All ranks get as many, of the same lengths."""
        pieces = min(self._steps, 1 + self._steps * self._step_bytes // _BYTES_AT_ONCE)
        for step in np.array_split(self.drawable_steps.T, pieces):
            column = np.broadcast_to(np.arange(self.columns), step.shape)
            names = "obs", "action", "next_obs", "reward", "terminated", "info"
            fields = {name: self.read(name, column, step) for name in names}
            first, last = self.episode_of(column, step)
            truncated = (step == last) & ~fields["terminated"]
            valid = np.ones(step.shape, bool)
            yield Rollout(**fields, first=step == first, truncated=truncated, valid=valid, extras={}, carry=())

    def _slot(self, number: int, episodes: int, read_episode: Callable[[int], Episode]) -> Tree:
        """A slot's state, filled with the episodes from this `number` on. The last one is cut where room ends."""
        steps, last_obs, filled = [], [], 0
        starts: list[int] = []
        while filled < self.capacity:
            own, final = read_episode((number + len(starts)) % episodes)
            if len(own["reward"]) > (room := self.capacity - filled):
                final = {part: x[room : room + 1] for part, x in own["obs"].items()}
            steps.append(jax.tree.map(lambda x, room=room: x[:room], own))
            last_obs.append(final)
            starts.append(filled)
            filled += len(own["reward"])
        return {"steps": _joined(steps), "starts": np.array(starts), "last_obs": _joined(last_obs)}


def _joined(trees: list[Tree]) -> Tree:
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *trees)
