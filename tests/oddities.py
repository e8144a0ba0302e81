"""Environments that break Gymnasium's rules, or bend them, as users' own do. Use them as env=oddities:<Name>-v0."""

import ctypes
import os
import signal
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

SPACES = {
    "box": spaces.Box(-9, 9, (3,)),
    "discrete": spaces.Discrete(4),
    "grid": spaces.MultiDiscrete([4, 4]),
    "nested": spaces.Dict(parts=spaces.Tuple([spaces.Box(-9, 9, (3,)), spaces.Discrete(4, start=1)])),
    "picture": spaces.Box(0, 255, (6, 6, 1), np.uint8),
    "unit_picture": spaces.Box(0, 1, (6, 6, 3)),
    "float_picture": spaces.Box(0, 255, (3, 40, 40)),
}
USUAL = {name: np.ones(space.shape, space.dtype) for name, space in SPACES.items() if space.shape is not None}
USUAL["nested"] = {"parts": (USUAL["box"], 1)}
# By name: the space, and what replaces part of a step's outcome.
ODD = {
    "none": ("box", {}),
    "short": ("box", {"observation": np.ones(1, "f4")}),
    "long": ("box", {"observation": np.ones(5, "f4")}),
    "column": ("box", {"observation": np.ones((3, 1))}),
    "list": ("box", {"observation": [1, 1, 1]}),
    "words": ("box", {"observation": ["a", "b", "c"]}),
    "nothing": ("box", {"observation": None}),
    "hole": ("box", {"observation": np.float32([1, np.nan, 1])}),
    "above": ("discrete", {"observation": 4}),
    "below": ("discrete", {"observation": -1}),
    "between": ("discrete", {"observation": 1.5}),
    "spilling": ("grid", {"observation": np.array([4, 0])}),
    "nested_short": ("nested", {"observation": {"parts": ([1], 1)}}),
    "nested_below": ("nested", {"observation": {"parts": (USUAL["box"], 0)}}),
    "nested_missing": ("nested", {"observation": {"other": 1}}),
    "dim_picture": ("picture", {"observation": np.full((6, 6, 1), 0.5)}),
    "bright_picture": ("unit_picture", {"observation": np.full((6, 6, 3), 200, np.uint8)}),
    "float_picture": ("float_picture", {}),
    "array_reward": ("box", {"reward": np.ones(1)}),
    "two_rewards": ("box", {"reward": np.ones(2)}),
    "no_reward": ("box", {"reward": None}),
    "two_flags": ("box", {"terminated": np.zeros(2, bool)}),
    "array_flag": ("box", {"terminated": np.zeros(1, bool)}),
    "no_info": ("box", {"info": None}),
    "list_info": ("box", {"info": [1]}),
    "text_success": ("box", {"info": {"success": "yes"}}),
    "nan_success": ("box", {"info": {"is_success": float("nan")}}),
}


class Odd(gymnasium.Env):
    """Each step earns 1. From an episode's third step on, the outcome is odd, in all instances or those of a role."""

    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, odd="none", only=None, slot=None, role=None, size=None):
        space, self.changes = ODD[odd]
        self.observation_space, self.usual, self.size = SPACES[space], USUAL[space], size
        self.shape = (1,) + size if isinstance(size, list | tuple) else None  # noqa: RUF005 (a list must fail)
        self.changes = self.changes if only in (None, role) else {}
        if role:
            with Path("places").open("a") as places:
                places.write(f"{role} {slot}\n")

    def reset(self, seed=None, options=None):
        self.steps = 0
        return self.usual, {}

    def step(self, action):
        self.steps += 1
        outcome = {"observation": self.usual, "reward": 1.0, "terminated": False, "truncated": False, "info": {}}
        return tuple((outcome | self.changes if self.steps >= 3 else outcome).values())


class OldGym(Odd):
    def __init__(self, old):
        super().__init__()
        if old == "no_seed":
            self.reset = lambda: (self.usual, {})
            self.reset.__qualname__ = "OldGym.reset"
        elif old == "bare_reset":
            self.reset = lambda seed=None, options=None: self.usual
        else:
            self.step = lambda action: (self.usual, 1.0, False, {})


class Frames(Odd):
    """Every frame has a white left half and a black right half, in one of many forms."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, form="bytes", render_mode=None):
        super().__init__()
        self.form = form

    def render(self):
        if self.form == "segfault":
            ctypes.string_at(0)
        if self.form == "signal" and self.steps == 1:
            os.kill(os.getpid(), signal.SIGTERM)
        frame = np.zeros((31, 40 + 20 * (self.form == "growing" and self.steps > 0), 4), np.uint8)
        frame[:, : frame.shape[1] // 2] = 255 * (os.environ["SDL_VIDEODRIVER"] != "dummy")  # as highway-env does
        rgb = frame[..., :3]
        forms = {"unit": rgb / 254.99 - 1e-8, "floats": rgb * 1.0, "grey": rgb[..., 0], "first": rgb.transpose(2, 0, 1)}
        return (forms | {"none": None, "flat": rgb.ravel(), "negative": rgb - 128.0}).get(self.form, frame)


class Lottery(Odd):
    """A quarter of the episodes end in a win, which earns 1. Only a win is reported; a loss earns `consolation`."""

    def __init__(self, chance=0.25, consolation=0.0):
        super().__init__()
        self.chance, self.consolation = chance, consolation

    def reset(self, seed=None, options=None):
        self.wins = np.random.default_rng(seed).random() < self.chance
        return super().reset()

    def step(self, action):
        return self.usual, float(self.wins) or self.consolation, True, False, {"is_success": True} if self.wins else {}


class Goal(gymnasium.Env):
    """A goal task whose info has a field that changes its form. Its rules read that field if `reads`."""

    observation_space = spaces.Dict(dict.fromkeys(("observation", "achieved_goal", "desired_goal"), Odd.action_space))
    action_space = Odd.action_space

    def __init__(self, extra="list", reads=False):
        self.extra, self.reads = extra, reads

    def reset(self, seed=None, options=None):
        self.steps = 0
        return dict.fromkeys(self.observation_space, np.zeros(1, "f4")), {}

    def step(self, action):
        self.steps += 1
        late = {"text": "slow", "none": None, "list": [], "array": np.arange(self.steps)}[self.extra]
        info = {"extra": late if self.steps > 2 or self.extra in ("list", "array") else 0}
        return dict.fromkeys(self.observation_space, np.zeros(1, "f4")), -1.0, False, False, info

    def compute_reward(self, achieved, desired, info):
        return -np.ones(achieved.shape[:-1]) - (info["extra"] if self.reads else 0)


class PlusHundred(gymnasium.RewardWrapper):
    def reward(self, reward):
        return reward + 100


WORLD = {"steps": 0, "clients": 0}


class Shared(Frames):
    """All instances drive one simulator, whose episodes have 10 steps that earn 1. It may take one client only."""

    def __init__(self, one_client=False, render_mode=None):
        if one_client and WORLD["clients"]:
            raise RuntimeError("the simulator has a client")
        super().__init__()
        WORLD["clients"] += 1

    def reset(self, seed=None, options=None):
        WORLD["steps"] = 0
        return super().reset()

    def step(self, action):
        WORLD["steps"] += 1
        return self.usual * WORLD["steps"] / 10, 1.0, WORLD["steps"] >= 10, False, {}

    def close(self):
        WORLD["clients"] -= 1


class Forgetful(Odd):
    """Counts its episodes, and shows the count from an episode's start."""

    episodes = 0

    def reset(self, seed=None, options=None):
        self.episodes += 1
        self.usual = np.float32([self.episodes % 7, 0, 0])
        return super().reset()


class Remembering(Forgetful):
    def checkpoint_state(self):
        return {"episodes": np.array([self.episodes])}

    def restore_checkpoint_state(self, state):
        self.episodes = int(state["episodes"][0])


class Unsavable(Remembering):
    def checkpoint_state(self):
        return {"file": Path()}


class Wide(Odd):
    """Its observations have 8,000 bytes, and its episodes `length` steps."""

    def __init__(self, length=4, ballast=0):
        super().__init__()
        self.observation_space, self.usual, self.length = spaces.Box(-1, 1, (2000,)), np.ones(2000, "f4"), length
        self.ballast = np.ones(ballast, np.uint8)

    def step(self, action):
        return *super().step(action)[:2], self.steps == self.length, False, {}


class Rounds(gymnasium.Env):
    """Three episodes of an environment that it holds are one of its own."""

    def __init__(self):
        self.env = gymnasium.make("Odd-v0")
        self.observation_space, self.action_space = self.env.observation_space, self.env.action_space

    def reset(self, seed=None, options=None):
        return self.env.reset()

    def step(self, action):
        observation, reward, _, over, info = self.env.step(action)
        return self.env.reset()[0] if over else observation, reward, False, False, info


class Unpacking(gymnasium.Wrapper):
    def step(self, action):
        _, _ = self.env.step(action)[0]


class Fragile(Odd):
    """While the file `armed` exists, the evaluation raises once the training has taken `at` steps in a slot."""

    trained = 0

    def __init__(self, slot, role, at=0):
        super().__init__()
        self.role, self.at, self.taken = role, at, 0

    def reset(self, seed=None, options=None):
        if self.role == "eval" and Fragile.trained >= self.at and Path("armed").exists():
            raise RuntimeError("evaluation broke")
        return super().reset()

    def step(self, action):
        if self.role == "train":
            Fragile.trained = self.taken = self.taken + 1
        return super().step(action)


for _odd in (Odd, OldGym, Frames, Lottery, Goal, Forgetful, Remembering, Unsavable, Fragile):
    gymnasium.register(f"{_odd.__name__}-v0", _odd, max_episode_steps=4)
gymnasium.register("Rounds-v0", Rounds, max_episode_steps=12)
gymnasium.register("Wide-v0", Wide)
gymnasium.register("Shared-v0", Shared)
gymnasium.register("Endless-v0", Odd)
gymnasium.register("BareOldGym-v0", OldGym)
