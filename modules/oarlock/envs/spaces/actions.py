"""From a policy's actions to an environment's."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from oarlock.core.errors import OarlockError
from oarlock.core.types import ActionShape, Array
from oarlock.envs.spaces.nested import leaf_at, leaf_spaces, map_leaves
from oarlock.native.loading import helper


class Actions:
    """An action space, and the conversion of a policy's actions into its values.

    Policies give one flat row: indices from 0, then numbers in which -1 and 1 stand for a dimension's bounds.
    """

    def __init__(self, space: spaces.Space) -> None:
        self.space: Any = space
        self.leaves = list(leaf_spaces(space, "Actions"))
        self._converters = [
            _Numbers(leaf) if isinstance(leaf, spaces.Box) else _Choices(leaf) for _, leaf in self.leaves
        ]
        self._nested = isinstance(space, spaces.Dict | spaces.Tuple)
        self.bounded = all(converter.bounded for converter in self._converters if isinstance(converter, _Numbers))
        size = 0
        for converter in sorted(self._converters, key=lambda converter: isinstance(converter, _Numbers)):
            converter.columns = slice(size, size := size + converter.size)
        self.shape = ActionShape(size, tuple(n for converter in self._converters for n in converter.choices))

    def zeros(self, *batch: int) -> np.ndarray:
        return np.zeros((*batch, self.shape.size), np.float32 if self.shape.numbers else np.int32)

    def to_env(self, actions: Array, xp: Any = np) -> Any:
        """Convert a policy's actions [n, size] to the space's own form, with n leading each array.

        `xp` is numpy or jax.numpy.
        """
        if not self._nested:
            return self._converters[0].to_env(actions, xp)
        arrays = (converter.to_env(actions[:, converter.columns], xp) for converter in self._converters)
        return map_leaves(self.space, self.space, lambda *_: next(arrays))

    def each(self, actions: np.ndarray) -> Sequence[Any]:
        """Convert a policy's actions [n, size] to a sequence of n actions for `env.step`."""
        batch = self.to_env(actions)
        if not self._nested:
            return batch
        return [map_leaves(self.space, batch, lambda _, x, row=row: x[row]) for row in range(len(actions))]

    def quick_each(self) -> Callable[[np.ndarray], Sequence[Any]] | None:
        """What may stand in for `each` on contiguous arrays, if the space is a vector of float32."""
        (converter, *_), space = self._converters, self.space
        is_vector = isinstance(space, spaces.Box) and len(space.shape) == 1 and space.dtype == np.float32
        return converter.native().apply if is_vector and isinstance(converter, _Numbers) and helper() else None

    def from_env(self, actions: Sequence[Any]) -> np.ndarray:
        """The reverse of `each`. An action that does not fit the space is refused, unless it only passes a bound."""
        converted = self.zeros(len(actions))
        for converter, (path, _) in zip(self._converters, self.leaves, strict=True):
            try:
                values = np.array([leaf_at(action, path) for action in actions], float)
                converted[:, converter.columns] = converter.from_env(values.reshape(len(actions), converter.size))
            except (LookupError, TypeError, ValueError) as error:
                raise OarlockError(f"An action does not fit the space {self.space}: {error}.") from error
        return converted

    @property
    def log_stretch(self) -> float:
        """The log of the factor by which volumes grow from a policy's actions to the environment's."""
        return sum(float(np.log(each.stretch).sum()) for each in self._converters if isinstance(each, _Numbers))

    def indices(self, batch: Any) -> np.ndarray:
        """The reverse of `to_env`, for actions that are all choices."""
        pairs = zip(self._converters, self.leaves, strict=True)
        own = [
            np.reshape(leaf_at(batch, path), (-1, converter.size)) - converter.start for converter, (path, _) in pairs
        ]
        return np.concatenate(own, axis=1).astype(np.int32)


class _Part:
    columns: slice
    start: np.ndarray  # of each choice
    choices: tuple[int, ...] = ()

    def __init__(self, space: Any) -> None:
        self.size, self._shape = int(np.prod(space.shape)), space.shape
        self._of_its_type = np.zeros(0, space.dtype)  # JAX narrows an array's 64-bit type without a warning

    def _typed(self, values: Array, xp: Any) -> Array:
        return values.astype(xp.result_type(self._of_its_type)).reshape(-1, *self._shape)


class _Numbers(_Part):
    def __init__(self, space: spaces.Box) -> None:
        super().__init__(space)
        self._low, self._high = space.low.astype(np.float64).ravel(), space.high.astype(np.float64).ravel()
        # Gymnasium environments also spell "unbounded" as the largest float32.
        has_low, has_high = (abs(bound) < np.finfo(np.float32).max for bound in (self._low, self._high))
        low = np.where(has_low, self._low, np.where(has_high, self._high - 2, -1.0))
        high = np.where(has_high, self._high, low + 2)
        self._centre, self._radius = (high + low) / 2, (high - low) / 2
        self.stretch = np.where(self._radius > 0, self._radius, 1.0)
        self._whole = not np.issubdtype(space.dtype, np.floating)
        self.bounded = bool((has_low & has_high).all())

    def to_env(self, actions: Array, xp: Any) -> Array:
        values = xp.minimum(xp.maximum(self._centre + self._radius * actions, self._low), self._high)
        return self._typed(values.round() if self._whole else values, xp)

    def from_env(self, values: np.ndarray) -> np.ndarray:
        if not np.isfinite(values).all():
            raise ValueError("it is not finite")
        return (values - self._centre) / self.stretch

    def native(self) -> Any:
        return helper().ActionScale(self._centre, self._radius, self._low, self._high)


class _Choices(_Part):
    def __init__(self, space: Any) -> None:
        super().__init__(space)
        if isinstance(space, spaces.MultiBinary):
            counts, self.start = np.full(self.size, 2), np.array([0])
        else:
            counts, self.start = space.n if isinstance(space, spaces.Discrete) else space.nvec, np.ravel(space.start)
        self.choices = tuple(np.ravel(counts).tolist())

    def to_env(self, actions: Array, xp: Any) -> Array:
        return self._typed(actions + self.start, xp)

    def from_env(self, values: np.ndarray) -> np.ndarray:
        indices = values - self.start
        if (wrong := (indices != indices.round()) | (indices < 0) | (indices >= self.choices)).any():
            raise ValueError(f"{values[wrong][0]:g} is none of its values")
        return indices
