"""Which tuned file or preset a run uses, and how an agent inherits that of the agent that it builds on."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

from hydra.core.override_parser.types import Override

from oarlock.core.errors import OarlockError, suggest
from oarlock.core.settings import build
from oarlock.entry.config.composing import Composer, as_text, parse
from oarlock.envs.settings import NO_ENVIRONMENT, PETTINGZOO, EnvSettings

LIKE = "tuned_like"  # the key of an agent's file that names the agent whose tuned files it inherits
_PRESETS = "presets"  # the folder among the tuned files that holds NAME/AGENT.yaml
FOR_GOALS = ".goals"  # NAME/AGENT.goals.yaml takes that file's place on goal tasks


def preset_name(value: Any) -> str | None:
    """The preset that a config's value names, or None for both `null` and `none`."""
    return None if value in (None, "none") else str(value)


def with_tuned_file(compose: Composer, overrides: Sequence[Override], config: dict[str, Any]) -> dict[str, Any]:
    """The config with its preset, or else the tuned file that suits it. `config` is what the overrides alone give."""
    agent, parent = config["agent"]["name"], config["agent"].get(LIKE)
    if preset := preset_name(config.get("preset")):
        files = _preset_files(compose, preset, agent, parent)
        own, inherited = (file and _variant_for(compose, file, config["env"]) for file in files)
    else:
        own, inherited = (_tuned_file(compose, name, config["env"]) for name in (agent, parent))
    if own or parent is None:
        return _composed(compose, overrides, own) if own not in (None, config["tuned"]) else config
    if parent not in (ancestors := _ancestors(compose, agent)):
        choices = f"It builds on {', '.join(ancestors)}." if ancestors else "Its file has no defaults that name one."
        raise OarlockError(f"agent.{LIKE}={parent} must name an agent that {agent} builds on. {choices}")
    if not inherited:
        return config
    tuned, of_parent = _composed(compose, overrides, inherited), compose.agent_files(parent)
    for path, section in compose.agent_files(agent).items():
        for key in () if path in of_parent else compose.keys_in(path, section):
            _copy(key, config, tuned)
    return tuned


def unused_tuned_file(config_dir: str | None, agent: str, env: dict[str, Any]) -> str | None:
    """The tuned file for this environment of the nearest agent that `agent` builds on, if any has one."""
    compose = Composer(config_dir)
    ancestors = _ancestors(compose, agent) if compose.has(f"agent/{agent}") else []  # an object has no file
    files = (_tuned_file(compose, parent, env) for parent in ancestors)
    return next(filter(None, files), None)


def _preset_files(compose: Composer, preset: str, agent: str, parent: str | None) -> list[str | None]:
    """A preset's files for an agent and for its parent, of which at least one exists."""
    known = [name.rpartition("/")[::2] for name in compose.choices(f"tuned/{_PRESETS}")]
    agents = [owner for name, owner in known if name == preset and not owner.endswith(FOR_GOALS)]
    if not agents:
        raise OarlockError(f"Unknown preset {preset}. {suggest(preset, sorted({name for name, _ in known if name}))}")
    if agent not in agents and parent not in agents:
        raise OarlockError(
            f"preset={preset} has settings for {', '.join(agents)}, and none for {agent}. "
            f"To give it some, put tuned/{_PRESETS}/{preset}/{agent}.yaml in your config directory."
        )
    return [f"{_PRESETS}/{preset}/{owner}" if owner in agents else None for owner in (agent, parent)]


def _variant_for(compose: Composer, file: str, env: dict[str, Any]) -> str:
    """A preset's file, or its variant for goal tasks if it has one and the environment is such a task."""
    if not compose.has(f"tuned/{file}{FOR_GOALS}"):
        return file
    from oarlock.envs.registry import computes_goal_rewards  # which imports Gymnasium

    settings = build(env, "env", EnvSettings)
    if not settings.steps_in_python or settings.id.startswith(PETTINGZOO) or settings.id == NO_ENVIRONMENT:
        return file
    return file + FOR_GOALS if computes_goal_rewards(settings.id) else file


def _tuned_file(compose: Composer, agent: str | None, env: dict[str, Any]) -> str | None:
    """A tuned file can serve one back end, as ppo/CartPole-v1.jax does, or a whole namespace, as ppo/ALE does."""
    names = f"{env['id']}.{env['backend']}", env["id"], str(env["id"]).rpartition(":")[2].partition("/")[0]
    return next((f"{agent}/{name}" for name in names if compose.has(f"tuned/{agent}/{name}")), None)


def _ancestors(compose: Composer, agent: str) -> list[str]:
    """The agents in the defaults of an agent's file, and in theirs, from the nearest."""
    names = [path.removeprefix("agent/") for path in compose.agent_files(agent)]
    return [name for name in reversed(names) if name != agent and not name.startswith("_")]


def _composed(compose: Composer, overrides: Sequence[Override], tuned: str | None) -> dict[str, Any]:
    return compose([*overrides, parse(as_text("tuned", tuned))])


def _copy(key: str, source: dict[str, Any], target: dict[str, Any]) -> None:
    """Copy one value, unless the command line has removed it or its section."""
    *sections, name = key.split(".")
    try:
        functools.reduce(operator.getitem, sections, target)[name] = functools.reduce(
            operator.getitem, [*sections, name], source
        )
    except (KeyError, TypeError):
        return
