"""Wrappers for env.wrappers."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from oarlock.core import seeds
from oarlock.envs.spaces.observations import GOALS


class ObservationNoise(gymnasium.ObservationWrapper):
    """Adds Gaussian noise to real-valued observations, goals aside, and clips the result to the space."""

    def __init__(self, env: gymnasium.Env, std: float) -> None:
        super().__init__(env)
        if not std >= 0:
            raise ValueError(f"std must be 0 or more, not {std}")
        self._std, self._random = std, np.random.default_rng()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:  # a wrapper that draws from the episode's seed can be resumed exactly
            self._random = np.random.default_rng(seeds.derive(seed, "observation noise"))
        return super().reset(seed=seed, options=options)

    def observation(self, observation: Any) -> Any:
        return self._noisy(self.observation_space, observation)

    def _noisy(self, space: spaces.Space, value: Any) -> Any:
        if isinstance(space, spaces.Dict):
            return {key: value[key] if key in GOALS else self._noisy(part, value[key]) for key, part in space.items()}
        if isinstance(space, spaces.Tuple):
            return tuple(map(self._noisy, space, value))
        if isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):
            noisy = value + self._random.normal(0, self._std, space.shape)
            return np.clip(noisy, space.low, space.high).astype(space.dtype)
        return value
