"""Small environments written in JAX. Use them as env=jax_toys:<Name> env.backend=jax."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from gymnasium import spaces


@dataclass(frozen=True)
class Params:
    max_steps_in_episode: int = 100
    ends_at: int = 1000


class Counter:
    """Observes its step number beside noise. Each step earns 1, less the action's square."""

    default_params = Params()

    def observation_space(self, params):
        return spaces.Box(-9, 999, (2,))

    def action_space(self, params):
        return spaces.Box(-1, 1, (1,))

    def reset_env(self, key, params):
        return jnp.array([0, jax.random.normal(key)]), {"time": 0}

    def step_env(self, key, state, action, params):
        time = state["time"] + 1
        done = (time == params.ends_at) | (time >= params.max_steps_in_episode)
        return jnp.array([time, jax.random.normal(key)]), {"time": time}, 1 - action**2, done, {"success": time > 2}


class Odd(Counter):
    """Its steps have one thing `wrong`: a discrete value, a shape, a picture's scale or the reward."""

    def __init__(self, wrong="value"):
        self.wrong = wrong

    def observation_space(self, params):
        return spaces.Dict(at=spaces.Discrete(4), numbers=spaces.Box(-9, 9, (2,)), picture=spaces.Box(0, 1, (6, 6, 3)))

    def reset_env(self, key, params):
        return {"at": jnp.array(0), "numbers": jnp.zeros(2), "picture": jnp.zeros((6, 6, 3))}, {"time": 0}

    def step_env(self, key, state, action, params):
        time = state["time"] + 1
        observation = {
            "at": 4 * (time >= 3) * (self.wrong == "value"),
            "numbers": jnp.zeros(2 - (self.wrong == "shape")),
        }
        observation["picture"] = jnp.full((6, 6, 3), 255.0 * (self.wrong == "picture"))
        return observation, {"time": time}, jnp.ones(2 if self.wrong == "reward" else 1), False, {}


class Needle:
    """One step, with 20 actions of which one earns 1."""

    default_params = Params()

    def observation_space(self, params):
        return spaces.Box(-1, 1, (1,))

    def action_space(self, params):
        return spaces.Discrete(20)

    def reset_env(self, key, params):
        return jnp.zeros(1), {"time": 0}

    def step_env(self, key, state, action, params):
        return jnp.zeros(1), state, 1.0 * (action == 19), True, {}


class BraxState(NamedTuple):
    obs: dict
    reward: float
    done: float
    metrics: dict
    info: dict


class Hidden:
    """It has Brax's interface. Only `privileged_state` shows its reward, and it ends above `height`."""

    action_size = 1

    def __init__(self, height=9.0, repeats=1):
        self.height, self._config = height, {"episode_length": 4, "action_repeat": repeats}

    def reset(self, key):
        obs = {"state": jnp.zeros(1), "privileged_state": jax.random.normal(key, (1,))}
        return BraxState(obs, 0.0, 0.0, {"steps": 0.0}, {"key": key})

    def step(self, state, action):
        state.metrics["steps"] += 1
        state.obs["state"] += 1
        done = 1.0 * (state.obs["state"][0] > self.height)
        return state._replace(reward=state.obs["privileged_state"][0], done=done)
