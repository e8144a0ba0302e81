"""An environment written in JAX, with gymnax's interface, as two pure functions."""

import dataclasses
import warnings
from typing import Any, NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from oarlock.core import seeds
from oarlock.core.errors import OarlockError, suggest
from oarlock.core.plain import with_tuples
from oarlock.core.settings import locate
from oarlock.core.types import Array, Tree
from oarlock.envs.boundary import as_info, require_single
from oarlock.envs.settings import EnvSettings

_LIMIT = "max_steps_in_episode"
# These of gymnax's tasks observe the time, and their horizon is the task's own end, which nothing follows.
_ENDED_BY_THEIR_HORIZON = (
    *("DiscountingChain-bsuite", "BernoulliBandit-misc", "GaussianBandit-misc"),
    *("PointRobot-misc", "MetaMaze-misc"),
)
_CHANNEL_COLOURS = np.array([[78, 121, 167], [242, 142, 43], [225, 87, 89], [118, 183, 178], [89, 161, 79]], np.uint8)


class Outcome(NamedTuple):
    """The result of one step of a JAX environment, with its next state."""

    observation: Tree
    state: Tree
    reward: Array
    terminated: Array
    truncated: Array
    info: dict[str, Array]


class Functional:
    """A JAX environment with gymnax's interface, as pure `reset` and `step` functions for one instance.

    `env.kwargs` change the environment's parameters where they name one, and otherwise go to its constructor.
    """

    def __init__(self, settings: EnvSettings) -> None:
        is_own = any(sign in settings.id for sign in ":.<")
        make = locate(settings.id, "env") if is_own else _from_gymnax(settings.id)
        if is_own and not (isinstance(make, type) and hasattr(make, "reset_env")):
            raise OarlockError(f"env={settings.id} is not a class with gymnax's reset_env and step_env.")
        typed = with_tuples(settings.kwargs)
        kwargs = {_LIMIT if name == "max_episode_steps" else name: value for name, value in typed.items()}
        self._name, self._bootstraps = settings.id, settings.id not in _ENDED_BY_THEIR_HORIZON
        default = make()
        changes = {name: kwargs.pop(name) for name in list(kwargs) if hasattr(default.default_params, name)}
        for name, value in changes.items():  # JAX does not mix the two in lax.select
            if type(value) is int and type(getattr(default.default_params, name)) is float:
                changes[name] = float(value)
        self._env = make(**kwargs) if kwargs else default
        self._params = dataclasses.replace(self._env.default_params, **changes)
        limit = getattr(self._params, _LIMIT, None)
        self.time_limit = None if limit is None else int(limit)  # some of gymnax's own have a float
        self.action_space = _space(self._env.action_space(self._params))
        self.observation_space = _space(self._env.observation_space(self._params))
        given = jax.eval_shape(self.reset, jax.random.key(0))[0]
        box = self.observation_space
        if isinstance(box, spaces.Box) and box.shape != given.shape:  # as several of gymnax's own have it
            self.observation_space = spaces.Box(-np.inf, np.inf, given.shape)

    def reset(self, key: Array) -> tuple[Tree, Tree]:
        outcome = self._env.reset_env(key, self._params)
        if not (isinstance(outcome, tuple | list) and len(outcome) == 2):
            raise OarlockError(f"{self._name}'s reset_env must return (observation, state).")
        return outcome[0], outcome[1]

    def step(self, key: Array, state: Tree, action: Array) -> Outcome:
        outcome = self._env.step_env(key, state, action, self._params)
        if not (isinstance(outcome, tuple | list) and len(outcome) == 5):
            raise OarlockError(f"{self._name}'s step_env must return (observation, state, reward, done, info).")
        observation, after, reward, done, info = outcome
        for name, value in {"reward": reward, "done": done}.items():
            require_single(jnp.shape(value), name, self._name)
        info, terminated = as_info(info, self._name), done
        if self.time_limit is not None and self._bootstraps:
            # gymnax has one flag for both kinds of ending. The compiler merges what these two calls have in common.
            endless = dataclasses.replace(self._params, **{_LIMIT: 2**31 - 1})
            terminated = self._env.step_env(key, state, action, endless)[3]
        done, terminated = (jnp.asarray(flag, bool).reshape(()) for flag in (done, terminated))
        after = jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype).reshape(old.shape), after, state)
        reward = jnp.asarray(reward, jnp.float32).reshape(())
        return Outcome(observation, after, reward, done & terminated, done & ~terminated, info)


class FunctionalEnv(gymnasium.Env):
    """One instance of a JAX environment as a Gymnasium environment, for evaluation and videos.

    A grid is drawn from its observation.
    """

    def __init__(self, functional: Functional, render_mode: str | None = None) -> None:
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


def _from_gymnax(name: str) -> Any:
    try:
        import gymnax
    except ImportError as error:
        raise OarlockError(
            f"env={name} with env.backend=jax needs an extra ({error}): pip install '.[gymnax]'. "
            "Name an environment of your own as MODULE:CLASS."
        ) from error
    if name not in gymnax.registered_envs:
        raise OarlockError(f"gymnax has no {name}. {suggest(name, gymnax.registered_envs)}")
    warnings.filterwarnings("ignore", "scatter inputs have incompatible types")  # in gymnax's MinAtar games
    return lambda **kwargs: gymnax.make(name, **kwargs)[0]


def _space(space: Any) -> spaces.Space:
    if isinstance(space, spaces.Space):
        return space
    if hasattr(space, "n"):
        return spaces.Discrete(space.n)
    if hasattr(space, "low"):
        shape = np.empty(space.shape).shape
        low, high = (np.resize(np.asarray(end, "f4"), shape) for end in (space.low, space.high))
        return spaces.Box(low, high)
    if isinstance(space.spaces, dict):
        return spaces.Dict({name: _space(part) for name, part in space.spaces.items()})
    return spaces.Tuple(map(_space, space.spaces))
