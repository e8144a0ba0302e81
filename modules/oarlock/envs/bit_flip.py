"""oarlock/BitFlip-v0: the task with which Andrychowicz et al. (2017) introduce hindsight replay."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces


class BitFlip(gymnasium.Env):
    """Turn a random string of `bits` into another random one, within that many steps. Each action flips one bit.

    The step that reaches the goal earns 0 and ends the episode, and every other step earns -1.
    """

    def __init__(self, bits: int = 10) -> None:
        if not (isinstance(bits, int) and 1 <= bits <= 1000):
            raise ValueError(f"bits must be a whole number from 1 to 1,000, not {bits}")
        keys = "observation", "achieved_goal", "desired_goal"
        self.observation_space = spaces.Dict({key: spaces.MultiBinary(bits) for key in keys})
        self.action_space, self._bits = spaces.Discrete(bits), bits

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = self._goal = self.np_random.integers(2, size=self._bits, dtype=np.int8)
        while (self._state == self._goal).all():
            self._goal = self.np_random.integers(2, size=self._bits, dtype=np.int8)
        self._steps = 0
        return self._observation(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._state[action] ^= 1
        self._steps += 1
        success = bool((self._state == self._goal).all())
        return self._observation(), success - 1.0, success, self._steps == self._bits, {"is_success": success}

    def compute_terminated(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> np.ndarray:
        return (achieved_goal == desired_goal).all(axis=-1)

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> np.ndarray:
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0

    def _observation(self) -> dict[str, np.ndarray]:
        return {
            "observation": self._state.copy(),
            "achieved_goal": self._state.copy(),
            "desired_goal": self._goal.copy(),
        }
