"""One rank of a larger job, played by a single process so that its share of the work can be timed."""

import math
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from oarlock.core.types import Array
from oarlock.native.loading import helper
from oarlock.ranks.ordering import OrderedSum
from oarlock.ranks.solo import Solo


class StandIn(Solo):
    """Rank 0 of `size` ranks, whose absent partners add zeros to every sum, and give what it gives to a gather.

    A sum is copied and added as it would be by the first of a node's `ranks_per_node` ranks, with the same calls into
    Python. What is missing is the network, and the wait for slower ranks. With `free`, sums cost nothing at all.
    """

    def __init__(self, size: int, free: bool = False, ranks_per_node: float = math.inf) -> None:
        super().__init__()
        self.size, self.team = size, range(size)
        self._messages: Counter[int] = Counter()
        self._is_free = free or size == 1
        shares_memory = helper() is not None and ranks_per_node > 1
        self._native = _native_sums_with_zeros(has_other_nodes=size > ranks_per_node) if shares_memory else None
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

    def combine(self, rows: np.ndarray, counts: list[int], add: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        total = rows[0].copy()
        if not self._is_free:
            self._add_zeros(rows[0], total)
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


def _native_sums_with_zeros(has_other_nodes: bool) -> Any:
    """The helper's collectives in a node whose other ranks never write."""
    # In a larger node each rank adds a part, and the absent ranks' parts would be missing. These sizes cost the same.
    size = 1 if has_other_nodes else 2
    node = helper().Node(np.full(helper().Node.shared_bytes(size), 0, np.uint8), 0, size, has_other_nodes)
    node.stand_in_for_all()
    collectives = helper().Collectives(
        stay_in_touch=lambda: None,
        nodes_agree=lambda header: np.array([header, -header]).tolist() == [header, -header],
        sum_between_nodes=lambda sums: np.add(sums, 0, sums),
    )
    collectives.node = node
    return collectives
