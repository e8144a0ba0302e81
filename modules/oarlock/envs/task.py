"""From an environment's settings to Gymnasium instances."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

import gymnasium
from pydantic import Field

from oarlock.core.errors import OarlockError
from oarlock.core.settings import TARGET, Count, build, locate
from oarlock.envs import registry
from oarlock.envs.actions import Actions
from oarlock.envs.observations import Observations

if TYPE_CHECKING:
    from oarlock.envs.functional import Functional

Backend = Literal["sync", "process", "envpool", "jax"]


@dataclass(frozen=True)
class EnvSettings:
    id: str
    count: Annotated[Count, Field(le=65_536)]
    backend: Backend
    kwargs: dict[str, Any]
    wrappers: list[dict[str, Any]]
    # The defaults are for model files that lack these keys.
    workers: Annotated[Count, Field(le=1024)] | None = None
    preprocess: bool = False

    def __post_init__(self) -> None:
        if self.wrappers and self.backend in ("envpool", "jax"):
            raise OarlockError(f"env.backend={self.backend} cannot apply env.wrappers. Use sync or process.")


def stored_settings(values: dict[str, Any]) -> EnvSettings:
    """From a model or a replay, which may be a stranger's, and so cannot name just any function as a wrapper."""
    settings = build(values | {TARGET: f"{__name__}.EnvSettings"}, "env", EnvSettings)
    for wrapper in settings.wrappers:
        kind = locate(wrapper[TARGET], f"env.wrappers.{TARGET}")
        if not (isinstance(kind, type) and issubclass(kind, gymnasium.Wrapper)):
            raise OarlockError(
                f"A saved file can name only subclasses of gymnasium.Wrapper, and not {wrapper[TARGET]}."
            )
    return settings


class Task:
    """An environment that was made once to learn its spaces, and can be made again."""

    def __init__(self, settings: EnvSettings) -> None:
        self.settings = settings
        self.functional: Functional | None = None
        self._spec = registry.find(settings.id) if settings.backend in ("sync", "process") else None
        with self._explaining_failure():
            if settings.backend == "jax":
                from oarlock.envs import functional

                self.functional = functional.Functional(settings)
            env = self.make()
        with contextlib.closing(env):
            self.observations = Observations(env.observation_space)
            self.actions = Actions(env.action_space)
            self.render_modes = env.metadata.get("render_modes", ())
            self.observations.check(env.reset(seed=0)[0])
        usual = self._spec.max_episode_steps if self._spec else env.get_wrapper_attr("time_limit")
        limit = settings.kwargs.get("max_episode_steps") or usual
        self.time_limit: int | None = limit if limit and limit > 0 else None

    def make(self, **kwargs: Any) -> gymnasium.Env:
        if self.functional:
            from oarlock.envs.functional import FunctionalEnv

            return FunctionalEnv(self.functional, **kwargs)
        if self._spec is None:
            from oarlock.envs.pool import PoolEnv

            return PoolEnv(self.settings, **kwargs)
        env = registry.make(self._spec, self.settings.kwargs | kwargs, self.settings.preprocess)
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

    @contextlib.contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        try:
            yield
        except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
            if self._spec and "mujoco" in str(self._spec.entry_point):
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
