"""The env.* settings."""

import dataclasses
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field

from oarlock.core.errors import OarlockError
from oarlock.core.objects import is_transient
from oarlock.core.settings import TARGET, Count, Whole

NO_ENVIRONMENT = "none"
PETTINGZOO = "pettingzoo:"  # what the id of an environment of many agents begins with
BRAX, PLAYGROUND = "brax/", "playground/"  # and those of two libraries of JAX environments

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
    train_wrappers: list[dict[str, Any]] = field(default_factory=list)
    state: bool = False

    def __post_init__(self) -> None:
        if self.state and not self.id.startswith(PETTINGZOO):
            raise OarlockError(
                f"env.state=true, which agent=mappo sets, needs an environment of many agents ({PETTINGZOO}MODULE). "
                f"For {self.id}, use agent=ppo, with agent.critic_only if it has entries that only a critic may read."
            )
        wrappers = [*self.wrappers, *self.train_wrappers]
        if not self.steps_in_python and (wrappers or self.id.startswith(PETTINGZOO)):
            key = "env.wrappers" if self.wrappers else "env.train_wrappers"
            what = f"apply {key}" if wrappers else "run PettingZoo's environments"
            raise OarlockError(f"env.backend={self.backend} cannot {what}. Use sync or process.")

    def require_importable(self) -> None:
        """Refuse an environment or a wrapper that a worker process could not import."""
        wrappers = [wrapper.get(TARGET) for wrapper in (*self.wrappers, *self.train_wrappers)]
        for name in filter(is_transient, (self.id, *wrappers)):
            raise OarlockError(
                f"The workers of env.backend=process cannot import {name}, which a notebook, a script or a function "
                "has defined. Put it into a module, or use env.backend=sync."
            )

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
