"""Environments with Brax's interface, which those of MuJoCo Playground have too."""

import contextlib
import io
import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from oarlock.core.errors import OarlockError, suggest
from oarlock.core.plain import with_tuples
from oarlock.core.settings import leaves
from oarlock.core.types import Array, Tree
from oarlock.envs.functional import Functional, FunctionalEnv, Outcome, with_types_of
from oarlock.envs.settings import EnvSettings

_TIME_LIMIT = 1000  # Brax's own default
_PRIVILEGED = "privileged_state"
_FRAME_SIZE = 320
_PRECISION = "highest"  # of the physics, which Playground finds unstable with the TF32 products of recent GPUs


class _Episode(NamedTuple):
    simulation: Any  # Brax's State
    steps: Array


class BraxEnv(Functional):
    """An environment with `reset(key)`, `step(state, action)` and `action_size`, without any of Brax's wrappers.

    Their automatic reset would begin every episode from one and the same state, so the time limit is counted here.
    """

    time_limit: int

    def __init__(self, settings: EnvSettings, make: Callable[..., Any]) -> None:
        kwargs = with_tuples(settings.kwargs)
        limit = kwargs.pop("max_episode_steps", None)
        self.env = make(**kwargs)
        config = getattr(self.env, "_config", None) or {}  # where Playground keeps these two
        self._repeats = config.get("action_repeat", 1)
        self.time_limit = limit or math.ceil(config.get("episode_length", _TIME_LIMIT) / self._repeats)
        self.action_space = spaces.Box(-1, 1, (self.env.action_size,))
        self._reset = jax.jit(self._begin)  # so that the physics is traced once
        observation = jax.eval_shape(self.reset, jax.random.key(0))[0]
        self.observation_space = _space_of(observation)
        if isinstance(observation, Mapping) and _PRIVILEGED in observation and len(observation) > 1:
            self.privileged = (_PRIVILEGED,)

    def reset(self, key: Array) -> tuple[Tree, Tree]:
        return self._reset(jax.random.key_data(key))  # a raw key, since the state keeps it and must be saved

    def step(self, key: Array, state: _Episode, action: Array) -> Outcome:
        def repeat(before: Any, _: None) -> tuple[Any, tuple[Array, Array]]:
            with jax.default_matmul_precision(_PRECISION):
                after = self.env.step(jax.tree.map(jnp.asarray, before), action)  # a copy: steps change dicts in place
            return with_types_of(before, after), (after.reward, after.done)

        after, (rewards, dones) = jax.lax.scan(repeat, state.simulation, length=self._repeats)
        steps, terminated = state.steps + 1, jnp.any(dones)
        truncated = ~terminated & (steps >= self.time_limit)
        reward = rewards.sum(dtype=jnp.float32)
        return Outcome(after.obs, _Episode(after, steps), reward, terminated, truncated, dict(after.metrics))

    def instance(self, render_mode: str | None = None) -> FunctionalEnv:
        model = getattr(getattr(self.env, "sys", self.env), "mj_model", None)
        return FunctionalEnv(self) if model is None else _Drawn(self, model, float(self.env.dt) * self._repeats)

    def _begin(self, key_data: Array) -> tuple[Tree, _Episode]:
        with jax.default_matmul_precision(_PRECISION):
            simulation = self.env.reset(key_data)
        return simulation.obs, _Episode(jax.tree.map(_strongly_typed, simulation), jnp.int32(0))


class _Drawn(FunctionalEnv):
    """An instance whose states MuJoCo can draw."""

    def __init__(self, functional: BraxEnv, model: Any, seconds_per_step: float) -> None:
        import mujoco
        from gymnasium.envs.mujoco.mujoco_rendering import MujocoRenderer

        super().__init__(functional)
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": round(1 / seconds_per_step)}
        # Its first camera, which in most of these models follows the robot.
        camera = 0 if model.ncam else -1
        self.mujoco_renderer = MujocoRenderer(
            model, mujoco.MjData(model), width=_FRAME_SIZE, height=_FRAME_SIZE, camera_id=camera
        )

    def render(self) -> Any:
        import mujoco

        simulation, data = self.state.simulation, self.mujoco_renderer.data
        physics = simulation.data if hasattr(simulation, "data") else simulation.pipeline_state
        data.qpos = physics.qpos if hasattr(physics, "qpos") else physics.q
        if hasattr(physics, "mocap_pos"):  # as of a target
            data.mocap_pos, data.mocap_quat = physics.mocap_pos, physics.mocap_quat
        mujoco.mj_forward(self.mujoco_renderer.model, data)
        return self.mujoco_renderer.render("rgb_array")

    def close(self) -> None:
        self.mujoco_renderer.close()


def brax_maker(name: str) -> Callable[..., Any]:
    """What makes the environment that Brax has registered under this name, from its constructor's arguments."""
    with _importing("brax"):
        from brax import envs

    if name not in envs._envs:
        raise OarlockError(f"Brax has no {name}. {suggest(name, list(envs._envs))}")
    warnings.filterwarnings("ignore", "Brax System, pi")  # its advice to move to Playground, once for each rank
    return envs._envs[name]


def playground_maker(name: str) -> Callable[..., Any]:
    """What makes the environment that MuJoCo Playground has under this name, from changes to its config."""
    with _importing("playground"):
        from mujoco_playground import registry

    if name not in registry.ALL_ENVS:
        raise OarlockError(f"MuJoCo Playground has no {name}. {suggest(name, registry.ALL_ENVS)}")

    def make(**changes: Any) -> Any:
        if changes.setdefault("impl", "jax") != "jax":
            raise ValueError("only impl=jax keeps a state for each environment, which resets and checkpoints need")
        try:
            return registry.load(name, config_overrides=dict(leaves(changes)))
        except KeyError as error:
            raise ValueError(error.args[0]) from error

    return make


@contextlib.contextmanager
def _importing(extra: str) -> Iterator[None]:
    try:
        with contextlib.redirect_stdout(io.StringIO()):  # MJX's notes on back ends that we do not use
            yield
    except ImportError as error:
        raise OarlockError(f"env={extra}/NAME needs an extra ({error}): pip install '.[{extra}]'.") from error


def _strongly_typed(x: Array) -> Array:
    return jnp.asarray(x, jnp.result_type(x))


def _space_of(observation: Tree) -> spaces.Space:
    if isinstance(observation, Mapping):
        return spaces.Dict({name: _space_of(part) for name, part in observation.items()})
    return spaces.Box(-np.inf, np.inf, observation.shape)
