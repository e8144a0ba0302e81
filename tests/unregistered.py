"""Environments, wrappers and hooks that no registry knows. Use them as env=unregistered:<Name>."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Harvest(gymnasium.Env):
    """Five steps, each of which earns 10 + 2.5 * action. It observes the steps that are left, and reports them."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    observation_space = spaces.Discrete(6)
    action_space = spaces.Box(0, 4, (1,))

    def __init__(self, base=10):
        self.base = base

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 5
        return self.left, {}

    def step(self, action):
        self.left -= 1
        info = dict.fromkeys(("sum", "mean", "max", "min", "last", "plain"), self.left) | {"deep": {"one": 1}}
        info |= {"rare": 1} if self.left == 2 and self.np_random.random() < 0.5 else {}
        return self.left, self.base + 2.5 * float(action[0]), self.left == 0, False, info

    def render(self):
        assert self.render_mode == "rgb_array"
        return np.full((8, 8, 3), 40 * self.left, np.uint8)


class CartPole(Harvest):
    """It has the name of a registered environment."""


def make_harvest(base=20):
    return Harvest(base)


class Bonus(gymnasium.RewardWrapper):
    def reward(self, reward):
        return reward + 100


def finish_on_last_rank(run, progress, at):
    if run.comm.rank == run.comm.size - 1 and progress.timesteps >= at:
        run.finish()
