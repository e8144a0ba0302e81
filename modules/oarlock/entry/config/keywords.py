"""From the keywords of `oarlock.train` to overrides, as the command line would have them."""

import dataclasses
import os
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np

from oarlock.core.errors import OarlockError
from oarlock.core.objects import class_name, import_path, plain_name
from oarlock.core.plain import TUPLE
from oarlock.core.settings import TARGET, describe, has_methods
from oarlock.entry.config.composing import AGENT_OBJECT, OPEN_SECTIONS, PLUGIN_LISTS, TEXT_KEYS, parse, spelled
from oarlock.envs import registry
from oarlock.learners import keys as agent_keys

_WHOLE_VALUES = ("env.kwargs.", "log.info.")  # below which a dict is a value, and no section
_WITH_TUPLES = ("env.kwargs.", "curriculum.tasks.", *(f"{key}[" for key in PLUGIN_LISTS))


class Keywords:
    """The `overrides` that some keywords stand for, and the `objects` among them by the names that those use."""

    def __init__(self, keywords: Mapping[str, Any]) -> None:
        self.objects: dict[str, Any] = {}
        self.overrides = [word for key, value in keywords.items() for word in self._setting(key, value)]

    def _setting(self, key: str, value: Any) -> Iterator[str]:
        if key == "env.id" or (key == "env" and not isinstance(value, Mapping)):
            yield _override("env", self._env_id(value))
        elif key == "agent.name" or (key == "agent" and not isinstance(value, Mapping)):
            yield from self._agent(value)
        elif key in TEXT_KEYS and not isinstance(value, str | os.PathLike | None):
            raise OarlockError(f"{key} must be a path, and not {_shown(value)}.")
        elif key in PLUGIN_LISTS:
            entries = value if isinstance(value, list | tuple) else [] if value is None else [value]
            yield _override(key, [self._entry(f"{key}[{n}]", entry) for n, entry in enumerate(entries)])
        elif key == "log.info" or key.startswith(_WHOLE_VALUES):
            yield _override(key, self._plain(key, value))
        elif dataclasses.is_dataclass(value) and not isinstance(value, os.PathLike):
            yield from self._section(key, _described(value))
        elif isinstance(value, Mapping):
            yield from self._section(key, value)
        else:
            yield _override(key, "none" if key == "tuned" and value is None else self._plain(key, value))

    def _section(self, key: str, values: Mapping[Any, Any]) -> Iterator[str]:
        names_a_class = TARGET in values and key != "agent"
        if names_a_class:
            yield _override(key, {TARGET: self._plain(key, values[TARGET])})
        for name, value in values.items():
            if not (names_a_class and name == TARGET):
                words = self._setting(f"{key}.{name}", value)
                yield from (f"++{word.lstrip('+')}" for word in words) if names_a_class else words

    def _agent(self, agent: Any) -> Iterator[str]:
        if isinstance(agent, str):
            yield _override("agent", agent)
        elif dataclasses.is_dataclass(agent) and has_methods(agent, "learner"):
            values = _described(agent)
            yield _override("agent", AGENT_OBJECT)
            yield _override("agent.name", plain_name(values[TARGET]).rpartition(".")[2])
            for name, value in values.items():
                yield "++" + _override(f"agent.{name}", self._plain(f"agent.{name}", value)).lstrip("+")
        elif has_methods(agent, "objectives"):
            raise OarlockError('agent= cannot take a method. Pass it as in agent={"name": "sac", "method": MySAC}.')
        else:
            raise OarlockError(
                f"agent= takes a name, a dict of settings or a dataclass with a learner method, not {_shown(agent)}."
            )

    def _env_id(self, env: Any) -> str:
        if isinstance(env, str):
            return env
        if isinstance(env, gymnasium.Env | gymnasium.vector.VectorEnv):
            raise OarlockError(
                "env= cannot take an instance, since Oarlock makes as many as it needs. Pass a function that makes "
                'one, as in env=lambda: gymnasium.make("CartPole-v1"), or a class or an id.'
            )
        if not callable(env):
            raise OarlockError(f"env= takes an id, a class, a function or a dict of settings, and not {_shown(env)}.")
        name = f"<{_own_name(env)}>"
        if path := import_path(env):
            name = ("." if registry.is_registered(path[1]) else ":").join(path)  # after a colon, the id would win
        self.objects[name] = env
        return name

    def _entry(self, key: str, entry: Any) -> dict[str, Any]:
        """One hook, sink or wrapper, in the form {_target_: its name, and any arguments}."""
        entry = dict(entry) if isinstance(entry, Mapping) else {TARGET: entry}
        target = entry.get(TARGET, "")
        if isinstance(target, gymnasium.Env) or not (
            isinstance(target, str) or callable(target) or has_methods(target, "write")
        ):
            raise OarlockError(f"{key} must be a class or something else to call, and not {_shown(target)}.")
        if not isinstance(target, str):
            path = import_path(target)
            entry[TARGET] = ".".join(path) if path else f"<{_own_name(target)} in {key}>"
            self.objects[entry[TARGET]] = target
        return dict(self._plain(key, entry))

    def _plain(self, key: str, value: Any) -> Any:
        """A value as None, truth values, numbers and text, in lists and dicts."""
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or type(value) in (bool, int, float, str):
            return value
        if isinstance(value, Mapping):
            return {name: self._plain(f"{key}.{name}", item) for name, item in value.items()}
        if isinstance(value, list | tuple):
            items = [self._plain(f"{key}[{n}]", item) for n, item in enumerate(value)]
            return {TUPLE: items} if isinstance(value, tuple) and key.startswith(_WITH_TUPLES) else items
        if key.startswith("agent.") and dataclasses.is_dataclass(value):
            return _described(value)[TARGET] if isinstance(value, type) else self._plain(key, describe(value))
        way_out = agent_keys.hint_for_functions(key.partition("[")[0]) or ""
        if key.startswith("env.kwargs."):
            way_out = "Give it to the environment in a function instead: env=lambda: MyEnv(...)."
        raise OarlockError(
            f"{key} cannot be {_shown(value)}. A setting is saved with the run, so it must be a number, text, a truth "
            f"value or None, or a list, tuple or dict of those. {way_out}".rstrip()
        )


def _described(settings: Any) -> dict[str, Any]:
    """A dataclass, which then has its defaults, or an instance of one, as a section of the config."""
    return {TARGET: class_name(settings)} if isinstance(settings, type) else describe(settings)


def _override(key: str, value: Any) -> str:
    may_be_new = key.startswith((*OPEN_SECTIONS, *agent_keys.CLASS_SECTIONS))
    word = f"{'++' * may_be_new}{key}={spelled(value)}"
    try:
        is_faithful = repr(parse(word).value()) == repr(value)
    except OarlockError:
        is_faithful = False
    if not is_faithful:
        raise OarlockError(f"{key}={value!r:.200} cannot be a setting. Use plain names as the keys of a dict.")
    return word


def _own_name(value: Any) -> str:
    return str(getattr(value, "__name__", type(value).__name__)).strip("<>")


def _shown(value: Any) -> str:
    return f"the class {value.__name__}" if isinstance(value, type) else f"{value!r:.60} ({type(value).__name__})"
