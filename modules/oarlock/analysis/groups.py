"""Runs that are seeds of one experiment, and what to call each such group."""

import dataclasses
import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from oarlock.analysis.runs import UNSET, LoggedRun
from oarlock.core.errors import OarlockError
from oarlock.core.objects import plain_name
from oarlock.core.settings import TARGET
from oarlock.learners.keys import PROPER_NAMES

log = logging.getLogger(__name__)

# Settings that do not make a run another experiment.
_INCIDENTAL = (
    *("seed", "run_dir", "resume", "config_dir", "tuned", "scale_with_ranks", "ranks_per_job", "max_minutes"),
    *("hang_timeout", "device", "threads", "checksum_every", "profile", "env.workers", "agent.rollouts_on_host"),
    *("trust", "env.exclusive", "env.identify", "preset"),
    *("log", "eval", "video", "checkpoint", "wandb"),
)
ENOUGH_SEEDS = 5  # below which a bootstrap has too few different resamples
_MOST_SETTINGS_NAMED = 2  # in a readable name, unless it takes more to tell the groups apart


@dataclass(frozen=True)
class Group:
    """The runs on one environment that differ only in their seeds, and in settings that do not affect learning."""

    env: str
    label: str  # the user's, or the agent and every setting that differs between its groups: "ppo gamma=0.9"
    title: str  # the environment, for readers
    name: str  # the label, for readers: "PPO, gamma = 0.9"
    runs: tuple[LoggedRun, ...]


def groups_of(runs: Sequence[LoggedRun], labels: Mapping[str, str]) -> list[Group]:
    """Group the runs. `labels` renames environments and groups, and those that it names come first, in its order."""
    families = defaultdict(list)
    for run in runs:
        families[str(run.settings["env.id"]), str(run.settings["agent.name"])].append(run)
    titles = {env: plain_name(env).rpartition(":")[2] for env, _ in families}
    if len(set(titles.values())) < len(titles):
        titles = {env: env for env in titles}
    groups = [
        group for (env, agent), family in sorted(families.items()) for group in _split(env, titles[env], agent, family)
    ]
    for group in groups:
        if len({str(run.setting("seed")) for run in group.runs}) < len(group.runs):
            log.warning(f"Some runs of {group.label} on {group.env} have the same seed, and count as separate seeds.")
    return _relabelled(groups, labels)


def warn_of_few_seeds(groups: Sequence[Group]) -> None:
    """Say so if any group has too few runs for an interval that can be trusted."""
    counts = [len(group.runs) for group in groups]
    if min(counts) < ENOUGH_SEEDS and sum(counts) > 1:
        effect = "for an interval" if min(counts) == 1 else "to trust an interval, and a bootstrap's is then too narrow"
        log.warning(
            f"There are too few seeds {effect}. The smallest group has {min(counts)}; use {ENOUGH_SEEDS} or more."
        )


def _split(env: str, title: str, agent: str, family: list[LoggedRun]) -> list[Group]:
    """One agent's runs on one environment, by the settings that differ between them."""
    keys, by_label = _differing(family), defaultdict(list)
    for run in family:
        by_label[" ".join([agent, *(f"{key.removeprefix('agent.')}={run.setting(key)}" for key in keys)])].append(run)
    telling = _telling(keys, [runs[0] for runs in by_label.values()])
    names = {
        label: ", ".join(filter(None, [PROPER_NAMES.get(agent, agent), *(_phrase(runs[0], key) for key in telling)]))
        for label, runs in by_label.items()
    }
    if len(set(names.values())) < len(names):
        names = {label: label for label in names}
    in_order = sorted(by_label.items(), key=lambda item: [_sorting(item[1][0].setting(key)) for key in keys])
    return [Group(env, label, title, names[label], tuple(runs)) for label, runs in in_order]


def _sorting(value: Any) -> tuple[float, str]:
    return (value, "") if isinstance(value, int | float) else (0, str(value))


def _differing(runs: Sequence[LoggedRun]) -> list[str]:
    keys = {
        key for run in runs for key in run.settings if not f"{key}.".startswith(tuple(f"{k}." for k in _INCIDENTAL))
    }
    keys.discard("env.kwargs")  # which stands there only when it is empty
    if all(run.settings.get("schedule_steps") == run.settings.get("total_steps") for run in runs):
        keys.discard("schedule_steps")

    def differs(key: str) -> bool:
        """Any other key that a run lacks did not exist when it was made."""
        values = [value for run in runs if (value := run.setting(key)) != UNSET or key.startswith("env.kwargs.")]
        return any(value != values[0] for value in values)

    return sorted(filter(differs, keys))


def _telling(keys: list[str], examples: list[LoggedRun]) -> list[str]:
    """The keys to name for readers: all if they are few, and otherwise just enough to tell the `examples` apart."""
    if len(keys) <= _MOST_SETTINGS_NAMED:
        return keys

    def kinds(by: list[str]) -> int:
        return len({str([run.setting(key) for key in by]) for run in examples})

    telling: list[str] = []
    for key in ("preset", "tuned", "init_from", *keys):
        if kinds([*telling, key]) > kinds(telling):
            telling.append(key)
    return telling


def _phrase(run: LoggedRun, key: str) -> str:
    """One of a run's settings in words. It is empty if there is nothing to say."""
    value = run.setting(key)
    if key in ("preset", "tuned"):
        return "" if value in (None, "none", UNSET) else f"{value} preset" if key == "preset" else "tuned"
    if key == "init_from":
        return "from scratch" if value in (None, UNSET) else "fine-tuned"
    words = key.removeprefix("agent.").removeprefix("env.kwargs.").removesuffix(f".{TARGET}")
    words = words.replace("_", " ").replace(".", " ")
    if value == UNSET and key.startswith("env.kwargs."):
        return f"default {words}"
    if value is None or value is False or value in (UNSET, []):
        return f"no {words}"
    if key.endswith(TARGET) or f"{key}.{TARGET}" in run.settings:
        return str(run.settings.get(f"{key}.{TARGET}", value)).rpartition(".")[2]
    return words if value is True or value == "on" else f"{words} = {_readable(value)}"


def _readable(value: Any) -> str:
    if isinstance(value, list):
        return (" \u00d7 " if all(isinstance(item, int) for item in value) else " + ").join(map(_readable, value))
    if isinstance(value, dict) and TARGET in value:
        return plain_name(str(value[TARGET])).rpartition(".")[2]
    return f"{value:g}" if isinstance(value, float) else f"{value:,}" if isinstance(value, int) else str(value)


def _relabelled(groups: list[Group], labels: Mapping[str, str]) -> list[Group]:
    renamed = list(groups)
    env_rank, group_rank = {}, {}
    for rank, (old, new) in enumerate(labels.items()):
        if in_env := [at for at, group in enumerate(groups) if old in (group.env, group.title)]:
            for at in in_env:
                renamed[at], env_rank[at] = dataclasses.replace(renamed[at], title=new), rank
        for at in () if in_env else _matching(groups, old):
            renamed[at], group_rank[at] = dataclasses.replace(renamed[at], label=new, name=new), rank
    if len({(group.env, group.name) for group in renamed}) < len(renamed):
        raise OarlockError(f"The labels give two groups one name. {_listing(groups)}")
    last = len(labels)
    order = sorted(
        range(len(groups)), key=lambda at: (env_rank.get(at, last), groups[at].env, group_rank.get(at, last))
    )
    return [renamed[at] for at in order]


def _matching(groups: list[Group], old: str) -> list[int]:
    """The positions of the groups that have this label or name, or else whose labels have all its words."""
    exact = [at for at, group in enumerate(groups) if old in (group.label, group.name)]
    words = set(old.replace("agent.", "").split())
    if found := exact or [at for at, group in enumerate(groups) if words <= set(group.label.split())]:
        return found
    raise OarlockError(f"There is no group or environment {old} to label. {_listing(groups)}")


def _listing(groups: list[Group]) -> str:
    return f"The groups are: {'; '.join(dict.fromkeys(group.label for group in groups))}."
