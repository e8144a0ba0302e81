"""What the infos of an episode's steps tell."""

import math
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from oarlock.core.errors import OarlockError

SUCCESS_KEYS = ("is_success", "success")

Reduction = Literal["sum", "mean", "max", "min", "last"]
_COMBINE: dict[Reduction, Any] = {
    "sum": np.add,
    "mean": np.add,
    "max": np.maximum,
    "min": np.minimum,
    "last": lambda _, new: new,
}


def success_of(info: Mapping[str, Any], giver: str = "The environment") -> float | None:
    """The episode's success, or None if the info does not tell. A NaN does not."""
    key = next((key for key in SUCCESS_KEYS if key in info), None)
    if key is None or info[key] is None:
        return None
    try:
        success = float(np.asarray(info[key], float).item())
    except (TypeError, ValueError):
        raise OarlockError(
            f"{giver} gave info[{key!r}] as {info[key]!r:.80}, where success must be True, False or one number."
        ) from None
    return success if math.isfinite(success) else None


def numbers_in(info: Mapping[Any, Any], prefix: str = "") -> dict[str, float]:
    """The finite scalars in an `info` dict, by name. The keys of nested dicts are joined by slashes."""
    numbers: dict[str, float] = {}
    for key, value in info.items():
        name = prefix + " ".join(str(key).split())  # a column's name is one line
        if isinstance(value, Mapping):
            numbers |= numbers_in(value, f"{name}/")
        elif _is_one_number(value) and math.isfinite(number := np.asarray(value, float).item()):
            numbers[name] = number
    return numbers


def _is_one_number(value: Any) -> bool:
    kind = getattr(getattr(value, "dtype", None), "kind", "O")
    return isinstance(value, int | float) or (kind in "biuf" and getattr(value, "shape", None) in ((), (1,)))


class InfoReducer:
    """Reduces the fields that `log.info` names over the running episodes of `n` environments.

    Steps without a field do not count for it. It is false if there are no fields.
    """

    def __init__(self, reductions: Mapping[str, Reduction], n: int) -> None:
        self._reductions = reductions
        self._values = {name: np.zeros(n) for name in reductions}
        self._counts = {name: np.zeros(n, int) for name in reductions}

    def __bool__(self) -> bool:
        return bool(self._reductions)

    def add(self, positions: int | slice, numbers: Mapping[str, ArrayLike]) -> None:
        """Count one step of the environments at these positions, from the numbers in their infos."""
        for name in self._reductions.keys() & numbers.keys():
            values, counts, new = self._values[name], self._counts[name], np.asarray(numbers[name], float)
            combined = np.where(counts[positions], _COMBINE[self._reductions[name]](values[positions], new), new)
            values[positions] = np.where(np.isfinite(new), combined, values[positions])
            counts[positions] += np.isfinite(new)

    def take(self, position: int) -> dict[str, float]:
        """The reduced fields of the episode at `position`, which then starts afresh."""
        reduced = {}
        for name, reduction in self._reductions.items():
            if count := int(self._counts[name][position]):
                reduced[name] = float(self._values[name][position]) / (count if reduction == "mean" else 1)
            self._counts[name][position] = 0
        return reduced

    def state(self, position: int) -> dict[str, list[Any]]:
        """What is known of the episode at `position`, as plain values."""
        return {
            name: [reduction, float(self._values[name][position]), int(self._counts[name][position])]
            for name, reduction in self._reductions.items()
        }

    def restore(self, position: int, state: Mapping[str, list[Any]]) -> None:
        """Go on from a saved `state`, for the fields that are still reduced in the same way."""
        for name, (reduction, value, count) in state.items():
            if self._reductions.get(name) == reduction:
                self._values[name][position], self._counts[name][position] = value, count
