"""Small PettingZoo environments. Use them as env=pettingzoo:multi_agent_toys."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Shifts(ParallelEnv):
    """Each agent is shown a digit as it comes in, and earns 1 for each step at which it names it.

    `early` leaves after step 2 and is back after step 4, `late` joins after step 3, and step 6 is the time limit.
    An action is never legal if it is the one after the digit.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012
    possible_agents = ("steady", "early", "late")
    max_cycles = 6

    def __init__(self, odd_one=False, masked=True, short=None, render_mode=None):
        self.odd_one, self.masked, self.short = odd_one, masked, short

    def observation_space(self, agent):
        return spaces.Box(0, 9, (4,))

    def action_space(self, agent):
        return spaces.Discrete(3 + (self.odd_one and agent == "late"))

    def reset(self, seed=None, options=None):
        self.random, self.steps, self.agents, self.digits = np.random.default_rng(seed), 0, [], {}
        return self._seen([], ["steady", "early"])

    def step(self, actions):
        assert list(actions) == self.agents
        assert not self.masked or all(action != (self.digits[agent] + 1) % 3 for agent, action in actions.items())
        self.steps += 1
        rewards = {agent: float(action == self.digits[agent]) for agent, action in actions.items()}
        terminated = {agent: (agent, self.steps) == ("early", 2) for agent in actions}
        truncated = dict.fromkeys(actions, self.steps == 6)
        self.agents = [agent for agent in actions if not terminated[agent] and not truncated[agent]]
        observations, infos = self._seen(actions, {3: ["late"], 4: ["early"]}.get(self.steps, []))
        return observations, rewards, terminated, truncated, infos

    def _seen(self, old, new):
        self.agents += new
        self.digits |= {agent: int(self.random.integers(3)) for agent in new}
        shown = {agent: np.eye(3)[self.digits[agent]] * (agent in new) for agent in (*old, *new)}
        masks = {agent: {"action_mask": np.arange(3) != (self.digits[agent] + 1) % 3} for agent in shown}
        infos = {agent: {"clock": {"steps": self.steps}} | (masks[agent] if self.masked else {}) for agent in shown}
        seen = {agent: np.float32([*digit, self.steps]) for agent, digit in shown.items()}
        return {agent: own[:1] if agent == self.short else own for agent, own in seen.items()}, infos

    def render(self):
        return np.full((16, 16, 3), 40 * self.steps, np.uint8)


class Lottery(ParallelEnv):
    """Two agents earn, at each of 3 steps, a prize that only `state()` shows, and a little more for the action 1."""

    metadata = {}  # noqa: RUF012
    possible_agents = ("one", "two")
    state_space = spaces.Box(-1, 1, (1,))
    max_cycles = 3

    def observation_space(self, agent):
        return spaces.Box(0, 3, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.prize, self.steps, self.agents = np.random.default_rng(seed).uniform(-1, 1), 0, [*self.possible_agents]
        return self._for_all(np.float32([0])), self._for_all({})

    def step(self, actions):
        self.steps += 1
        self.agents = self.agents * (self.steps < 3)
        rewards = {agent: self.prize + 0.1 * action for agent, action in actions.items()}
        seen, ended = self._for_all(np.float32([self.steps])), self._for_all(self.steps == 3)
        return seen, rewards, ended, self._for_all(False), self._for_all({})

    def state(self):
        return np.float32([self.prize])

    def _for_all(self, value):
        return dict.fromkeys(self.possible_agents, value)


def parallel_env(lottery=False, **kwargs):
    return Lottery() if lottery else Shifts(**kwargs)
