"""From an id, a class or a factory to a Gymnasium environment."""

import contextlib
import dataclasses
import importlib
import inspect
import io
import re
from collections.abc import Callable
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from oarlock.core import objects
from oarlock.core.errors import OarlockError, suggest
from oarlock.core.trust import is_stored, require_trust
from oarlock.envs.settings import BRAX, PLAYGROUND

# Modules that register their ids on import, and the extras that install them.
_REGISTRARS = (
    (r"Fetch|Hand|Adroit|PointMaze|AntMaze|FrankaKitchen", "gymnasium_robotics", "robotics"),
    (r"ALE/|\w+NoFrameskip-", "ale_py", "atari"),
)


class OwnSpec(EnvSpec):
    """The spec of a class or a factory that is not registered."""


def find(env_id: str) -> EnvSpec:
    """The Gymnasium spec of an environment id, with Gymnasium's order-enforcing and checking wrappers turned off."""
    if maker := own_maker(env_id):
        if is_stored(env_id) and not (_is_env_class(maker) or objects.is_lent(env_id)):
            require_trust(f"A saved file names {env_id}, which is no gymnasium.Env class, and would be called.")
        return OwnSpec("Own", entry_point=maker)
    # Each wrapper costs a call per step, and we never step before a reset.
    return dataclasses.replace(_registered(env_id), order_enforce=False, disable_env_checker=True)


def own_maker(env_id: str) -> Callable[..., Any] | None:
    """The class or the factory that MODULE:NAME or MODULE.NAME stands for, unless NAME is a registered id."""
    if objects.is_lent(env_id):
        return objects.find(env_id)
    if not re.fullmatch(r"\w+(\.\w+)*[.:]\w+(\.\w+)*", env_id):
        return None
    try:
        maker = objects.find(env_id)
    except (ImportError, AttributeError, ValueError):  # looking for the id will explain that
        return None
    return maker if callable(maker) and not is_registered(env_id.rpartition(":")[2]) else None


def is_factory(env_id: str) -> bool:
    """Whether an id stands for something to call that is no `gymnasium.Env` class, and so might do anything."""
    maker = own_maker(env_id)
    return maker is not None and not _is_env_class(maker)


def _is_env_class(maker: Any) -> bool:
    return isinstance(maker, type) and issubclass(maker, gymnasium.Env)


def is_registered(name: str) -> bool:
    """Whether Gymnasium knows an environment of this name, with any version."""
    return any(
        name in (spec.id, f"{spec.id}".removesuffix(f"-v{spec.version}")) for spec in gymnasium.registry.values()
    )


def computes_goal_rewards(env_id: str) -> bool:
    """Whether the environment's class has `compute_reward(achieved_goal, desired_goal, info)`. No instance is made."""
    creator = find(env_id).entry_point
    try:
        kind = load_env_creator(creator) if isinstance(creator, str) else creator
        inspect.signature(kind.compute_reward).bind("self", "achieved", "desired", "info")  # type: ignore[union-attr]
    except (AttributeError, TypeError, ImportError, gymnasium.error.Error):  # making it will explain the last two
        return False
    return True


def make(spec: EnvSpec, kwargs: dict[str, Any], preprocess: bool, press_fire: bool) -> gymnasium.Env:
    """Make a Gymnasium environment from its spec.

    For an Atari game, `preprocess` adds the standard preprocessing and a stack of four frames, and `press_fire` begins
    each episode with FIRE.
    """
    if isinstance(spec, OwnSpec):
        return _make_own(spec.entry_point, kwargs)
    if spec.entry_point != "ale_py.env:AtariEnv":
        return gymnasium.make(spec, **kwargs)
    import ale_py

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)  # or every instance prints a banner
    if not preprocess or kwargs.get("obs_type") == "ram":
        raw = gymnasium.make(spec, **kwargs)
        return _PressingFire(raw) if press_fire else raw
    skip, limit = kwargs.pop("frameskip", 4), kwargs.pop("max_episode_steps", None)
    env: gymnasium.Env = gymnasium.make(spec, **kwargs, frameskip=1)
    env = gymnasium.wrappers.AtariPreprocessing(env, frame_skip=skip)
    env = gymnasium.wrappers.FrameStackObservation(_PressingFire(env) if press_fire else env, 4)
    env.metadata = env.metadata | {"render_fps": 60 / skip}
    return gymnasium.wrappers.TimeLimit(env, limit) if limit else env


def _make_own(maker: Any, kwargs: dict[str, Any]) -> gymnasium.Env:
    """As `gymnasium.make` does, this takes `max_episode_steps`. A maker need not take `render_mode`."""
    limit = kwargs.pop("max_episode_steps", None)
    try:
        parameters = inspect.signature(maker).parameters.values()
    except ValueError as error:
        raise OarlockError(f"env= must make a gymnasium.Env, which the built-in {maker!r} does not.") from error
    takes_mode = any(each.name == "render_mode" or each.kind is each.VAR_KEYWORD for each in parameters)
    later_mode = None if takes_mode else kwargs.pop("render_mode", None)
    env = maker(**kwargs)
    if not isinstance(env, gymnasium.Env):
        raise OarlockError(f"env= must make one gymnasium.Env, and this one made {env!r:.60}.")
    for space in ("observation_space", "action_space"):
        if not isinstance(getattr(env, space, None), gymnasium.Space):
            raise OarlockError(f"{type(env.unwrapped).__name__} needs a gymnasium.Space as its {space}.")
    if later_mode:
        env.unwrapped.render_mode = later_mode
    return gymnasium.wrappers.TimeLimit(env, limit) if limit else env


class _PressingFire(gymnasium.Wrapper):
    """Begins each episode of an Atari game with FIRE, if the game has that action."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        if "FIRE" in (meanings := self.get_wrapper_attr("get_action_meanings")()):
            observation, *_, info = self.env.step(meanings.index("FIRE"))
        return observation, info


def _registered(env_id: str) -> EnvSpec:
    module, _, name = env_id.rpartition(":")
    if module:
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise OarlockError(
                f"env={env_id}: {error}. Install it, work in its folder, or put that on PYTHONPATH."
            ) from error
    for pattern, package, extra in _REGISTRARS:
        if name not in gymnasium.registry and re.match(pattern, name):
            try:
                with contextlib.redirect_stderr(io.StringIO()):  # release notes, once per rank
                    importlib.import_module(package)
            except ImportError as error:
                raise OarlockError(f"env={env_id} needs the {extra} extra: pip install '.[{extra}]'.") from error
    if name in gymnasium.registry:
        return gymnasium.registry[name]
    family = re.sub(r"-v\d+$", "", name)
    versions = [spec for spec in gymnasium.registry.values() if spec.id == f"{family}-v{spec.version}"]
    newest = max(versions, key=lambda spec: spec.version or 0, default=None)
    if newest and name == family:
        return newest
    if objects.is_transient(env_id):
        raise OarlockError(
            f"The environment {env_id} {objects.NOT_IMPORTABLE}. From Python, pass it again as env=. On the command "
            "line, put it into a module and name that: --env MODULE:CLASS to eval and play, env=MODULE:CLASS to train."
        )
    if name.endswith(("-MinAtar", "-bsuite", "-misc")):
        raise OarlockError(f"{name} is one of gymnax's environments, so it needs env.backend=jax.")
    if name.startswith((BRAX, PLAYGROUND)):
        raise OarlockError(f"{name} is written in JAX, so it needs env.backend=jax.")
    hint = "" if module or newest else f" If a package registers it when imported, type env=PACKAGE:{name}."
    nearest = suggest(name, [newest.id] if newest else [*gymnasium.registry, *_classes_in(module)])
    raise OarlockError(f"Unknown environment {name}. {nearest}{hint}")


def _classes_in(module: str) -> list[str]:
    members = vars(importlib.import_module(module)) if module else {}
    return [name for name, x in members.items() if _is_env_class(x)]
