"""What the quick steps share."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

Outcome = tuple[np.ndarray | dict[str, np.ndarray], float, bool, bool, dict[str, float]]


class Stepper(ABC):
    """Steps the task inside a `TimeLimit`, and keeps the state of both up to date."""

    registered_kwargs: tuple[dict[str, Any], ...] = ({},)  # each set of the task's arguments that it is right for

    def __init__(self, env: Any) -> None:
        self._time_limit, self._task = env, env.unwrapped

    @abstractmethod
    def step(self, action: Any) -> Outcome:
        """As the environment's own."""

    def _count_step(self) -> bool:
        """Count a step towards the time limit. Whether that is reached."""
        self._time_limit._elapsed_steps += 1
        return bool(self._time_limit._elapsed_steps >= self._time_limit._max_episode_steps)


class VectorStepper(Stepper):
    """For a task that observes a vector. Its steps give that as float32, and the next step overwrites it."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._obs = np.zeros(self._task.observation_space.shape, np.float32)


def stop_mujocos_profiler() -> None:
    """It takes a tenth of a step and changes no result. A clock that the user has set stays."""
    import mujoco

    mujoco.set_mjcb_time(mujoco.get_mjcb_time())
