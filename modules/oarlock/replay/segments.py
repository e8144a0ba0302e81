"""Runs of consecutive steps, from which an agent with a memory learns (Kapturowski et al. 2019)."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from oarlock.core.types import Array, Observation
from oarlock.replay.buffer import ReplayBuffer

STORED_STATE = "memory"  # among a rollout's extras: the memory before each step


class History(NamedTuple):
    """All that a memory reads for some segments: their burn-in, their own steps, and those of their n-step returns.

    Arrays are [segment, time, ...]. A segment may pass from one episode into the next.
    """

    obs: Observation  # raw
    first: Array  # an episode begins here, so the memory starts afresh
    action: Array  # the one before each step, and then that of the last step
    state: Array  # [segment, width]: the memory before the first of these steps
    further: Array  # for each of the segment's own steps, the further ones that its n-step return spans


@dataclass(frozen=True)
class Segments:
    """The shape of the segments: `length` steps to learn from, after `burn_in` that bring the memory up to date."""

    length: int
    burn_in: int
    width: int  # of the memory's state
    stores_state: bool  # or else a burn-in starts from an empty memory

    def span(self, n_step: int) -> int:
        """The steps in a segment's history."""
        return self.burn_in + self.length + n_step - 1

    def around(self, step: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        """The steps [..., length] of a random one of the segments that hold `step`.

        So a segment's probability is the mean of those of its steps.
        """
        return (step - (uniform * self.length).astype(int))[..., None] + np.arange(self.length)

    def history(
        self, buffer: ReplayBuffer, column: np.ndarray, start: np.ndarray, steps: np.ndarray, n_step: int
    ) -> History:
        """Read the history of the segments that begin at `start`, and whose rows span `steps` [..., length]."""
        wanted = start[..., None] - self.burn_in + np.arange(-1, self.span(n_step))
        column, held = np.broadcast_arrays(column[..., None], wanted.clip(buffer.oldest, buffer.newest))
        action, column, step = buffer.read("action", column, held), column[..., 1:], held[..., 1:]
        state = np.zeros((*start.shape, self.width), np.float32)
        if self.stores_state:
            state = buffer.read("extras", column[..., 0], step[..., 0], STORED_STATE)
        first = step == buffer.episode_of(column, step)[0]
        return History(buffer.read("obs", column, step), first, action, state, (steps - 1).astype(np.int32))
