"""What the quick steps share."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

Outcome = tuple[np.ndarray, float, bool, bool, dict[str, float]]


class Stepper(ABC):
    """Steps the task inside a `TimeLimit`, and keeps the state of both up to date."""

    def __init__(self, env: Any) -> None:
        self._time_limit, self._task = env, env.unwrapped
        self._obs = np.zeros(self._task.observation_space.shape, np.float32)

    @abstractmethod
    def step(self, action: Any) -> Outcome:
        """As the environment's own. The observation is float32, and the next step overwrites it."""

    def _count_step(self) -> bool:
        """Count a step towards the time limit. Whether that is reached."""
        self._time_limit._elapsed_steps += 1
        return bool(self._time_limit._elapsed_steps >= self._time_limit._max_episode_steps)
