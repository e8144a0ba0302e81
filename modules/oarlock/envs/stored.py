"""The environment that a model, a recorded episode or a run names. The file may be a stranger's."""

import dataclasses
from typing import Any

from oarlock.core.errors import OarlockError
from oarlock.core.objects import NOT_IMPORTABLE, is_lent, is_transient
from oarlock.core.settings import TARGET, build, locate
from oarlock.core.trust import require_trust
from oarlock.envs import registry
from oarlock.envs.settings import PETTINGZOO, EnvSettings


def stored_settings(values: dict[str, Any], typed_env: str | None = None) -> EnvSettings:
    """The `EnvSettings` for playing, from the values in a saved model or a recorded episode.

    The file can name only wrapper classes as wrappers, and not just any function. `typed_env` is an environment that
    the user wants instead. It stands in for one that cannot be imported, and for that one's wrappers if they cannot.
    """
    own_class = {TARGET: f"{EnvSettings.__module__}.{EnvSettings.__name__}"}
    settings = build(values | own_class | {"train_wrappers": []}, "env", EnvSettings)
    if not typed_env:
        require_no_factory(settings.id, settings.backend)
    elif is_transient(settings.id):
        settings = dataclasses.replace(settings, id=typed_env)
    for name in filter(is_transient, (wrapper[TARGET] for wrapper in settings.wrappers)):
        if typed_env:
            return dataclasses.replace(settings, wrappers=[])
        raise OarlockError(
            f"The wrapper {name} {NOT_IMPORTABLE}. Put a function that makes the environment with all its wrappers "
            "into a module, and pass --env MODULE:FUNCTION."
        )
    base = "pettingzoo.ParallelEnv" if settings.id.startswith(PETTINGZOO) else "gymnasium.Wrapper"
    for wrapper in settings.wrappers:
        kind = locate(wrapper[TARGET], f"env.wrappers.{TARGET}")
        if not (isinstance(kind, type) and issubclass(kind, locate(base, "env.wrappers"))):
            raise OarlockError(f"A saved file can name only subclasses of {base}, and not {wrapper[TARGET]}.")
    return settings


def require_no_factory(env_id: str, backend: str) -> None:
    """Refuse a stored id that would call something other than a `gymnasium.Env` class, unless the user trusts it."""
    is_made_by_gymnasium = backend in ("sync", "process") and not env_id.startswith(PETTINGZOO)
    if is_made_by_gymnasium and not is_lent(env_id) and registry.is_factory(env_id):
        require_trust(
            f"A saved file names {env_id} as its environment, which is no gymnasium.Env class, and would be called."
        )
