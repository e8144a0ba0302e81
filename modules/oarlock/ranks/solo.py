"""A job of one process, which needs no MPI."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from oarlock.core.types import Array


class Solo:
    """The `Communicator` of a job with one process, whose collectives just return this rank's own values."""

    rank = 0
    size = 1
    library = "none"
    team = range(1)
    sums_on_devices = False

    def __init__(self) -> None:
        self.longest_wait = math.inf
        self.on_heartbeat: Callable[[bool], None] = lambda working: None
        self.on_failure: Callable[[str], None] = lambda report: None
        self.on_abort: Callable[[], None] = lambda: None

    @property
    def seconds(self) -> float:
        return 0.0

    def sum(self, flat: Array) -> Array:
        return flat

    def host_sum(self, values: ArrayLike) -> np.ndarray:
        return np.array(values, np.float64)

    def combine(self, rows: np.ndarray, counts: list[int], add: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        return add(rows)

    def gather(self, value: Any) -> list[Any]:
        return [value]

    def in_teams(self, size: int) -> AbstractContextManager:
        return nullcontext()

    def leave(self) -> None:
        """A lone process holds nothing that it must give back."""

    def heartbeat(self) -> None:
        self.on_heartbeat(True)
