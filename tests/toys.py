"""Small environments with one oddity each. Use them as env=toys:<Name>-v0."""

import ctypes
import os
import re
import signal
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

from oarlock.core.launcher import launched

GOAL_KEYS = ("observation", "achieved_goal", "desired_goal")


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
            if not Path("fault_time").exists():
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
                case "segfault":
                    ctypes.string_at(0)
                case "sleep":
                    time.sleep(1000)
                case "hold_the_gil":
                    re.match("(a+)+$", "a" * 99 + "b")
                case "freeze":
                    os.kill(os.getpid(), signal.SIGSTOP)
                case "huge_reward":
                    reward = 1e30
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


class Cue(gymnasium.Env):
    """Shows a sign at the first step. The last step earns 1 for an action of that sign, and otherwise -1."""

    observation_space = spaces.Box(-1, 1, (2,))

    def __init__(self, discrete=False, steps=4):
        self.action_space, self.length = spaces.Discrete(2) if discrete else spaces.Box(-1, 1, (1,)), steps

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.sign, self.steps = self.np_random.choice([-1, 1]), 0
        return np.float32([self.sign, 0]), {}

    def step(self, action):
        self.steps += 1
        ended, is_right = self.steps == self.length, (np.sum(action) > 0) == (self.sign > 0)
        return np.float32([0, self.steps / self.length]), ended * (2.0 * is_right - 1), ended, False, {}


class Unsorted(gymnasium.Env):
    """One step, which earns the action's number. The entries of its observation are not in alphabetical order."""

    observation_space = spaces.Dict(
        [("z", spaces.Box(0, 1, (2,))), ("action_mask", spaces.Box(0, 1, (3,), np.int8)), ("a", spaces.Box(0, 1, (1,)))]
    )
    action_space = spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return {"z": np.zeros(2, "f4"), "action_mask": np.int8([0, 1, 1]), "a": np.ones(1, "f4")}, {}

    def step(self, action):
        return self.reset()[0], float(action), True, False, {}


class Static(gymnasium.Env):
    """Shows frames of noise, for 1 to 6 steps. From its step `stops_at` on, counted over episodes, it has no stack."""

    action_space = spaces.Discrete(2)

    def __init__(self, shape, stops_at=np.inf):
        self.observation_space, self.stops_at, self.steps = spaces.Box(0, 255, shape, np.uint8), stops_at, 0

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.left, self.frames = self.np_random.integers(1, 7), self.noise()
        return self.frames, {}

    def step(self, action):
        self.steps, self.left = self.steps + 1, self.left - 1
        kept = self.frames[1:] if self.steps < self.stops_at else self.noise()[1:]
        self.frames = np.concatenate([kept, self.noise()[:1]])
        return self.frames, 0.0, self.left == 0, False, {}

    def noise(self):
        return self.np_random.integers(256, size=self.observation_space.shape, dtype=np.uint8)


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


class Tagged(Counter):
    def __init__(self, ends_at=3):
        super().__init__(ends_at)

    def step(self, action):
        return *super().step(action)[:4], {"level": self.np_random_seed}


class Wordy(Counter):
    observation_space = spaces.Text(5)


class Unseeded(Counter):
    def step(self, action):
        self.obs[1] = np.random.default_rng().random()
        return super().step(action)


class Bits(gymnasium.Env):
    """Set bits to match a goal, one flip per step. A match earns 0 and ends the episode; any other step costs 1."""

    def __init__(self, size=10):
        self.observation_space = spaces.Dict(dict.fromkeys(GOAL_KEYS, spaces.MultiBinary(size)))
        self.action_space, self.size = spaces.Discrete(size), size

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.bits, self.goal = self.np_random.integers(2, size=(2, self.size), dtype=np.int8)
        self.steps = 0
        return dict(zip(GOAL_KEYS, (self.bits, self.bits, self.goal), strict=True)), {}

    def step(self, action):
        self.bits[action] ^= 1
        self.steps += 1
        obs, match = (
            dict(zip(GOAL_KEYS, (self.bits, self.bits, self.goal), strict=True)),
            (self.bits == self.goal).all(),
        )
        return obs, match - 1.0, match, self.steps == self.size, {"is_success": match}

    def compute_reward(self, achieved, desired, info):
        return (achieved == desired).all(axis=-1) - 1.0


class Line(gymnasium.Env):
    """Walks 0, 1, 2... from a start of its own. Being at the goal earns 5, less a toll that is in the step's info."""

    observation_space = spaces.Dict(dict.fromkeys(GOAL_KEYS, spaces.Box(-np.inf, np.inf, (1,))))
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, lengths=(3,), goal=-1, crashes=False, ends=False, wall=np.inf):
        self.lengths, self.goal, self.crashes, self.ends, self.episode = lengths, goal, crashes, ends, -1
        self.wall, self.asked = wall, False

    def reset(self, seed=None, options=None):
        self.episode += 1
        self.at = 100 * self.episode
        return self._obs(), {}

    def step(self, action):
        assert not self.asked, "the rules were asked of an instance that trains"
        self.at += 1
        info = {"toll": self.at % 100 / 8, "note": "text"} | ({"bump": 9} if self.at > self.wall else {})
        last = self.at % 100 == self.lengths[self.episode % len(self.lengths)]
        ended = (self.ends and self.at == self.goal) or (self.crashes and last)
        return self._obs(), 5 * (self.at == self.goal) - info["toll"], ended, last, info

    def _obs(self):
        return dict(zip(GOAL_KEYS, np.float32([[self.at], [min(self.at, self.wall)], [self.goal]]), strict=True))

    def compute_reward(self, achieved, desired, info):
        self.asked = True
        return 5 * (achieved == desired)[..., 0] - info["toll"] - info.get("bump", 0)

    def compute_terminated(self, achieved, desired, info):
        return self.ends and bool(np.linalg.norm(achieved - desired) == 0)  # one answer for a batch, like the mazes


class Spot(gymnasium.Env):
    """One step: say in which half of a picture the spot is, or name the other half if a number says so."""

    observation_space = spaces.Dict(picture=spaces.Box(0, 255, (2, 6, 6), np.uint8), swap=spaces.Box(-1, 1, (1,)))
    action_space = spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        row, column, swap = self.np_random.integers([6, 6, 2])
        self.obs = {"picture": np.zeros((2, 6, 6), np.uint8), "swap": np.float32([2 * swap - 1])}
        self.obs["picture"][1, row, column], self.answer = 255, int(column > 2) ^ swap
        return self.obs, {}

    def step(self, action):
        return self.obs, float(action == self.answer), True, False, {}


class Signal(gymnasium.Env):
    """Two steps. The first lights the half that it names; the second earns 1 if that was the bright one, or else -1."""

    observation_space, action_space = spaces.Box(0, 255, (4, 4, 1), np.uint8), spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.frame, self.side, self.named = np.zeros((4, 4, 1), np.uint8), self.np_random.integers(2), None
        self.frame[:2, 2 * self.side : 2 * self.side + 2] = 255
        return self.frame, {}

    def step(self, action):
        if self.named is not None:
            self.frame[:] = 255 * (self.named == self.side)
            return self.frame, 1 if self.named == self.side else -1, True, False, {}
        self.named, self.frame[2:, 2 * action : 2 * action + 2] = action, 255
        return self.frame, 0, False, False, {}


class Menu(gymnasium.Env):
    """Mixed actions. Earns 1 at each step for the dish shown at the start, less its amount's distance from 3.

    One dish is off the menu at each step, and all are at step `closed_at`.
    """

    action_space = spaces.Dict(amount=spaces.Box(0, 4, (1,)), order=spaces.Tuple([spaces.Discrete(3, start=1)]))

    def __init__(self, length=3, salt=0.0, mask_in="info", closed_at=None):
        self.length, self.salt, self.mask_in, self.closed_at = length, salt, mask_in, closed_at
        self.observation_space = spaces.Box(0, 9, (4,))
        if mask_in == "observation":
            self.observation_space = spaces.Dict(shown=self.observation_space, action_mask=spaces.MultiBinary(3))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.dish, self.steps = self.np_random.integers(3), 0
        return self._seen()

    def step(self, action):
        assert self.action_space.contains(action) and self.mask[action["order"][0] - 1]
        self.steps += 1
        reward = (action["order"][0] - 1 == self.dish) - abs(action["amount"][0] - 3) / 4
        observation, info = self._seen()
        facts = {"bill": {"salt": self.salt}, "waiter": "text", "table": np.zeros(2)}
        return observation, reward, self.steps == self.length, False, info | facts

    def _seen(self):
        self.mask = np.arange(3) != (self.dish + self.np_random.integers(1, 3)) % 3
        self.mask &= self.steps not in (self.closed_at, self.length)
        shown = np.float32([*np.eye(3)[self.dish] * (self.steps == 0), self.salt])
        if self.mask_in == "steps" and self.steps == 0:
            self.mask[:] = True
            return shown, {}
        if self.mask_in == "observation":
            return {"shown": shown, "action_mask": self.mask.astype(np.int8)}, {}
        return shown, {"action_mask": {"order": (self.mask,)}}


class Secret(gymnasium.Env):
    """One step, which earns 1 for naming the sign of `hint`, plus a `secret` that only a critic has any use for."""

    observation_space = spaces.Dict(hint=spaces.Box(-1, 1, (1,)), secret=spaces.Box(-1, 1, (2,)))
    action_space = spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        numbers = self.np_random.uniform(-1, 1, 3).astype(np.float32)
        self.obs = {"hint": numbers[:1], "secret": numbers[1:]}
        return self.obs, {}

    def step(self, action):
        return self.obs, (action == (self.obs["hint"][0] > 0)) + 5 * self.obs["secret"][0], True, False, {}


class Safe(gymnasium.Env):
    """Earns 1 for twelve right digits in a row, and starts over at a wrong one. One guess in 17 million opens it."""

    CODE = (2, 0, 3, 1, 1, 3, 0, 2, 3, 0, 1, 2)
    POSITIONS = np.eye(len(CODE) + 1, dtype=np.float32)
    observation_space = spaces.Box(0, 1, (len(POSITIONS),))
    action_space = spaces.Discrete(4)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.right = self.steps = 0
        return self.POSITIONS[0], {}

    def step(self, action):
        self.right = self.right + 1 if action == self.CODE[self.right] else 0
        self.steps += 1
        opened = self.right == len(self.CODE)
        return self.POSITIONS[self.right], float(opened), opened, self.steps == 50, {}


class Signalling(gymnasium.Wrapper):
    def __init__(self, env, name, at, rank):
        super().__init__(env)
        self.number, self.steps_left = getattr(signal, name), at if rank == launched()[1] else 0

    def step(self, action):
        self.steps_left -= 1
        if self.steps_left == 0 and Path("armed").exists():
            Path("armed").unlink()
            os.kill(os.getpid(), self.number)
        return super().step(action)


_TOYS = Counter, Faulty, Guess, Cue, Static, Slow, Wordy, Unseeded, Bits, Line, Spot, Menu, Tagged, Signal, Secret, Safe
for _toy in (*_TOYS, Unsorted):
    gymnasium.register(f"{_toy.__name__}-v0", _toy)
