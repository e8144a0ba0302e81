"""Small environments for the benchmarks and tests. With this folder on PYTHONPATH, use env=worlds:<Name>-v0."""

import time
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

LONGEST_LEARNABLE = 8
LONGEST = 24
_DIGITS = 10


def blind_cartpole(**kwargs: Any) -> gymnasium.Env:
    """The cart's place and the pole's angle, without their velocities."""
    env, space = gymnasium.make("CartPole-v1", **kwargs), spaces.Box(-5, 5, (2,))
    return gymnasium.wrappers.TransformObservation(env, lambda obs: obs[::2], space)


class CountingIllegal(gymnasium.Wrapper):
    """Adds the episode's number of actions that its masks forbade to the info, as `illegal`."""

    def reset(self, **options: Any) -> Any:
        observation, info = self.env.reset(**options)
        self._mask, self._illegal = info["action_mask"], 0
        return observation, info

    def step(self, action: Any) -> Any:
        self._illegal += not self._mask[action]
        *outcome, info = self.env.step(action)
        self._mask = info["action_mask"]
        return *outcome, info | {"illegal": self._illegal}


class Lock(gymnasium.Env):
    """Enter `length` digits, and earn 1 if all were right. The observation is the place of the next digit.

    Short locks share the beginning of one combination. Longer ones draw theirs in each episode, and cannot be learned.
    """

    observation_space, action_space = spaces.Discrete(LONGEST + 1), spaces.Discrete(_DIGITS)

    def __init__(self, length: int = LONGEST_LEARNABLE) -> None:
        self._length, self._combination = length, np.random.default_rng(0).integers(_DIGITS, size=length)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        if self._length > LONGEST_LEARNABLE:
            self._combination = self.np_random.integers(_DIGITS, size=self._length)
        self._place, self._right = 0, True
        return 0, {}

    def step(self, action: Any) -> Any:
        self._right &= bool(action == self._combination[self._place])
        self._place += 1
        over = self._place == self._length
        return self._place, float(over and self._right), over, False, {"success": self._right}


class Quiz(gymnasium.Env):
    """Twenty words are shown in turn, and naming a word's digit earns a twentieth.

    Levels 1 to 5 have 16 to 80 words of their own, and level 0 has all of them. Above 5 the digits are random.
    """

    observation_space, action_space = spaces.Discrete(256), spaces.Discrete(_DIGITS)
    _digits = np.random.default_rng(0).integers(_DIGITS, size=256)

    def __init__(self, level: int = 0) -> None:
        self._learnable = level <= 5
        self._words = (0, 240) if level == 0 else (8 * level * (level - 1), 8 * level * (level + 1))
        self._words = self._words if self._learnable else (240, 256)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._asked, self._place = self.np_random.integers(*self._words, size=21), 0
        self._right = self._digits[self._asked] if self._learnable else self.np_random.integers(_DIGITS, size=21)
        return self._asked[0], {}

    def step(self, action: Any) -> Any:
        reward, self._place = (action == self._right[self._place]) / 20, self._place + 1
        return self._asked[self._place], reward, self._place == 20, False, {}


class Beacon(gymnasium.Env):
    """A point seeks a goal on a line. For the soak, each reset touches a file that is named after the instance's role.

    Evaluating and filming are slowed down, so that a kill can land in them.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, slot: int, role: str, render_mode: str | None = None) -> None:
        self.role, self.render_mode, line = role, render_mode, spaces.Box(-1, 1, (1,))
        self.observation_space = spaces.Dict(observation=line, achieved_goal=line, desired_goal=line)
        self.action_space = line

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        Path(self.role).touch()
        self.at, self.goal = self.np_random.uniform(-1, 1, (2, 1)).astype(np.float32)
        return self._observation(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        time.sleep({"eval": 0.003, "video": 0.01}.get(self.role, 0))
        self.at = np.clip(self.at + 0.2 * action, -1, 1)
        reward = float(self.compute_reward(self.at, self.goal, {}))
        return self._observation(), reward, False, False, {"is_success": True} if reward == 0 else {}

    def compute_reward(self, achieved: np.ndarray, desired: np.ndarray, info: Any) -> np.ndarray:
        return -1.0 * (abs(achieved - desired)[..., 0] > 0.1)

    def render(self) -> Any:
        return np.full((8, 8, 3), 127 * (1 + self.at[0]), np.uint8)

    def _observation(self) -> dict[str, np.ndarray]:
        return {"observation": self.at, "achieved_goal": self.at, "desired_goal": self.goal}


gymnasium.register("Beacon-v0", f"{__name__}:Beacon", max_episode_steps=23)
gymnasium.register("Quiz-v0", f"{__name__}:Quiz")
gymnasium.register("BlindCartPole-v0", blind_cartpole, max_episode_steps=500)
gymnasium.register("Lock-v0", f"{__name__}:Lock")
