"""Values that JSON lacks, in forms that it has: arrays, numbers that are not finite, and tuples."""

import base64
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

TUPLE = "_tuple_"  # {_tuple_: [3, 4]} in a config is (3, 4)


def to_plain(value: Any) -> Any:
    """Nested dicts and lists as strict JSON values. A TypeError names what has no such form."""
    if isinstance(value, Mapping):
        return {key: to_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else {"__float__": str(value)}
    if isinstance(value, str | int | None):
        return value
    if not hasattr(value, "dtype") or (array := np.asarray(value)).dtype.kind not in "biuf":
        raise TypeError(f"a {type(value).__name__} cannot be saved")
    return {"__bytes__": base64.b64encode(array.tobytes()).decode(), "dtype": array.dtype.str, "shape": array.shape}


def from_plain(value: Any) -> Any:
    """The reverse of `to_plain`. Tuples come back as lists."""
    if isinstance(value, list):
        return [from_plain(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "__float__" in value:
        return float(value["__float__"])
    if "__bytes__" in value:
        return np.frombuffer(base64.b64decode(value["__bytes__"]), value["dtype"]).reshape(value["shape"]).copy()
    return {key: from_plain(item) for key, item in value.items()}


def with_tuples(value: Any) -> Any:
    """A copy of a config value for a user's code, with each `{_tuple_: [...]}` turned into a tuple."""
    if isinstance(value, list):
        return [with_tuples(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.keys() == {TUPLE} and isinstance(value[TUPLE], list):
        return tuple(with_tuples(value[TUPLE]))
    return {key: with_tuples(item) for key, item in value.items()}
