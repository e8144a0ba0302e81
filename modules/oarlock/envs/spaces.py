"""Gymnasium spaces as JSON values, for model files."""

from typing import Any

import numpy as np
from gymnasium import spaces


def space_to_json(space: Any) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "parts": [[key, space_to_json(part)] for key, part in space.items()]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "parts": [space_to_json(part) for part in space]}
    common = {"shape": list(space.shape), "dtype": str(space.dtype)}
    if isinstance(space, spaces.Box):
        return {"type": "Box", **common, "low": _bound_to_json(space.low), "high": _bound_to_json(space.high)}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", **common, "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        return {"type": "MultiDiscrete", **common, "n": space.nvec.tolist(), "start": space.start.tolist()}
    return {"type": "MultiBinary", **common}


def space_from_json(data: dict[str, Any]) -> spaces.Space:
    match data["type"]:
        case "Dict":
            return spaces.Dict([(key, space_from_json(part)) for key, part in data["parts"]])
        case "Tuple":
            return spaces.Tuple([space_from_json(part) for part in data["parts"]])
        case "Box":
            low, high = (_bound_from_json(data[end], data["shape"], data["dtype"]) for end in ("low", "high"))
            return spaces.Box(low, high, dtype=data["dtype"])
        case "Discrete":
            return spaces.Discrete(data["n"], start=data["start"], dtype=data["dtype"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(data["n"], start=data["start"], dtype=data["dtype"])
        case "MultiBinary":
            return spaces.MultiBinary(data["shape"])
    raise ValueError(f"unknown space {data['type']}")


def _bound_to_json(bound: np.ndarray) -> list[Any]:
    """One value if all are equal. JSON has no infinity, so that becomes text."""
    values = bound.ravel()[:1] if len(np.unique(bound)) == 1 else bound.ravel()
    return [value if np.isfinite(value) else str(value) for value in values.tolist()]


def _bound_from_json(values: list[Any], shape: list[int], dtype: str) -> np.ndarray:
    return np.resize(np.array([float(v) if isinstance(v, str) else v for v in values], dtype), shape)
