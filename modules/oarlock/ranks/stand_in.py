"""One rank of a larger job, played by a single process so that its share of the work can be timed."""

import time
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from oarlock.core.types import Array
from oarlock.native.loading import helper
from oarlock.ranks.ordering import OrderedSum
from oarlock.ranks.solo import Solo


class StandIn(Solo):
    """Rank 0 of `size` ranks, whose absent partners add zeros to every sum, and give what it gives to a gather.

    A sum leaves compiled code, and is copied and added as it would be in a node's shared memory. What is missing is the
    network, and the wait for slower ranks. With `free`, sums cost nothing at all.
    """

    def __init__(self, size: int, free: bool = False) -> None:
        super().__init__()
        self.size, self.team = size, range(size)
        self._messages: Counter[int] = Counter()
        self._is_free = free or size == 1
        self._native = helper() and _native_sums_with_zeros()
        self._ordered_sum = OrderedSum(self._add_zeros, self._native)
        self._rows: dict[tuple[int, np.dtype], np.ndarray] = {}
        self._seconds = 0.0

    @property
    def seconds(self) -> float:
        return self._seconds + (self._native.seconds if self._native else 0.0)

    @property
    def messages(self) -> Counter[int]:
        """The number of sums so far, by their bytes."""
        return self._messages + Counter(self._native.compiled_sums if self._native else {})

    def sum(self, flat: Array) -> Array:
        return flat if self._is_free else self._ordered_sum(flat)

    def host_sum(self, values: ArrayLike) -> np.ndarray:
        total = super().host_sum(values)
        if not self._is_free:
            self._messages[total.nbytes] += 1
        return total

    def gather(self, value: Any) -> list[Any]:
        return [value] * self.size

    def _add_zeros(self, local: np.ndarray, total: np.ndarray) -> None:
        began = time.perf_counter()
        if (kind := (local.size, local.dtype)) not in self._rows:
            self._rows[kind] = np.full((2, local.size), 0, local.dtype)  # np.zeros would all be one page of memory
        own, others = self._rows[kind]
        own[...] = local.reshape(-1)
        np.add(own, others, total.reshape(-1))
        self._messages[local.nbytes] += 1
        self._seconds += time.perf_counter() - began


def _native_sums_with_zeros() -> Any:
    """The helper's collectives in a node of two ranks, whose second never writes."""
    node = helper().Node(np.full(helper().Node.shared_bytes(2), 0, np.uint8), 0, 2, False)
    node.stand_in_for_all()
    collectives = helper().Collectives(stay_in_touch=lambda: None)
    collectives.node = node
    return collectives
