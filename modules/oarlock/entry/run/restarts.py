"""What may differ between a run and the checkpoint or model that it starts from."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from oarlock.compat import with_defaults
from oarlock.core.errors import OarlockError, suggest
from oarlock.core.objects import may_replace
from oarlock.core.protocols import Agent
from oarlock.core.settings import TARGET, leaves
from oarlock.core.types import Tree
from oarlock.entry.config.composing import GROUPS, OPEN_SECTIONS
from oarlock.entry.config.loading import saved_config, typed_values
from oarlock.entry.config.settings import Settings
from oarlock.envs.carryover import Statistics
from oarlock.envs.spaces.observations import Observations
from oarlock.learners import keys as agent_keys
from oarlock.learners.algorithm import Algorithm, AlgorithmDefaults
from oarlock.policies.locating import locate_models
from oarlock.policies.saved import require_known_layout
from oarlock.stores import models

_OF_THE_LAUNCH = ("resume", "run_dir", "trust")
_ALWAYS_FIXED = (
    *("seed", "env.id", "env.count", "env.kwargs", "env.wrappers", "env.preprocess", "env.masks", "env.stagger"),
    *("env.train_wrappers", "env.state"),
    *("env.level_seed", "env.levels", "env.eval_levels", "env.dataset", "curriculum.tasks", "curriculum.buckets"),
    *agent_keys.ALWAYS_FIXED,
)


class Change(NamedTuple):
    """A dotted config key whose value differs from that of a saved run or model, with both values."""

    key: str
    old: Any
    new: Any

    def __str__(self) -> str:
        return f"{self.key} from {self.old} to {self.new}"


def changes(saved: dict[str, Any], config: dict[str, Any], overrides: Sequence[str] = ()) -> list[Change]:
    """The keys whose values differ between a saved config and the one that `overrides` have made of it."""
    old, new = dict(leaves(saved)), dict(leaves(config))
    # A key that was not saved did not exist yet. It counts only if the user has set it.
    typed = tuple(f"{key}." for key in typed_values(overrides) if key not in GROUPS)
    keys = [key for key in old if old[key] != {}]
    keys += [key for key in new if new[key] not in ({}, []) and f"{key}.".startswith((*OPEN_SECTIONS, *typed))]
    keys += [key for key in _ALWAYS_FIXED if new.get(key)]
    found = (Change(key, old.get(key), new.get(key)) for key in dict.fromkeys(keys) if key not in _OF_THE_LAUNCH)
    return [change for change in found if change.old != change.new]


def refuse_fixed(changed: list[Change], algorithm: Algorithm) -> None:
    """Refuse changes to the keys that a checkpoint depends on."""
    fixed = (*_ALWAYS_FIXED, *(f"agent.{name}" for name in with_defaults(algorithm, AlgorithmDefaults).fixed_on_resume))
    for change in changed:
        if _only_moves_code(*change):
            continue
        if change.key == "env.backend" and {change.old, change.new} != {"sync", "process"}:
            raise OarlockError(f"A resumed run cannot change {change}: only sync and process have the same simulators.")
        if f"{change.key}.".startswith(tuple(f"{name}." for name in fixed)):
            raise OarlockError(f"A resumed run cannot change {change}. Start a new run, with init_from if it fits.")


def _only_moves_code(key: str, old: Any, new: Any) -> bool:
    """Whether a change does no more than say where some code is now that could not be imported."""
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return all(_only_moves_code(key, *pair) for pair in zip(old, new, strict=True))
    if isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys():
        return all(_only_moves_code(name, old[name], new[name]) for name in old)
    return may_replace(old, new) if key in ("env.id", TARGET) or key.endswith(f".{TARGET}") else bool(old == new)


def shape_difference(ours: Tree, theirs: Tree) -> str | None:
    """Describe the first array that one tree lacks or has in another shape. Return None if the trees match."""
    here, there = (
        {
            jax.tree_util.keystr(path, simple=True, separator="/"): np.shape(x)
            for path, x in jax.tree.leaves_with_path(t)
        }
        for t in (ours, theirs)
    )
    for name in {**here, **there}:
        if here.get(name) != there.get(name):
            return f"{name} is {there.get(name, 'absent')} there and {here.get(name, 'absent')} here"
    return None


class Parent(NamedTuple):
    """The model that a new run starts from."""

    lineage: dict[str, Any]  # for the new run's models
    differences: list[Change]  # from its settings to the new run's
    normalizers: Statistics


def schedule_span(settings: Settings, overrides: Sequence[str], record: dict[str, Any]) -> tuple[int, bool]:
    """The schedules' span, and whether the user chose it. One that was never chosen grows with total_steps.

    `record` is that of the run being resumed. An older one does not tell, and counts as chosen.
    """
    span, total = settings.schedule_steps, settings.total_steps
    if span is None:
        return total, False
    if "schedule_steps" in typed_values(overrides) or record.get("schedule_steps_typed", True):
        return span, True
    return max(span, total), False


def start_from(agent: Agent, config: dict[str, Any], observations: Observations) -> Parent:
    """Load the weights of the model `init_from` into the agent: all of them, or those that `init_parts` names.

    The weights that all networks read observations through come with any part, since it needs them.
    """
    model, parts = config["init_from"], config["init_parts"]
    (parent,) = locate_models([model])
    ours, saved, card = agent.weights(), models.read_weights(parent.folder), models.read_card(parent.folder)
    require_known_layout(parent.folder, card, observations)
    for part in parts or ():
        if part not in ours:
            raise OarlockError(f"init_parts names {part}, which this agent lacks. {suggest(part, ours)}")
    wanted = {
        name: tree for name, tree in ours.items() if parts is None or name in (*parts, *agent_keys.SHARED_WEIGHTS)
    }
    taken = {name: saved.get(name, {}) for name in wanted}
    if difference := shape_difference(wanted, taken):
        raise OarlockError(
            f"init_from={model} does not fit: {difference}. Use that run's {agent_keys.SHAPING_KEYS}, "
            "or take fewer parts with init_parts."
        )
    agent.load_weights(taken)
    lineage = {"parent": parent.identity, "generation": card["generation"] + 1}
    return Parent(lineage, _differences(parent.folder, card, config), card["normalizers"])


def _differences(folder: Path, card: dict[str, Any], config: dict[str, Any]) -> list[Change]:
    """How a run's agent and environment differ from a model's. Older models leave the agent's to their run folder."""
    agent, run = card["agent_settings"], models.run_of(folder)
    if agent is None:
        agent = ((run and saved_config(run)) or {}).get("agent") or {"name": card["agent"]}
    if agent.get("name") != config["agent"]["name"]:  # most of their keys cannot be compared
        shared = config["agent"].keys() - {TARGET}
        agent = {name: value for name, value in agent.items() if name in shared}
    return changes({"agent": agent, "env": card["env"]}, {name: config[name] for name in ("agent", "env")})


def lineage(checkpoints: Sequence[Path], observations: Observations) -> dict[str, Any]:
    """The `parent` and `generation` for a run's model cards: its `init_from` model, and its number of ancestors.

    A resumed run takes them from its newest readable checkpoint. Without one, they are None and 0.
    """
    for checkpoint in checkpoints:
        try:
            card = models.read_card(checkpoint)
        except OarlockError:
            continue
        require_known_layout(checkpoint, card, observations)
        return {"parent": card["parent"], "generation": card["generation"]}
    return {"parent": None, "generation": 0}
