"""From an environment's settings to Gymnasium instances."""

import contextlib
import copy
import dataclasses
import importlib
import io
import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import gymnasium
from gymnasium.envs.registration import EnvSpec
from pydantic import Field

from oarlock.core.errors import OarlockError, suggest
from oarlock.core.settings import TARGET, Count, locate
from oarlock.envs.actions import Actions
from oarlock.envs.observations import Observations

# Packages that register their ids on import, and what installs them.
_REGISTRARS = (
    (r"Fetch|Hand|Adroit|PointMaze|AntMaze|FrankaKitchen", "gymnasium_robotics", "the robotics extra: '.[robotics]'"),
    (r"ALE/", "ale_py", "ale-py"),
)


@dataclass(frozen=True)
class EnvSettings:
    id: str
    count: Annotated[Count, Field(le=65_536)]
    backend: Literal["sync"]
    kwargs: dict[str, Any]
    wrappers: list[dict[str, Any]]


class Task:
    """An environment that was made once to learn its spaces, and can be made again."""

    def __init__(self, settings: EnvSettings) -> None:
        self.settings = settings
        # Each wrapper costs a call per step, and we never step before a reset.
        self._spec = dataclasses.replace(_find(settings.id), order_enforce=False, disable_env_checker=True)
        with contextlib.closing(self._first_instance()) as env:
            self.observations = Observations(env.observation_space)
            self.actions = Actions(env.action_space)
            self.render_modes = env.metadata.get("render_modes", ())
            self.observations.check(env.reset(seed=0)[0])
        limit = settings.kwargs.get("max_episode_steps") or self._spec.max_episode_steps
        self.time_limit: int | None = limit if limit and limit > 0 else None

    def make(self, **kwargs: Any) -> gymnasium.Env:
        env = gymnasium.make(self._spec, **copy.deepcopy(self.settings.kwargs) | kwargs)
        for number, wrapper in enumerate(self.settings.wrappers):
            key = f"env.wrappers[{number}]"
            if TARGET not in wrapper:
                raise OarlockError(f"{key} needs a {TARGET}, such as gymnasium.wrappers.TimeAwareObservation.")
            arguments = {name: value for name, value in wrapper.items() if name != TARGET}
            try:
                env = locate(wrapper[TARGET], f"{key}.{TARGET}")(env, **arguments)
            except (TypeError, ValueError, AssertionError) as error:
                raise OarlockError(f"{key}, {wrapper[TARGET]}, cannot wrap {self.settings.id}: {error}") from error
        return env

    def _first_instance(self) -> gymnasium.Env:
        try:
            return self.make()
        except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
            if "mujoco" in str(self._spec.entry_point):
                raise OarlockError(f"env={self.settings.id} needs MuJoCo: pip install '.[mujoco]'. {error}") from error
            raise OarlockError(f"env={self.settings.id} needs a package that is missing: {error}") from error
        except (TypeError, ValueError, AssertionError, OSError) as error:
            if not self.settings.kwargs:
                raise
            reason = str(error).partition(" was raised from the environment creator")[0]
            raise OarlockError(f"{self.settings.id} refuses env.kwargs={self.settings.kwargs}: {reason}") from error


def success_of(info: dict[str, Any]) -> float | None:
    value = info.get("is_success", info.get("success"))
    return None if value is None else float(value)


def _find(env_id: str) -> EnvSpec:
    module, _, name = env_id.rpartition(":")
    if module:
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise OarlockError(f"env={env_id}: {error}. Install it, or put its folder on PYTHONPATH.") from error
    for pattern, package, requirement in _REGISTRARS:
        if name not in gymnasium.registry and re.match(pattern, name):
            try:
                with contextlib.redirect_stderr(io.StringIO()):  # release notes, once per rank
                    importlib.import_module(package)
            except ImportError as error:
                raise OarlockError(f"env={env_id} needs {package}. Use pip to install {requirement}.") from error
    if name in gymnasium.registry:
        return gymnasium.registry[name]
    family = re.sub(r"-v\d+$", "", name)
    versions = [spec for spec in gymnasium.registry.values() if spec.id == f"{family}-v{spec.version}"]
    newest = max(versions, key=lambda spec: spec.version or 0, default=None)
    if newest and name == family:
        return newest
    raise OarlockError(f"Unknown environment {name}. {suggest(name, [newest.id] if newest else gymnasium.registry)}")
