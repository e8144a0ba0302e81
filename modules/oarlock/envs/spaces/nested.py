"""Nested Gymnasium spaces: their leaves, and their form in model files."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from oarlock.core.errors import OarlockError

Path = tuple[Any, ...]


def leaf_spaces(space: spaces.Space, what: str, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield the path and the space of each leaf of a nested Dict or Tuple space.

    An unsupported space is refused, with a message that begins with `what`, such as "Observations".
    """
    if isinstance(space, spaces.Dict | spaces.Tuple) and len(space):
        for key, child in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from leaf_spaces(child, what, (*path, key))
    elif isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        yield path, space
    elif not (path and isinstance(space, spaces.Dict | spaces.Tuple)):
        raise OarlockError(
            f"{what} of type {type(space).__name__} are not supported. Add a wrapper to env.wrappers that turns "
            "them into Box, Discrete, MultiDiscrete or MultiBinary spaces, or a Tuple or Dict of those."
        )


def leaf_at(value: Any, path: Path) -> Any:
    """The entry of a nested value that the keys and indices in `path` lead to."""
    for key in path:
        value = value[key]
    return value


def map_leaves(space: spaces.Space, value: Any, change: Callable[..., Any]) -> Any:
    """Apply `change(leaf space, leaf value)` to each leaf of `value`, and nest the results as the space is nested."""
    if isinstance(space, spaces.Dict):
        return {key: map_leaves(part, value[key], change) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map_leaves(part, x, change) for part, x in zip(space, value, strict=True))
    return change(space, value)


def in_order_of(model: spaces.Space, space: spaces.Space) -> spaces.Space:
    """A space with its Dict entries in the order that they have in the `model`. Minari's files lose that order."""
    if isinstance(space, spaces.Dict) and isinstance(model, spaces.Dict) and space.keys() <= model.keys():
        return spaces.Dict([(key, in_order_of(part, space[key])) for key, part in model.items() if key in space.spaces])
    if isinstance(space, spaces.Tuple) and isinstance(model, spaces.Tuple) and len(space) == len(model):
        return spaces.Tuple(map(in_order_of, model, space))
    return space


def space_to_json(space: Any) -> dict[str, Any]:
    """Describe a Gymnasium space in JSON values, for a model's card."""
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
    """Make the Gymnasium space that `space_to_json` has described."""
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
