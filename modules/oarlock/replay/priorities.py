"""Prioritized experience replay (Schaul et al. 2016), with the equation numbers of arXiv:1511.05952."""

import numpy as np

from oarlock.core.types import State
from oarlock.replay.buffer import ReplayBuffer
from oarlock.replay.sum_tree import SumTree

BYTES_PER_STEP = 16
_EPSILON = 1e-4  # so that a step without an error is still drawn now and then


class Priorities:
    """The priorities of a buffer's steps: their last absolute TD errors, to the power of `exponent`.

    Each slot gives the same number of rows to a minibatch, and draws them among its own steps. So the draws do not
    depend on which rank holds a slot, and the importance weights make up for the slots' unequal totals.
    """

    def __init__(self, buffer: ReplayBuffer, exponent: float) -> None:
        self._buffer, self._exponent = buffer, exponent
        self._tree = SumTree(buffer.columns, buffer.capacity)
        self._highest = np.ones(buffer.columns)  # that any step of a slot has had

    def add(self, steps: np.ndarray) -> None:
        """Give new steps [column, n] their slots' highest priority, so that they are drawn soon. `column` may be 1."""
        column, step = (x.ravel() for x in np.broadcast_arrays(np.arange(self._buffer.columns)[:, None], steps))
        self._tree.set(column, step % self._buffer.capacity, self._highest[column])

    def draw(self, column: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        """Turn uniform numbers into steps of the slots at `column`, with probabilities that follow eq. 1."""
        oldest = self._buffer.oldest
        return oldest + (self._tree.find(column, uniform) - oldest) % self._buffer.capacity

    def of(self, column: np.ndarray, step: np.ndarray) -> np.ndarray:
        """The priorities of some steps."""
        return self._tree.leaves[column, step % self._buffer.capacity]

    def weights(self, column: np.ndarray, priority: np.ndarray, correction: float) -> np.ndarray:
        """The importance weights of rows that were drawn with a `priority`, up to a factor that all slots share.

        The second factor is the paper's. The first gives each slot the part in an update that it would have if all the
        job's steps were drawn from one pool.
        """
        return self._tree.totals[column] * priority**-correction

    def update(self, column: np.ndarray, step: np.ndarray, td_error: np.ndarray) -> None:
        """Set the priorities of some steps from their new errors. All arrays are [n], in the order of the updates."""
        priority = (np.abs(td_error, dtype=float) + _EPSILON) ** self._exponent
        self._tree.set(column, step % self._buffer.capacity, priority)
        np.maximum.at(self._highest, column, priority)

    def state(self) -> State:
        """Each slot's priorities, as a view."""
        filled = self._tree.leaves[:, : self._buffer.newest + 1]
        return State(
            {}, [{"steps": own, "highest": float(top)} for own, top in zip(filled, self._highest, strict=True)]
        )

    def restore(self, state: State) -> None:
        for column, slot in enumerate(state.slots):
            self._tree.leaves[column, : len(slot["steps"])], self._highest[column] = slot["steps"], slot["highest"]
        self._tree.rebuild()
