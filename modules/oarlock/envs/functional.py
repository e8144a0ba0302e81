"""An environment written in JAX, as two pure functions, and as a Gymnasium environment."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from oarlock.core import seeds
from oarlock.core.types import Array, Tree

_CHANNEL_COLOURS = np.array([[78, 121, 167], [242, 142, 43], [225, 87, 89], [118, 183, 178], [89, 161, 79]], np.uint8)


class Outcome(NamedTuple):
    """The result of one step of a JAX environment, with its next state."""

    observation: Tree
    state: Tree
    reward: Array
    terminated: Array
    truncated: Array
    info: dict[str, Array]


class Functional(ABC):
    """One instance of a JAX environment, as pure `reset` and `step` functions. `step` does not reset."""

    observation_space: spaces.Space
    action_space: spaces.Space
    time_limit: int | None
    privileged: tuple[str, ...] = ()  # the entries of its observation that are meant for critics alone

    @abstractmethod
    def reset(self, key: Array) -> tuple[Tree, Tree]:
        """An episode's first observation and state."""

    @abstractmethod
    def step(self, key: Array, state: Tree, action: Array) -> Outcome: ...

    def instance(self, render_mode: str | None = None) -> "FunctionalEnv":
        """A Gymnasium environment that steps with these functions."""
        return FunctionalEnv(self)


def with_types_of(before: Tree, after: Tree) -> Tree:
    """A step's new state in the types and shapes of the old one, as a compiled loop needs it."""
    return jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype).reshape(old.shape), after, before)


class FunctionalEnv(gymnasium.Env):
    """One instance of a JAX environment as a Gymnasium environment, for evaluation and videos.

    A grid is drawn from its observation.
    """

    def __init__(self, functional: Functional) -> None:
        self.observation_space, self.action_space = functional.observation_space, functional.action_space
        self.time_limit = functional.time_limit
        self.metadata = {
            "render_modes": ["rgb_array"] * (len(self.observation_space.shape or ()) == 3),
            "render_fps": 15,
        }
        self._functional, self._seed, self._steps = functional, 0, 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._seed, self._steps = seed, 0
        observation, self.state = _reset(self._functional, self._key())
        self._observation = jax.device_get(observation)
        return self._observation, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        outcome = _step(self._functional, self._key(), self.state, action)
        self.state, self._observation = outcome.state, jax.tree.map(np.asarray, outcome.observation)
        return self._observation, float(outcome.reward), bool(outcome.terminated), bool(outcome.truncated), outcome.info

    def render(self) -> Any:
        colours = _CHANNEL_COLOURS[self._observation.argmax(axis=-1) % len(_CHANNEL_COLOURS)]
        return colours * (self._observation.max(axis=-1, keepdims=True) > 0)

    def _key(self) -> np.ndarray:
        self._steps += 1
        return seeds.key_data(self._seed, "environment", self._steps)[0]


@jax.jit(static_argnums=0)
def _reset(functional: Functional, key_data: Array) -> tuple[Tree, Tree]:
    return functional.reset(seeds.as_keys(key_data))


@jax.jit(static_argnums=0)
def _step(functional: Functional, key_data: Array, state: Tree, action: Array) -> Outcome:
    return functional.step(seeds.as_keys(key_data), state, action)
