"""Hydra's part of reading a config: the override grammar, and the config directories."""

import os
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import hydra.errors
import hydra.version
import omegaconf.errors
import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.core.utils import setup_globals
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from oarlock.core.errors import OarlockError, suggest
from oarlock.core.plain import TUPLE
from oarlock.core.settings import TARGET, leaves
from oarlock.learners import keys as agent_keys

_PACKAGE = Path(__file__).parents[2]
# A wheel holds the configs inside the package, and a checkout beside it.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"

GROUPS = ("agent", "env", "tuned")
AGENT_OBJECT = "_object"  # the choice of agent that a settings object stands for
# Those to which users add keys of their own.
OPEN_SECTIONS = (
    *("env.kwargs.", "wandb.", "log.info.", "curriculum.tasks.", "curriculum.buckets."),
    *agent_keys.OPEN_SECTIONS,
)
TEXT_KEYS = ("run_dir", "init_from", "config_dir", "eval.suite", "env.dataset", *agent_keys.TEXT_KEYS)
PLUGIN_LISTS = ("env.wrappers", "env.train_wrappers", "hooks", "log.sinks")  # whose entries name users' code
_FOR_USERS_CODE = ("env.kwargs", "curriculum.tasks", "curriculum.buckets", *PLUGIN_LISTS)
_KEYWORDS = ("null", "true", "false", "inf", "nan")
_ERRORS = (hydra.errors.HydraException, omegaconf.errors.OmegaConfBaseException, yaml.YAMLError, ValueError)
_HYDRAS_GLOBALS = threading.Lock()  # without it, one thread's config can get another's environment


def config_folders(config_dir: str | None) -> list[Path]:
    """The folders in which config files are looked up. The user's own comes first."""
    return [*([Path(config_dir).expanduser().absolute()] if config_dir else []), CONF]


def as_text(key: str, value: object) -> str:
    """The override `key='value'`, quoted so that Hydra reads the value as a string."""
    return f"{key}={_quoted(str(value))}"


def spelled(value: Any) -> str:
    """A plain value in the grammar of overrides. It may be None, a truth value, a number, text, a list or a dict."""
    if isinstance(value, list):
        return f"[{','.join(map(spelled, value))}]"
    if isinstance(value, dict):
        pairs = (f"{_escaped(str(name))}:{spelled(item)}" for name, item in value.items())
        return f"{{{','.join(pairs)}}}"
    if isinstance(value, str):
        is_word = re.fullmatch(r"[A-Za-z_][\w./-]*", value, re.ASCII) and value.lower() not in _KEYWORDS
        return value if is_word else _quoted(value)
    return "null" if value is None else repr(value).lower()


def _escaped(name: str) -> str:
    """A key of a dict, which the grammar takes only without quotes."""
    return re.sub(r"[\\()\[\]{}:=, \t]", r"\\\g<0>", name)


def _quoted(text: str) -> str:
    return str(QuotedString(text, Quote.single).with_quotes())


def parse(word: str) -> Override:
    """Parse one KEY=VALUE override with Hydra's grammar, extended to take unquoted paths and tuples in parentheses."""
    key, _, value = word.partition("=")
    if key in TEXT_KEYS and value not in ("", "null") and value[0] not in "'\"" and "${" not in value:
        word = as_text(key, value)  # a path is text, even with spaces, commas, brackets or leading zeros in it
    for spelling in (word, f"{key}={_without_parentheses(key, value)}")[: 1 + ("(" in value)]:
        with suppress(hydra.errors.HydraException):
            return OverridesParser.create().parse_override(spelling)
    raise OarlockError(
        f"Cannot read {word!r}. Settings are typed as KEY=VALUE with no spaces, lists as [1,2], "
        "and text with special characters as 'KEY=\"text\"'."
    )


def with_classes_named(overrides: Sequence[Override], agent_class: Callable[[list[Override]], Any]) -> list[Override]:
    """Read KEY=MODULE.CLASS as KEY={_target_:MODULE.CLASS}, so that the class's fields can be typed as keys below it.

    A user's own agent may want such a value as text. `agent_class` says which agent the other overrides choose.
    """

    def names_a_class(override: Override) -> bool:
        is_section = f"{override.key_or_group}." in agent_keys.CLASS_SECTIONS
        return is_section and bool(re.fullmatch(r"[A-Za-z_]\w*([.:]\w+)+", str(override.value())))

    others = [each for each in overrides if not f"{each.key_or_group}.".startswith(agent_keys.CLASS_SECTIONS)]
    if not any(map(names_a_class, overrides)) or not str(agent_class(others)).startswith("oarlock."):
        return list(overrides)
    return [
        parse(str(each.input_line).replace("=", f"={{{TARGET}:", 1) + "}") if names_a_class(each) else each
        for each in overrides
    ]


def _without_parentheses(key: str, value: str) -> str:
    """Hydra has no tuples. For users' own code they are marked, and for Oarlock's settings a list serves."""
    form = f"{{{{{TUPLE}:[{{}}]}}}}" if key.lstrip("+").startswith(_FOR_USERS_CODE) else "[{}]"
    quoted = "\"[^\"]*\"|'[^']*'"
    innermost = rf"""{quoted}|(?<!\w)\(((?:{quoted}|[^()"'])*)\)"""
    while True:
        before = value
        value = re.sub(innermost, lambda m: m[0] if m[1] is None else form.format(m[1].rstrip(", ")), value)
        if value == before:
            return value


def _lines(overrides: Sequence[Override]) -> Iterator[str]:
    """The overrides for Hydra, which would try to merge a typed list into a file's tuple, or the reverse."""
    for override in overrides:
        key, value = override.key_or_group, override.value()
        if key.startswith("env.kwargs.") and (isinstance(value, list) or (isinstance(value, dict) and TUPLE in value)):
            yield f"{'++' * (override.is_add() or override.is_force_add())}{key}=null"
        yield str(override.input_line)


class Composer:
    """Composes configs with Hydra, from the user's config directory, if any, and then from Oarlock's own."""

    def __init__(self, config_dir: str | None) -> None:
        self._folders = config_folders(config_dir)
        if not self._folders[0].is_dir():
            raise OarlockError(f"The config directory {config_dir} is not a folder.")
        with _HYDRAS_GLOBALS:
            hydra.version.setbase("1.3")
            setup_globals()
        # Hydra's public functions have one global loader, which a user's program may hold, for one folder.
        path = create_config_search_path(f"file://{CONF}")
        if config_dir:
            path.prepend("command-line", f"file://{self._folders[0]}")
        self.loader = ConfigLoaderImpl(path)

    def has(self, name: str) -> bool:
        # Path.is_file would raise at a name that is too long for a file, as a typed value may be.
        return any(os.path.isfile(folder / f"{name}.yaml") for folder in self._folders)  # noqa: PTH113

    def choices(self, group: str) -> list[str]:
        """The names of a group's files, in alphabetical order, without those that only serve other files."""
        roots = [folder / group for folder in self._folders]
        files = {file.relative_to(root) for root in roots for file in root.rglob("[!_]*.yaml")}
        return sorted(file.with_suffix("").as_posix() for file in files)

    def __call__(self, overrides: Sequence[Override]) -> dict[str, Any]:
        """The resolved config, with the name of its tuned file as `tuned`."""
        with self._explaining(overrides), _HYDRAS_GLOBALS:
            return self._resolve(overrides)

    def agent_files(self, agent: str) -> dict[str, str]:
        """The files that an agent's config is merged from, in their order, each with the section that it fills."""
        with self._explaining([choice := parse(as_text("agent", agent))]):
            defaults = self.loader.compute_defaults_list("config", [str(choice.input_line)], RunMode.RUN).defaults
        paths = {str(default.config_path): str(default.package) for default in defaults}
        return {path: section for path, section in paths.items() if path.startswith("agent/")}

    def keys_in(self, path: str, section: str) -> list[str]:
        """The dotted keys that one file sets."""
        loaded: Any = self.loader.repository.load_config(path)
        values: Any = OmegaConf.to_container(loaded.config)
        return [key for key, _ in leaves(values, f"{section}." if section else "")]

    def for_sweep(self, overrides: Sequence[Override]) -> DictConfig:
        """Compose the config of a whole sweep. It is unresolved, and includes Hydra's own settings."""
        with self._explaining([override for override in overrides if not override.is_sweep_override()]):
            return self.loader.load_configuration("config", [str(o.input_line) for o in overrides], RunMode.MULTIRUN)

    def _resolve(self, overrides: Sequence[Override]) -> dict[str, Any]:
        composed = self.loader.load_configuration("config", [*_lines(overrides)], RunMode.RUN)
        if "tuned" not in composed.hydra.runtime.choices:
            raise OarlockError(
                f"{self._folders[0] / 'config.yaml'} hides Oarlock's own, and is no copy of it. Rename it."
            )
        users_own = HydraConfig.instance().cfg
        HydraConfig.instance().set_config(composed)
        try:
            tuned = composed.hydra.runtime.choices.tuned
            config: Any = OmegaConf.to_container(
                OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"]), resolve=True
            )
        finally:
            HydraConfig.instance().cfg = users_own
        return dict(config, tuned=tuned if self.has(f"tuned/{tuned}") else "none")

    @contextmanager
    def _explaining(self, overrides: Sequence[Override]) -> Iterator[None]:
        for override in overrides:
            group, choice = override.key_or_group, str(override.value())
            if group in ("agent", "tuned") and (group, choice) != ("agent", AGENT_OBJECT):
                choices = [*self.choices(group), *(["none"] if group == "tuned" else [])]
                if choice not in choices:
                    raise OarlockError(f"Unknown {group} {choice}. {suggest(choice, choices)}")
            if (group, choice) == ("hydra/sweeper", "optuna") and not self.loader.get_group_options(group).count(
                choice
            ):
                raise OarlockError("hydra/sweeper=optuna needs an extra: pip install '.[optuna]'.")
        try:
            yield
        except _ERRORS as error:
            self._explain_unknown_keys(overrides)
            raise OarlockError(f"The config cannot be composed: {error}") from error

    def _explain_unknown_keys(self, overrides: Sequence[Override]) -> None:
        try:
            known = dict(leaves(self._resolve([o for o in overrides if o.key_or_group in GROUPS])))
        except _ERRORS:
            return
        for override in overrides:
            key = override.key_or_group
            added = override.is_add() or override.is_force_add()
            if added or override.is_hydra_override() or any(f"{k}.".startswith(f"{key}.") for k in known):
                continue
            of_own_class = key.startswith(agent_keys.CLASS_SECTIONS) and any(
                TARGET in str(o.input_line) for o in overrides
            )
            if key.startswith(OPEN_SECTIONS) or of_own_class:
                raise OarlockError(f"{key} is a new key, so it needs a plus: +{override.input_line}")
            choices = [k for k in known if not k.endswith(TARGET)]
            ending = key.rpartition(".")[2].replace(*agent_keys.ABBREVIATION)
            same_ending = [k for k in choices if k.rpartition(".")[2] == ending]
            hint = agent_keys.hint_for_sb3_users(key) or suggest(key, same_ending or choices)
            raise OarlockError(f"Unknown key {key}. {hint}")
