"""Any supported observation as a few arrays.

The parts are `vector` (float32: all numbers, with discrete values one-hot), `achieved_goal` and `desired_goal`
(float32, in a goal environment), `action_mask` (float32), and one uint8 `image...` [height, width, channels] for each
picture or stack.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from oarlock.core.types import MASK, Array, HostArrays, Observation
from oarlock.envs.spaces.nested import leaf_at, leaf_spaces

GOALS = ("achieved_goal", "desired_goal")
IMAGE_RULE = "An image must be uint8 up to 255, or lie between 0 and 1 with 3 or 4 axes."
_PICTURE_SIDE = 16
Writer = Callable[[int, Any], None]


class Leaf(NamedTuple):
    """One array of a raw observation: its path in the nested space, its own space, and the part that it goes into."""

    path: tuple[Any, ...]
    space: Any
    part: str
    columns: slice | None  # of its part; an image has the whole


class Observations:
    """An observation space, and the way from its values to the parts that networks read."""

    def __init__(self, space: spaces.Space, masked: bool = False) -> None:
        self.space = space
        self.has_goals = isinstance(space, spaces.Dict) and {"observation", *GOALS} <= space.keys()
        self.leaves: list[Leaf] = []
        self._shapes: dict[str, tuple[int, ...]] = {}
        for path, leaf in leaf_spaces(space, "Observations"):
            if (self.has_goals and path[0] in GOALS) or (masked and path[:1] == (MASK,)):
                part = path[0]
            elif is_image(leaf):
                part = ".".join(map(str, ("image", *path)))
                self._shapes[part] = _pixels(leaf, np.zeros((1, *leaf.shape), leaf.dtype), np).shape[1:]
                self.leaves.append(Leaf(path, leaf, part, None))
                continue
            else:
                part = "vector"
            (start,) = self._shapes.get(part, (0,))
            self._shapes[part] = (start + spaces.flatdim(leaf),)
            self.leaves.append(Leaf(path, leaf, part, slice(start, *self._shapes[part])))

    def zeros(self, *batch: int) -> HostArrays:
        """Observations of zeros, with these leading axes. `zeros(1)` is an example for making networks."""
        return {
            part: np.zeros((*batch, *shape), np.float32 if len(shape) == 1 else np.uint8)
            for part, shape in self._shapes.items()
        }

    def writer(self, batch: HostArrays) -> Writer:
        """A function (row, raw observation) that copies the observation into that row of `batch`."""
        writers = [(leaf.path, _leaf_writer(leaf, batch[leaf.part])) for leaf in self.leaves]
        if not writers[0][0]:
            return writers[0][1]

        def write(row: int, observation: Any) -> None:
            for path, write_leaf in writers:
                write_leaf(row, leaf_at(observation, path))

        return write

    def convert(self, batch: Any, xp: Any) -> Observation:
        """Convert raw observations, whose arrays have a leading batch axis, into the parts that networks read.

        `xp` is numpy or jax.numpy.
        """
        return self.convert_leaves([leaf_at(batch, leaf.path) for leaf in self.leaves], xp)

    def convert_leaves(self, arrays: list[Array], xp: Any) -> Observation:
        pieces: dict[str, list[Array]] = {part: [] for part in self._shapes}
        for leaf, x in zip(self.leaves, arrays, strict=True):
            pieces[leaf.part].append((_numbers if leaf.columns else _pixels)(leaf.space, x, xp))
        return {part: xs[0] if len(xs) == 1 else xp.concatenate(xs, axis=1) for part, xs in pieces.items()}

    @property
    def possible_stacks(self) -> dict[str, int]:
        """The channels of one frame, for each image whose shape says that it may be a stack of consecutive frames."""
        shapes = {leaf.part: leaf.space.shape for leaf in self.leaves if leaf.columns is None}
        return {part: (*shape, 1)[3] for part, shape in shapes.items() if is_stack(shape) and shape[0] > 1}

    @property
    def flattened_pictures(self) -> list[Any]:
        """The spaces that have the shape of a picture, but are no image by their type or bounds."""
        boxes = (leaf.space for leaf in self.leaves if leaf.columns and isinstance(leaf.space, spaces.Box))
        return [box for box in boxes if 2 <= len(box.shape) <= 4 and sorted(box.shape)[-2] >= _PICTURE_SIDE]


def is_stack(shape: tuple[int, ...]) -> bool:
    """Whether an image's first axis counts frames or channels."""
    return len(shape) == 4 or (len(shape) == 3 and shape[0] < min(shape[1:]))


def moves_on(before: Array, after: Array, channels: int) -> bool:
    """Whether a step has dropped the oldest frame of these images, which has so many `channels`, and kept the rest."""
    return np.array_equal(before[..., channels:], after[..., :-channels])


def is_image(space: Any) -> bool:
    """Whether a space is treated as an image, and so is kept as bytes instead of being flattened into `vector`.

    That is a uint8 Box up to 255 with 2 to 4 axes, or a Box from 0 to 1 with 3 or 4 axes and at least 100 entries.
    """
    if not isinstance(space, spaces.Box) or not 2 <= len(space.shape) <= 4:
        return False
    if space.dtype == np.uint8 and space.high.max() == 255:
        return True
    return len(space.shape) > 2 and math.prod(space.shape) >= 100 and (space.low == 0).all() and (space.high == 1).all()


def _pixels(space: Any, x: Array, xp: Any) -> Array:
    """[batch, height, width, channels] in bytes. Stacked frames become channels."""
    if space.high.flat[0] == 1 and space.high.max() == 1:
        x = xp.round(xp.clip(x.astype("float32"), 0, 1) * 255)
    x, shape = x.astype("uint8"), space.shape
    if len(shape) == 2:
        return x[..., None]
    if len(shape) == 4:
        return x.transpose(0, 2, 3, 1, 4).reshape(-1, *shape[1:3], shape[0] * shape[3])
    return x.transpose(0, 2, 3, 1) if is_stack(shape) else x


def _numbers(space: Any, x: Array, xp: Any) -> Array:
    """[batch, features]."""
    x = x.reshape(-1, math.prod(space.shape))
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        choices = zip(np.ravel(space.start).tolist(), counts.tolist(), strict=True)
        x = xp.concatenate(
            [x[:, i : i + 1] == np.arange(a, a + n, dtype=x.dtype) for i, (a, n) in enumerate(choices)], 1
        )
    return x.astype("float32")


def _leaf_writer(leaf: Leaf, array: np.ndarray) -> Writer:
    if leaf.columns is None:
        return lambda row, value: array.__setitem__(row, _pixels(leaf.space, np.asarray(value)[None], np)[0])
    view = array[:, leaf.columns]
    if isinstance(leaf.space, spaces.Box | spaces.MultiBinary):
        return view.reshape(len(view), *leaf.space.shape).__setitem__
    return lambda row, value: view.__setitem__(row, spaces.flatten(leaf.space, np.asarray(value)[()]))
