"""Small environments written in JAX. Use them as env=jax_toys:<Name> env.backend=jax."""

from dataclasses import dataclass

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
