"""From the command line's KEY=VALUE overrides to plain config values."""

import functools
import operator
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import yaml
from hydra.core.override_parser.types import Override
from omegaconf import OmegaConf
from pydantic import TypeAdapter, ValidationError

from oarlock.compat import defaults_of_older_runs
from oarlock.core.errors import OarlockError
from oarlock.core.objects import may_replace
from oarlock.core.settings import TARGET, leaves
from oarlock.core.trust import distrusting, note_stored, opening
from oarlock.entry.config.composing import (
    AGENT_OBJECT,
    GROUPS,
    Composer,
    as_text,
    config_folders,
    parse,
    with_classes_named,
)
from oarlock.entry.config.tuning import LIKE, preset_name, with_tuned_file
from oarlock.learners import keys as agent_keys
from oarlock.stores.files import DamagedError
from oarlock.stores.run_folder import CONFIG, holds_run

_PER_RANK = ("env.count", *agent_keys.PER_RANK)


def typed_values(overrides: Sequence[str]) -> dict[str, Any]:
    """The settings that the overrides themselves give, by key."""
    return {override.key_or_group: override.value() for override in map(parse, overrides)}


def distrusting_unless_typed(overrides: Sequence[str]) -> AbstractContextManager:
    """A context that refuses to import modules from opened runs and models, unless the overrides say `trust=true`.

    Only the user's own command can give trust, since any file may have come with the stranger's code.
    """
    return distrusting(is_true(typed_values(overrides).get("trust")), "add trust=true")


def load_config(overrides: Sequence[str], ranks: int) -> dict[str, Any]:
    """The resolved config, with global sizes. For a resumed run, it is the saved one with the typed changes."""
    config = _load(overrides, ranks)
    config["agent"].pop(LIKE, None)
    config["preset"] = preset_name(config.get("preset"))
    # So that the run resumes from any directory.
    config["env"]["dataset"] = _absolute(config["env"].get("dataset"))
    config["agent"] = agent_keys.with_paths_changed(config["agent"], _absolute)
    return config


def _absolute(name: Any) -> Any:
    return str(path.resolve()) if name and (path := Path(str(name)).expanduser()).is_dir() else name


def _load(overrides: Sequence[str], ranks: int) -> dict[str, Any]:
    parsed = [parse(override) for override in overrides]
    for several in filter(Override.is_sweep_override, parsed):
        raise OarlockError(
            f"{several.input_line} has several values. Type a list as [a,b] and a number as 1000000 or 1e6, "
            "or add -m for a sweep."
        )
    typed: dict[str, Any] = {override.key_or_group: override.value() for override in parsed}
    config_dir = str(config_folders(str(typed["config_dir"]))[0]) if typed.get("config_dir") else None
    compose = Composer(config_dir)
    if is_true(typed.get("resume")) and (run_dir := typed.get("run_dir")):
        run_dir = Path(str(compose(parsed)["run_dir"] if "${" in str(run_dir) else run_dir)).expanduser()
        if saved := saved_config(run_dir):
            opening(run_dir)
            _note_stored_environments(saved, typed)
            config_dir = config_dir if "config_dir" in typed else saved.get("config_dir")
            still_there = config_dir if config_dir and Path(config_dir).is_dir() else None
            parsed = with_classes_named(parsed, lambda _: saved["agent"].get(TARGET))
            return _on_top_of(saved, parsed, Composer(still_there), ranks) | {"config_dir": config_dir}
    parsed = with_classes_named(parsed, lambda others: compose(others)["agent"].get(TARGET))
    config = compose(parsed)
    preset = preset_name(config.get("preset"))
    if preset and typed.get("tuned", "none") != "none":
        raise OarlockError(f"preset={preset} takes the tuned file's place, so leave out tuned={typed['tuned']}.")
    if preset or "tuned" not in typed:
        parsed = [override for override in parsed if override.key_or_group != "tuned"]
        config = with_tuned_file(compose, parsed, config)
    if is_true(config["scale_with_ranks"]):
        if config["shards"]:
            raise OarlockError("scale_with_ranks=true makes a run depend on its ranks, which shards forbids. Drop one.")
        _scale(config, _PER_RANK, ranks)
    return config | {"config_dir": config_dir}


def _note_stored_environments(saved: dict[str, Any], typed: dict[str, Any]) -> None:
    """A saved config may have a factory called only if the user names it too, or trusts the run."""
    tasks = (saved.get("curriculum") or {}).get("tasks") or {}
    named = [saved["env"]["id"], *(task.get("env") if isinstance(task, dict) else task for task in tasks.values())]
    for env_id in set(map(str, named)) - {str(value) for _, value in leaves(typed)}:
        note_stored(env_id)


def is_true(value: Any) -> bool:
    """Whether a config value counts as true, as the settings will read it.

    A value that is neither true nor false counts as false here, and the settings refuse it later.
    """
    try:
        return TypeAdapter(bool).validate_python(value)
    except ValidationError:
        return False


def saved_config(run_dir: Path) -> dict[str, Any] | None:
    """The config that the run in `run_dir` has saved, or None if there is none."""
    if not (holds_run(run_dir) and (run_dir / CONFIG).exists()):
        return None
    try:
        config: Any = OmegaConf.to_container(OmegaConf.load(run_dir / CONFIG))
        return dict(config) if config["agent"]["name"] and config["env"]["id"] and config["tuned"] else None
    except (OSError, ValueError, LookupError, TypeError, yaml.YAMLError) as error:
        raise DamagedError(run_dir / CONFIG, repr(error)) from error


def _on_top_of(saved: dict[str, Any], parsed: Sequence[Override], compose: Composer, ranks: int) -> dict[str, Any]:
    choices = {"agent": saved["agent"]["name"], "env": saved["env"]["id"], "tuned": saved["tuned"]}
    choices["preset"] = saved.get("preset") or "none"
    # What a file of the user's own groups gave, as with +experiment=NAME, is in the saved config already.
    parsed = [o for o in parsed if o.key_or_group in GROUPS or not compose.has(f"{o.key_or_group}/{o.value()}")]
    for override in parsed:
        group, choice = override.key_or_group, "none" if override.value() is None else str(override.value())
        beside_preset = (group, choice) == ("tuned", "none") and saved.get("preset")
        if group == "env" and may_replace(choices["env"], choice):
            choices["env"], saved = choice, saved | {"env": saved["env"] | {"id": choice}}
        if group in choices and choice not in (choices[group], AGENT_OBJECT) and not beside_preset:
            raise OarlockError(f"A resumed run cannot change {group} from {choices[group]} to {choice}.")
    values = [override for override in parsed if override.key_or_group not in GROUPS]
    # Today's files supply the keys that did not exist when the run was saved.
    known = ("agent", "env") if compose.has(f"agent/{choices['agent']}") else ("env",)
    groups = [parse(as_text(group, choices[group])) for group in known]
    defaults = defaults_of_older_runs(compose([*groups, parse("tuned=none")]), saved)
    config = _merged(defaults, saved) | {"trust": False}
    for override in values:
        path, change = override.key_or_group.split("."), override.value()
        if "${" in str(change):  # it means what it meant at the first launch of the same command
            change = functools.reduce(operator.getitem, path, compose([*groups, *values]))
        for name in reversed(path):
            change = {name: change}
        config = _merged(config, change)
    keys = {override.key_or_group for override in values}
    if is_true((config if "scale_with_ranks" in keys else defaults)["scale_with_ranks"]):
        _scale(config, [key for key in _PER_RANK if key in keys], ranks)  # the saved sizes are global already
    return dict(config)


def _merged(base: Any, changes: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    if not may_replace(base.get(TARGET), changes.get(TARGET, base.get(TARGET))):  # another class has other keys
        return changes
    return base | {name: _merged(base.get(name), value) for name, value in changes.items()}


def _scale(config: dict[str, Any], keys: Sequence[str], ranks: int) -> None:
    for key in keys:
        section, name = key.split(".")
        if isinstance(config[section].get(name), int | float):
            config[section][name] *= ranks
    config["scale_with_ranks"] = False
