"""What the info of an episode's last step tells."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from oarlock.core.errors import OarlockError

SUCCESS_KEYS = ("is_success", "success")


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
