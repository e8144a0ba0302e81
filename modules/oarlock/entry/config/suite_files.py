"""From a suite's YAML file to its tasks."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import omegaconf.errors
import yaml
from omegaconf import OmegaConf
from pydantic import Field

from oarlock.core.errors import OarlockError, suggest
from oarlock.core.settings import Count, build
from oarlock.entry.config.composing import config_folders
from oarlock.envs.settings import Backend, EnvSettings
from oarlock.evaluation.suites import Entry, Suite

MOST_BYTES, MOST_TASKS = 1_000_000, 1000


@dataclass(frozen=True)
class _SuiteEntry:
    """The keys of a task. At the top of the file, they stand for all tasks."""

    env: str | None = None
    backend: Backend | None = None
    kwargs: dict[str, Any] = field(default_factory=dict)
    wrappers: list[dict[str, Any]] | None = None
    episodes: Annotated[Count, Field(le=1_000_000)] | None = None
    max_steps: Count | None = None


def find_suite(name: str, config_dir: str | None) -> Path:
    """The path of a suite's file. `name` is a path, or the name of a file in a config directory's suite/."""
    known = {file.stem: file for folder in config_folders(config_dir)[::-1] for file in folder.glob("suite/*.yaml")}
    path = Path(name).expanduser()
    if not path.is_file() and name not in known:
        hint = suggest(name, known)
        if config_dir and not Path(config_dir).is_dir():
            hint = f"The run's config directory {config_dir} is gone. Name its new place with --config-dir."
        raise OarlockError(f"Suite {name} is no file, and no name in a config directory. {hint}")
    return path.absolute() if path.is_file() else known[name]


def read_suite(path: Path, own: EnvSettings, episodes: int) -> Suite:
    """Read a suite's YAML file. What it does not say is taken from the environment settings `own` and `episodes`."""
    try:
        top = _load(path)
        tasks = top.pop("tasks", None)
        if not isinstance(tasks, dict) or not 0 < len(tasks) <= MOST_TASKS:
            raise OarlockError(f"it needs a mapping called tasks, of 1 to {MOST_TASKS:,} names such as category/name.")
        common, entries = build(top, "", _SuiteEntry), {}
        for name, values in tasks.items():
            if not (isinstance(name, str) and name.isprintable() and all(map(str.strip, name.split("/")))):
                raise OarlockError(f"the task name {name!r} must be one line of text, such as category/name.")
            if not isinstance(values or {}, dict):
                raise OarlockError(f"tasks.{name} must be a mapping, such as {{env: Pendulum-v1}}.")
            typed = build(top | (values or {}), f"tasks.{name}", _SuiteEntry)
            env = own.elsewhere(typed.env, common.kwargs | typed.kwargs, typed.backend)
            env = env if typed.wrappers is None else dataclasses.replace(env, wrappers=typed.wrappers)
            entries[name] = Entry(env, typed.episodes or episodes, typed.max_steps)
    except OarlockError as error:
        raise OarlockError(f"Suite {path}: {error}") from error
    return Suite(path.stem, entries)


def _load(path: Path) -> dict[str, Any]:
    """Through OmegaConf, which reads numbers as the configs do and refuses a name that comes twice."""
    if path.stat().st_size > MOST_BYTES:
        raise OarlockError(f"it is larger than {MOST_BYTES:,} bytes.")
    try:
        with path.open("rb") as file:
            top: Any = OmegaConf.to_container(OmegaConf.load(file))
    except (OSError, ValueError, RecursionError, yaml.YAMLError, omegaconf.errors.OmegaConfBaseException) as error:
        raise OarlockError(f"it is not valid YAML: {' '.join(str(error).split())}") from error
    return top if isinstance(top, dict) else {}
