"""The environment that a model or a recorded episode names. The file may be a stranger's."""

import dataclasses
import logging
from typing import Any

from oarlock.core.errors import OarlockError
from oarlock.core.objects import NOT_IMPORTABLE, is_transient
from oarlock.core.settings import TARGET, build, locate
from oarlock.core.trust import note_stored, require_trust
from oarlock.envs import registry
from oarlock.envs.settings import PETTINGZOO, EnvSettings

log = logging.getLogger(__name__)


def stored_settings(values: dict[str, Any], typed_env: str | None = None) -> EnvSettings:
    """The `EnvSettings` for playing, from the values in a saved model or a recorded episode.

    Unless it is trusted, the file can name only classes of environments and wrappers, and not just any function.
    `typed_env` is an environment that the user wants instead. It stands in for one that cannot be imported. If it is a
    factory, it also stands in for all the wrappers where one of those cannot.
    """
    own_class = {TARGET: f"{EnvSettings.__module__}.{EnvSettings.__name__}"}
    settings = build(values | own_class | {"train_wrappers": []}, "env", EnvSettings)
    if not typed_env:
        note_stored(settings.id)
    elif is_transient(settings.id):
        settings = dataclasses.replace(settings, id=typed_env)
    for name in filter(is_transient, (wrapper[TARGET] for wrapper in settings.wrappers)):
        if typed_env and registry.is_factory(typed_env):
            log.warning(f"{name} cannot be imported, so {typed_env} must apply all the model's wrappers itself.")
            return dataclasses.replace(settings, wrappers=[])
        raise OarlockError(
            f"The wrapper {name} {NOT_IMPORTABLE}. Put a function that makes the environment with all its wrappers "
            "into a module, and pass --env MODULE:FUNCTION."
        )
    for name in function_wrappers(settings):
        require_trust(f"A saved file can name only subclasses of {_wrappers_base(settings)}, and not {name}.")
    return settings


def function_wrappers(settings: EnvSettings) -> list[str]:
    """The names in `env.wrappers` that are no wrapper classes."""
    kinds = {wrapper[TARGET]: locate(wrapper[TARGET], f"env.wrappers.{TARGET}") for wrapper in settings.wrappers}
    base = locate(_wrappers_base(settings), "env.wrappers")
    return [name for name, kind in kinds.items() if not (isinstance(kind, type) and issubclass(kind, base))]


def _wrappers_base(settings: EnvSettings) -> str:
    return "pettingzoo.ParallelEnv" if settings.id.startswith(PETTINGZOO) else "gymnasium.Wrapper"
