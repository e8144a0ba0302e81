"""Any supported observation as a few arrays.

The parts are `vector` (float32: all numbers, with discrete values one-hot), `achieved_goal` and `desired_goal`
(float32, in a goal environment), and one uint8 `image...` [height, width, channels] for each picture or stack.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from oarlock.core.errors import OarlockError
from oarlock.core.types import Observation

GOALS = ("achieved_goal", "desired_goal")
Writer = Callable[[int, Any], None]


class _Leaf(NamedTuple):
    path: tuple[Any, ...]
    space: Any
    part: str
    columns: slice


class Observations:
    def __init__(self, space: spaces.Space) -> None:
        self.space = space
        self.has_goals = isinstance(space, spaces.Dict) and {"observation", *GOALS} <= space.keys()
        self._leaves: list[_Leaf] = []
        self._shapes: dict[str, tuple[int, ...]] = {}
        for path, leaf in _leaves(space, ()):
            if self.has_goals and path[0] in GOALS:
                part = path[0]
            elif _is_image(leaf):
                part = ".".join(map(str, ("image", *path)))
                *rows, width, channels = leaf.shape if len(leaf.shape) > 2 else (*leaf.shape, 1)
                self._shapes[part] = (math.prod(rows), width, channels)
                self._leaves.append(_Leaf(path, leaf, part, slice(None)))
                continue
            else:
                part = "vector"
            (start,) = self._shapes.get(part, (0,))
            self._shapes[part] = (start + spaces.flatdim(leaf),)
            self._leaves.append(_Leaf(path, leaf, part, slice(start, *self._shapes[part])))

    def zeros(self, *batch: int) -> Observation:
        return {
            part: np.zeros((*batch, *shape), np.float32 if len(shape) == 1 else np.uint8)
            for part, shape in self._shapes.items()
        }

    def writer(self, batch: Observation) -> Writer:
        """A function (row, raw observation) that copies the observation into that row of `batch`."""
        writers = [(leaf.path, _leaf_writer(leaf, batch[leaf.part])) for leaf in self._leaves]
        if not writers[0][0]:
            return writers[0][1]

        def write(row: int, observation: Any) -> None:
            for path, write_leaf in writers:
                write_leaf(row, _at(observation, path))

        return write

    def check(self, observation: Any) -> None:
        """Refuse an observation of the wrong form, which a writer might silently broadcast."""
        for leaf in self._leaves:
            name = "observation" + "".join(f"[{key!r}]" for key in leaf.path)
            try:
                shape = np.shape(_at(observation, leaf.path))
            except (LookupError, TypeError, ValueError):
                raise OarlockError(f"{name} is missing or malformed: the space is {self.space}.") from None
            if shape != leaf.space.shape and (shape, leaf.space.shape) != ((), (1,)):
                raise OarlockError(f"{name} has shape {shape}, but its space has shape {leaf.space.shape}.")


def _is_image(space: Any) -> bool:
    return (
        isinstance(space, spaces.Box) and space.dtype == np.uint8 and len(space.shape) > 1 and space.high.max() == 255
    )


def _at(observation: Any, path: tuple[Any, ...]) -> Any:
    for key in path:
        observation = observation[key]
    return observation


def _leaves(space: spaces.Space, path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, child in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _leaves(child, (*path, key))
    elif isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        yield path, space
    else:
        raise OarlockError(
            f"Observations of type {type(space).__name__} are not supported. Add a wrapper to env.wrappers that turns "
            "them into Box, Discrete, MultiDiscrete or MultiBinary spaces, or a Tuple or Dict of those."
        )


def _leaf_writer(leaf: _Leaf, array: np.ndarray) -> Writer:
    view = array[:, leaf.columns]
    if isinstance(leaf.space, spaces.Box | spaces.MultiBinary):
        return view.reshape(len(view), *leaf.space.shape).__setitem__
    return lambda row, value: view.__setitem__(row, spaces.flatten(leaf.space, np.asarray(value)[()]))
