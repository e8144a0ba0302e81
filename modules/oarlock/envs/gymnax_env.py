"""Environments with gymnax's interface."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from oarlock.core.errors import OarlockError, suggest
from oarlock.core.plain import with_tuples
from oarlock.core.types import Array, Tree
from oarlock.envs.boundary import as_info, require_single
from oarlock.envs.functional import Functional, Outcome, with_types_of
from oarlock.envs.settings import EnvSettings

_LIMIT = "max_steps_in_episode"
# These of gymnax's tasks observe the time, and their horizon is the task's own end, which nothing follows.
_ENDED_BY_THEIR_HORIZON = (
    *("DiscountingChain-bsuite", "BernoulliBandit-misc", "GaussianBandit-misc"),
    *("PointRobot-misc", "MetaMaze-misc"),
)


class GymnaxEnv(Functional):
    """A JAX environment with gymnax's interface, as pure `reset` and `step` functions for one instance.

    `env.kwargs` change the environment's parameters where they name one, and otherwise go to its constructor.
    """

    def __init__(self, settings: EnvSettings, make: Callable[..., Any]) -> None:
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
        after = with_types_of(state, after)
        reward = jnp.asarray(reward, jnp.float32).reshape(())
        return Outcome(observation, after, reward, done & terminated, done & ~terminated, info)


def gymnax_maker(name: str) -> Callable[..., Any]:
    """What makes the environment that gymnax has registered under this name."""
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
