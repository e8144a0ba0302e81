"""Which environments a rank holds, and which rows of a minibatch are theirs."""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from oarlock.core import seeds
from oarlock.core.protocols import Communicator
from oarlock.core.types import Array


class Rows(NamedTuple):
    """A rank's rows of some minibatches, shard after shard if it has any. All shapes [updates, width]."""

    number: np.ndarray  # unique among all updates' rows, and the same on any number of ranks
    column: np.ndarray  # the position of the row's slot among this rank's slots
    valid: np.ndarray  # False for padding


@dataclass(frozen=True)
class Slots:
    """The job's `count` environment slots, dealt round-robin to `ranks` ranks, as seen from `rank`.

    With `shards`, which divides `count`, the slots are dealt to the shards, and the shards to the ranks.
    """

    count: int
    rank: int = 0
    ranks: int = 1
    agents_per_env: int = 1  # the agents of each slot
    shards: int | None = None

    @cached_property
    def ids(self) -> np.ndarray:
        return np.flatnonzero(self.holder(np.arange(self.count)) == self.rank)

    def holder(self, slots: np.ndarray) -> np.ndarray:
        """The rank of each of some slots."""
        return slots % (self.shards or self.count) % self.ranks

    @cached_property
    def parts(self) -> tuple["Slots", ...]:
        """Each of this rank's shards, as a rank that held it alone would see it. Without shards, just these slots."""
        if not self.shards:
            return (self,)
        own = range(self.rank, self.shards, self.ranks)
        return tuple(Slots(self.count, shard, self.shards, self.agents_per_env) for shard in own)

    def by_part(self, x: Array, axis: int = 0) -> Array:
        """From an array with this rank's columns on an `axis`, to [part, ...] with each part's columns there.

        The axis may also hold the flattened [time, column].
        """
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        own = x.shape[axis] // len(self.parts)
        laps = x.reshape(*before, own // self.agents_per_env, len(self.parts), self.agents_per_env, *after)
        return laps.__array_namespace__().moveaxis(laps, axis + 1, 0).reshape(len(self.parts), *before, own, *after)

    def rows_by_part(self, x: Array) -> Array:
        """From an array [update, row, ...] of dealt rows to [update, part, row, ...]."""
        return x.reshape(len(x), len(self.parts), x.shape[1] // len(self.parts), *x.shape[2:])

    def split(self, x: Array) -> list[Array]:
        """An array [time, column, ...] as one for each part."""
        return list(self.by_part(x, axis=1)) if self.shards else [x]

    def total(self, comm: Communicator, sums: ArrayLike) -> np.ndarray:
        """A collective outside compiled code: the job's total of `sums` [part, ...], in the order of the shards."""
        sums = np.asarray(sums)
        if not self.shards:
            return comm.host_sum(sums[0])
        placed = np.zeros((self.shards, *sums.shape[1:]))
        placed[self.rank :: self.ranks] = sums
        return comm.host_sum(placed).sum(axis=0)

    @cached_property
    def columns(self) -> np.ndarray:
        """The job-wide numbers of these slots' agents."""
        return (self.ids[:, None] * self.agents_per_env + np.arange(self.agents_per_env)).ravel()

    def __len__(self) -> int:
        return len(self.ids)

    def deal(self, first_update: int, updates: int, batch_size: int) -> Rows:
        """Row j of update u belongs to slot (u * batch_size + j) mod count. The width is the same for all updates."""
        start = (first_update + np.arange(updates))[:, None] * batch_size
        return self._rows(start, batch_size, math.gcd(batch_size, self.count))

    def deal_unaligned(self, first_update: int, updates: int, batch_size: int, seed: int) -> Rows:
        """As `deal`, but a minibatch that is too small to reach every slot begins at a random one.

        In strict rotation, a loss that takes part in every second update could miss half of the slots for good.
        """
        if batch_size >= self.count:
            return self.deal(first_update, updates, batch_size)
        update = (first_update + np.arange(updates))[:, None]
        start = 2 * self.count * update + (seeds.uniform(seed, "first slot", update) * self.count).astype(int)
        return self._rows(start, batch_size, 1)

    def _rows(self, start: np.ndarray, batch_size: int, spacing: int) -> Rows:
        j = np.hstack([_positions(x, start, batch_size)[:, : _width(x, batch_size, spacing)] for x in self.parts])
        valid = j < batch_size
        number = start + np.where(valid, j, 0)
        return Rows(number, np.where(valid, self.ids.searchsorted(number % self.count), 0), valid)


def _positions(slots: Slots, start: np.ndarray, batch_size: int) -> np.ndarray:
    """Where this rank's slots come up, in rising order, in minibatches that begin at rows `start` [n, 1]."""
    laps = np.arange(0, batch_size, slots.count)
    return np.sort((((slots.ids - start) % slots.count)[..., None] + laps).reshape(len(start), -1))


@cache
def _width(slots: Slots, batch_size: int, spacing: int) -> int:
    """The most rows that this rank has in a minibatch, if those begin at multiples of `spacing`."""
    starts = np.arange(0, slots.count, spacing)[:, None]
    return int((_positions(slots, starts, batch_size) < batch_size).sum(axis=1).max())
