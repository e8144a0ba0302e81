"""Which environments a rank holds, and which rows of a minibatch are theirs."""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from oarlock.core import seeds


class Rows(NamedTuple):
    """A rank's rows of some minibatches. All shapes [updates, width]."""

    number: np.ndarray  # unique among all updates' rows, and the same on any number of ranks
    column: np.ndarray  # the position of the row's slot among this rank's slots
    valid: np.ndarray  # False for padding


@dataclass(frozen=True)
class Slots:
    """The job's `count` environment slots, dealt round-robin to `ranks` ranks, as seen from `rank`."""

    count: int
    rank: int = 0
    ranks: int = 1
    agents_per_env: int = 1  # the agents of each slot

    @cached_property
    def ids(self) -> np.ndarray:
        return np.arange(self.rank, self.count, self.ranks)

    @cached_property
    def columns(self) -> np.ndarray:
        """The job-wide numbers of these slots' agents."""
        return (self.ids[:, None] * self.agents_per_env + np.arange(self.agents_per_env)).ravel()

    def __len__(self) -> int:
        return len(self.ids)

    def deal(self, first_update: int, updates: int, batch_size: int) -> Rows:
        """Row j of update u belongs to slot (u * batch_size + j) mod count. The width is the same for all updates."""
        start = (first_update + np.arange(updates))[:, None] * batch_size
        return self._rows(start, batch_size, _width(self, batch_size, math.gcd(batch_size, self.count)))

    def deal_unaligned(self, first_update: int, updates: int, batch_size: int, seed: int) -> Rows:
        """As `deal`, but a minibatch that is too small to reach every slot begins at a random one.

        In strict rotation, a loss that takes part in every second update could miss half of the slots for good.
        """
        if batch_size >= self.count:
            return self.deal(first_update, updates, batch_size)
        update = (first_update + np.arange(updates))[:, None]
        start = 2 * self.count * update + (seeds.uniform(seed, "first slot", update) * self.count).astype(int)
        return self._rows(start, batch_size, _width(self, batch_size, 1))

    def _rows(self, start: np.ndarray, batch_size: int, width: int) -> Rows:
        j = _positions(self, start, batch_size)[:, :width]
        valid = j < batch_size
        number = start + np.where(valid, j, 0)
        return Rows(number, np.where(valid, number % self.count // self.ranks, 0), valid)


def _positions(slots: Slots, start: np.ndarray, batch_size: int) -> np.ndarray:
    """Where this rank's slots come up, in rising order, in minibatches that begin at rows `start` [n, 1]."""
    laps = np.arange(0, batch_size, slots.count)
    return np.sort((((slots.ids - start) % slots.count)[..., None] + laps).reshape(len(start), -1))


@cache
def _width(slots: Slots, batch_size: int, spacing: int) -> int:
    """The most rows that this rank has in a minibatch, if those begin at multiples of `spacing`."""
    starts = np.arange(0, slots.count, spacing)[:, None]
    return int((_positions(slots, starts, batch_size) < batch_size).sum(axis=1).max())
