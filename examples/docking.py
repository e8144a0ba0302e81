"""An environment of your own, with a wrapper for it.

oarlock train env=docking:Docking-v0 total_steps=4e4
oarlock train env=docking:Docking-v0 total_steps=4e4 'env.wrappers=[{_target_:docking.Current,push:0.3}]'
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces


class Docking(gymnasium.Env):
    """Row a boat along a line until it rests at the jetty, which is at 0."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012
    observation_space = spaces.Box(-2, 2, (2,))  # position and speed
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, drag: float = 0.1, render_mode: str | None = None) -> None:
        self.drag, self.render_mode = drag, render_mode

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)  # all randomness comes from self.np_random, so runs repeat and resume exactly
        self.position, self.speed = self.np_random.uniform(-1.5, 1.5), 0.0
        return self._observation(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.speed = np.clip((1 - self.drag) * self.speed + 0.2 * float(action[0]), -2, 2)
        self.position = np.clip(self.position + 0.1 * self.speed, -2, 2)
        docked = abs(self.position) < 0.1 and abs(self.speed) < 0.1
        return self._observation(), -abs(self.position), False, False, {"is_success": docked}

    def render(self) -> Any:
        frame = np.full((48, 272, 3), (190, 220, 240), np.uint8)
        frame[:20, 132:140] = (120, 80, 40)
        bow = round(60 * self.position) + 124
        frame[22:30, bow : bow + 24] = (200, 50, 50)
        return frame

    def _observation(self) -> np.ndarray:
        return np.array([self.position, self.speed], np.float32)


class Current(gymnasium.ActionWrapper):
    """Water that pushes the boat one way."""

    def __init__(self, env: gymnasium.Env, push: float) -> None:
        super().__init__(env)
        self.push = push

    def action(self, action: np.ndarray) -> np.ndarray:
        return action + self.push


gymnasium.register("Docking-v0", f"{__name__}:Docking", max_episode_steps=50)
