"""The env.* settings, as typed and as a saved file has them."""

import dataclasses
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field

from oarlock.core.errors import OarlockError
from oarlock.core.settings import TARGET, Count, Whole, build, locate

NO_ENVIRONMENT = "none"
PETTINGZOO = "pettingzoo:"  # what the id of an environment of many agents begins with

Backend = Literal["sync", "process", "envpool", "jax"]


@dataclass(frozen=True)
class EnvSettings:
    """The keys under `env`, which say which environment to make, how many of it, and which back end steps them."""

    id: str
    count: Annotated[Count, Field(le=65_536)]
    backend: Backend
    kwargs: dict[str, Any]
    wrappers: list[dict[str, Any]]
    # The defaults are for model files that lack these keys.
    workers: Annotated[Count, Field(le=1024)] | None = None
    preprocess: bool = False
    masks: bool = False
    stagger: Count | bool | Literal["auto"] = False
    level_seed: Whole | None = None
    levels: Annotated[Count, Field(le=2**30)] | None = None
    eval_levels: Annotated[Whole, Field(le=2**30)] | None = None
    dataset: str | None = None
    exclusive: bool = False
    identify: bool = False
    press_fire: bool | None = None  # None is as each back end did before there was a choice

    def __post_init__(self) -> None:
        if self.backend in ("envpool", "jax") and (self.wrappers or self.id.startswith(PETTINGZOO)):
            what = "apply env.wrappers" if self.wrappers else "run PettingZoo's environments"
            raise OarlockError(f"env.backend={self.backend} cannot {what}. Use sync or process.")

    @property
    def steps_in_python(self) -> bool:
        """Whether the simulators are the user's own Gymnasium instances."""
        return self.backend in ("sync", "process")

    @property
    def is_exclusive(self) -> bool:
        return self.exclusive and self.steps_in_python

    @property
    def has_levels(self) -> bool:
        return (self.level_seed, self.levels, self.eval_levels) != (None, None, None)

    def seeded(self, seed: int) -> "EnvSettings":
        """These settings with the run's seed as `level_seed`, if levels are used and have no seed of their own."""
        return dataclasses.replace(self, level_seed=seed) if self.has_levels and self.level_seed is None else self

    def elsewhere(self, env: str | None, kwargs: dict[str, Any], backend: Backend | None = None) -> "EnvSettings":
        """These settings for another environment id, more kwargs or another back end, and without a dataset.

        Another environment keeps the wrappers, but not the kwargs.
        """
        inherited = self.kwargs if env in (None, self.id) else {}
        changes: dict[str, Any] = {
            "id": env or self.id,
            "kwargs": inherited | kwargs,
            "backend": backend or self.backend,
        }
        return dataclasses.replace(self, **changes, dataset=None)


def stored_settings(values: dict[str, Any]) -> EnvSettings:
    """Build `EnvSettings` from the values in a saved model or a recorded episode.

    The file may be a stranger's, so it can name only wrapper classes as wrappers, and not just any function.
    """
    settings = build(values | {TARGET: f"{__name__}.EnvSettings"}, "env", EnvSettings)
    base = "pettingzoo.ParallelEnv" if settings.id.startswith(PETTINGZOO) else "gymnasium.Wrapper"
    for wrapper in settings.wrappers:
        kind = locate(wrapper[TARGET], f"env.wrappers.{TARGET}")
        if not (isinstance(kind, type) and issubclass(kind, locate(base, "env.wrappers"))):
            raise OarlockError(f"A saved file can name only subclasses of {base}, and not {wrapper[TARGET]}.")
    return settings
