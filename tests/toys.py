"""Small environments with one oddity each. Use them as env=toys:<Name>-v0."""

import os
import signal
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

from oarlock.ranks.launch import launched


class Counter(gymnasium.Env):
    """Observes its step number, always in the same array, beside a constant. Each step earns 1."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, ends_at=None):
        self.ends_at, self.obs = ends_at, np.array([0.0, 7.0])

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.obs[0] = 0
        return self.obs, {}

    def step(self, action):
        self.obs[0] += 1
        return self.obs, 1, self.obs[0] == self.ends_at, False, {}


class Faulty(Counter):
    """Misbehaves at its step `at` (counted over episodes), on one rank or on all."""

    def __init__(self, fault, rank=None, at=20):
        super().__init__(ends_at=7)
        self.fault, self.steps, self.at = fault if rank in (None, launched()[1]) else None, 0, at

    def step(self, action):
        obs, reward, *rest = super().step(action)
        self.steps += 1
        if self.fault and self.steps == self.at:
            Path("fault_time").write_text(str(time.time()))
            match self.fault:
                case "raise":
                    raise RuntimeError("the simulator broke")
                case "exit":
                    sys.exit(0)
                case "vanish":
                    os._exit(0)
                case "kill":
                    os.kill(os.getpid(), signal.SIGKILL)
                case "nan_observation":
                    obs = obs * np.nan
                case "inf_reward":
                    reward = np.inf
        return obs, reward, *rest


ACTION_SPACES = {
    "shifted": (spaces.Discrete(3, start=-1), -1),
    "grid": (spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[0, -1], [5, 0]]), [[1, -1], [8, 0]]),
    "bits": (spaces.MultiBinary((2, 2)), [[1, 0], [0, 1]]),
    "matrix": (
        spaces.Box(np.array([[2.0, -1], [0, -9]]), np.array([[10.0, 1], [4, -5]]), dtype=float),
        [[9, 0], [1, -8]],
    ),
    "unbounded": (spaces.Box(-np.inf, np.inf, (1,)), [1.5]),
}
NESTED = spaces.Dict(
    z=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiDiscrete([[2, 3]], start=[[1, -1]])]),
    a=spaces.Dict(bits=spaces.MultiBinary((2, 2)), count=spaces.Box(0, 9, (), np.int64)),
    picture=spaces.Box(0, 255, (2, 2, 1), np.uint8),
)


class Guess(gymnasium.Env):
    """One step, which costs the action's distance from a fixed answer. The observation is noise of every type."""

    observation_space = NESTED

    def __init__(self, actions):
        self.action_space, self.answer = ACTION_SPACES[actions]

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        draw = self.np_random.integers
        self.obs = {
            "z": (int(draw(-1, 2)), np.array([[draw(1, 3), draw(-1, 2)]])),
            "a": {"bits": draw(2, size=(2, 2), dtype=np.int8), "count": draw(10)},
            "picture": draw(256, size=(2, 2, 1), dtype=np.uint8),
        }
        return self.obs, {}

    def step(self, action):
        assert self.action_space.contains(action) and action.dtype == self.action_space.dtype
        distance = np.abs(action - np.array(self.answer)).mean()
        return self.obs, -distance, True, False, {"success": int(distance < 0.5)}


class Slow(Counter):
    """Takes `seconds` to draw each frame, which has odd sides."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012

    def __init__(self, seconds, render_mode=None):
        super().__init__(ends_at=10)
        self.seconds, self.render_mode = seconds, render_mode

    def render(self):
        Path("filming").touch()
        time.sleep(self.seconds)
        return np.full((33, 45, 3), 20 * self.obs[0], np.uint8)


class Wordy(Counter):
    observation_space = spaces.Text(5)


for _toy in (Counter, Faulty, Guess, Slow, Wordy):
    gymnasium.register(f"{_toy.__name__}-v0", _toy)
