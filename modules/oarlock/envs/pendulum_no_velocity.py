"""oarlock/PendulumNoVelocity-v0: a task that needs a memory."""

import numpy as np
from gymnasium import spaces
from gymnasium.envs.classic_control.pendulum import PendulumEnv


class PendulumNoVelocity(PendulumEnv):
    """Gymnasium's Pendulum, with only the cosine and the sine of the angle as its observation."""

    def __init__(self, render_mode: str | None = None, g: float = 10.0) -> None:
        super().__init__(render_mode, g)
        self.observation_space = spaces.Box(-1, 1, (2,), np.float32)

    def _get_obs(self) -> np.ndarray:
        return super()._get_obs()[:2]
