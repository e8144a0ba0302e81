"""From a policy's actions to an environment's."""

from typing import Any

import numpy as np
from gymnasium import spaces

from oarlock.core.errors import OarlockError
from oarlock.core.types import ActionShape, Array


class Actions:
    """Policies give flat indices from 0, or flat numbers in which -1 and 1 stand for a dimension's bounds."""

    def __init__(self, space: spaces.Space) -> None:
        self.space: Any = space
        self.bounded = True
        self._of_its_type = np.zeros(0, space.dtype)  # JAX narrows an array's 64-bit type without a warning
        if isinstance(space, spaces.Box):
            self._low, self._high = space.low.astype(np.float64).ravel(), space.high.astype(np.float64).ravel()
            # Gymnasium environments also spell "unbounded" as the largest float32.
            has_low, has_high = (abs(bound) < np.finfo(np.float32).max for bound in (self._low, self._high))
            low = np.where(has_low, self._low, np.where(has_high, self._high - 2, -1.0))
            high = np.where(has_high, self._high, low + 2)
            self._centre, self._radius = (high + low) / 2, (high - low) / 2
            self._whole = not np.issubdtype(space.dtype, np.floating)
            self.bounded = bool((has_low & has_high).all())
            self.shape = ActionShape(len(low))
            return
        if isinstance(space, spaces.Discrete):
            choices, self._start = np.array([space.n]), np.array([space.start])
        elif isinstance(space, spaces.MultiDiscrete):
            choices, self._start = space.nvec.ravel(), space.start.ravel()
        elif isinstance(space, spaces.MultiBinary):
            choices, self._start = np.full(space.shape, 2).ravel(), np.array([0])
        else:
            raise OarlockError(
                f"Actions of type {type(space).__name__} are not supported. Add a wrapper to env.wrappers that turns "
                "them into a Box, Discrete, MultiDiscrete or MultiBinary space."
            )
        self.shape = ActionShape(len(choices), tuple(choices.tolist()))

    def zeros(self, *batch: int) -> np.ndarray:
        return np.zeros((*batch, self.shape.size), np.int32 if self.shape.choices else np.float32)

    def to_env(self, actions: Array, xp: Any = np) -> Array:
        """From [n, size] to [n, *space.shape], within the space and of its dtype. `xp` is numpy or jax.numpy."""
        if self.shape.choices:
            values = actions + self._start
        else:
            values = xp.minimum(xp.maximum(self._centre + self._radius * actions, self._low), self._high)
            if self._whole:
                values = values.round()
        return values.astype(xp.result_type(self._of_its_type)).reshape(-1, *self.space.shape)
