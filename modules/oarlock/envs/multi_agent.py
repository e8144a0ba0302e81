"""An environment of many agents, with PettingZoo's parallel interface, as one Gymnasium environment."""

import importlib
from collections import defaultdict
from collections.abc import Callable, Mapping
from statistics import fmean
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

from oarlock.core.errors import OarlockError
from oarlock.core.types import Observation
from oarlock.envs.boundary import ObservationCheck, as_flag, as_info, as_number, require_reset, require_step
from oarlock.envs.infos import SUCCESS_KEYS, numbers_in, success_of
from oarlock.envs.settings import PETTINGZOO
from oarlock.envs.spaces.observations import Observations, Writer

MOST_AGENTS = 4096
STATE = "state"  # the entry of an observation that env.state adds


class JointStep(NamedTuple):
    """One step of all an environment's agents. Arrays are [agent], in the order of `possible_agents`."""

    observations: dict[int, Any]  # of the agents that act next or have just left
    acting: np.ndarray  # in the next step
    first: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray


def find_maker(env_id: str) -> Callable[..., Any]:
    """Import the module that a `pettingzoo:` id names, and return its `parallel_env` function.

    The names of PettingZoo's own modules need not begin with the package's.
    """
    name = env_id.removeprefix(PETTINGZOO)
    if name.partition(".")[0] in ("atari", "butterfly", "classic", "sisl"):
        name = f"pettingzoo.{name}"
    try:
        return importlib.import_module(name).parallel_env
    except (ImportError, ValueError, TypeError) as error:
        raise OarlockError(
            f"env={env_id}: {error}. Install it (MPE's tasks come with pip install '.[pettingzoo]'), work in its "
            "folder, or put that on PYTHONPATH."
        ) from error
    except AttributeError as error:
        raise OarlockError(f"env={env_id} needs a module with a parallel_env function: {error}.") from error


class MultiAgentEnv(gymnasium.Env):
    """A PettingZoo parallel environment as one Gymnasium environment.

    An action is a tuple with an entry for every possible agent, and a reward is the mean of the agents' rewards.

    An episode lasts until no agent is left. `observation_space` is that of one agent, without its mask.
    """

    check: ObservationCheck  # of each agent's observations; its maker sets it

    def __init__(self, env: Any, name: str, with_state: bool = False) -> None:
        """`with_state` adds the environment's `state()` to each agent's observation."""
        self.agents = list(getattr(env, "possible_agents", ()))
        if not 0 < len(self.agents) <= MOST_AGENTS:
            raise OarlockError(f"{name} must list its possible_agents, and have 1 to {MOST_AGENTS:,} of them.")
        for kind in ("observation", "action"):
            first, *others = map(getattr(env, f"{kind}_space"), self.agents)
            for agent, other in zip(self.agents[1:], others, strict=True):
                if other != first:
                    raise OarlockError(
                        f"The agents of {name} share one policy, so they need the same spaces. But the {kind}s of "
                        f"{self.agents[0]} are {first}, and those of {agent} {other}."
                    )
        self.observation_space = env.observation_space(self.agents[0])
        if with_state:
            self.observation_space = _space_with_state(self.observation_space, env, name)
        self.action_space = spaces.Tuple([env.action_space(self.agents[0])] * len(self.agents))
        self.metadata, self.time_limit = getattr(env, "metadata", {}), getattr(env.unwrapped, "max_cycles", None)
        self.render, self.close = env.render, env.close  # type: ignore[method-assign]
        self.env, self._name, self._with_state = env, name, with_state
        self._numbers = {agent: number for number, agent in enumerate(self.agents)}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[JointStep, dict[str, Any]]:
        """Start an episode for all agents. The info is that of the first agent."""
        observations, infos = require_reset(self.env.reset(seed=seed, options=options), self._name)
        if not self.env.agents:
            raise OarlockError(f"{self._name} has no agents after a reset.")
        self.last_infos: dict[Any, Any] = {}
        self._acting = np.zeros(len(self.agents), bool)
        return self._joint_step(observations, {}, {}, {}, infos), self.last_infos[self.env.agents[0]]

    def step(self, action: Any) -> tuple[JointStep, float, bool, bool, dict[str, Any]]:
        actions = {agent: action[self._numbers[agent]] for agent in self.env.agents}
        *outcome, infos = require_step(self.env.step(actions), self._name)
        if not all(isinstance(each, Mapping) for each in outcome):
            raise OarlockError(f"{self._name} gave a value from step that is not a dict by agent.")
        observations, rewards, terminations, truncations = outcome
        joint = self._joint_step(observations, rewards, terminations, truncations, as_info(infos, self._name))
        over = not (joint.acting & ~joint.terminated & ~joint.truncated).any()
        truncated = over and bool(joint.truncated.any())
        return (
            joint,
            float(joint.reward.mean()),
            over and not truncated,
            truncated,
            self._mean_info() if over else {},
        )

    def _joint_step(
        self, observations: Any, rewards: Any, terminations: Any, truncations: Any, infos: Any
    ) -> JointStep:
        for agent in set(self.env.agents) - (self._numbers.keys() & observations.keys()):
            raise OarlockError(f"{self._name}'s agent {agent} has no observation, or is not among its possible_agents.")

        def by_agent(values: Mapping[Any, Any], name: str, accept: Callable) -> np.ndarray:
            return np.array([accept(values.get(agent, False), name, self._name) for agent in self.agents])

        if self._with_state:
            state = {STATE: self.env.state()}
            observations = {agent: as_entries(own) | state for agent, own in observations.items()}
        present = set(self.env.agents)
        acted, acting = self._acting, np.array([agent in present for agent in self.agents])
        truncated = acted & by_agent(truncations, "truncated", as_flag)
        # One may leave without a word.
        terminated = acted & (by_agent(terminations, "terminated", as_flag) | ~(acting | truncated))
        seen, ended = {}, terminated | truncated
        for number in (acted | acting).nonzero()[0].tolist():
            if (agent := self.agents[number]) in observations:
                self.last_infos[agent] = as_info(infos.get(agent), self._name)
                try:
                    seen[number] = self.check(observations[agent], self.last_infos[agent], ended[number])
                except OarlockError as error:
                    raise OarlockError(f"{error} That was for its agent {agent}.") from None
        self._acting = acting
        return JointStep(seen, acting, ~acted | ended, by_agent(rewards, "reward", as_number), terminated, truncated)

    def _mean_info(self) -> dict[str, float]:
        """The means over the agents that have a number. Success is over all, as one that does not tell has failed."""
        values = defaultdict(list)
        for info in self.last_infos.values():
            for name, value in numbers_in(info).items():
                values[name].append(value)
        means = {name: fmean(each) for name, each in values.items()}
        successes = [success_of(info, self._name) for info in self.last_infos.values()]
        return means | {key: fmean(each or 0.0 for each in successes) for key in SUCCESS_KEYS if key in means}


def as_entries(observation: Any) -> dict[str, Any]:
    """An agent's observation, or its space, as a dict that further entries can join."""
    return dict(observation) if isinstance(observation, Mapping) else {"observation": observation}


def _space_with_state(own: spaces.Space, env: Any, name: str) -> spaces.Dict:
    entries, state_space = as_entries(own), getattr(env, "state_space", None)
    if not isinstance(state_space, spaces.Space):
        raise OarlockError(
            f"env.state=true, which agent=mappo sets, needs a state() and a state_space, and {name} lacks those."
        )
    if STATE in entries:
        raise OarlockError(f"The observations of {name} have an entry `{STATE}` already. Set env.state=false.")
    return spaces.Dict([*entries.items(), (STATE, state_space)])


def multi_agent_writer(observations: Observations, obs: Observation, fields: Mapping[str, np.ndarray]) -> Writer:
    """Make a function that copies a `JointStep` into its environment's columns of `obs` and of the `fields`.

    Absent agents see zeros.
    """
    write_one = observations.writer(obs)

    def write(position: int, joint: JointStep) -> None:
        columns = slice(position * len(joint.acting), (position + 1) * len(joint.acting))
        for array in obs.values():
            array[columns] = 0
        for number, observation in joint.observations.items():
            write_one(columns.start + number, observation)
        by_name = joint._asdict()
        for name, array in fields.items():
            array[columns] = by_name[name]

    return write
