"""From the command line's KEY=VALUE words to plain config values, through Hydra."""

import functools
import operator
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import hydra
import hydra.errors
import omegaconf.errors
import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from omegaconf import OmegaConf
from pydantic import TypeAdapter, ValidationError

from oarlock.core.errors import OarlockError, suggest
from oarlock.core.settings import TARGET, leaves
from oarlock.stores.files import DamagedError
from oarlock.stores.run_folder import CONFIG, holds_run

_PACKAGE = Path(__file__).parents[1]
# A wheel holds the configs inside the package, and a checkout beside it.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"

_GROUPS = ("agent", "env", "tuned")
_PER_RANK = ("env.count", "agent.minibatch_size", "agent.batch_size", "agent.buffer_size")
_TEXT_KEYS = ("run_dir", "init_from")


def load_config(words: Sequence[str], ranks: int) -> dict[str, Any]:
    """The resolved config, with global sizes. For a resumed run, it is the saved one with the typed changes."""
    overrides = [_parse(word) for word in words]
    typed = {override.key_or_group: override.value() for override in overrides}
    if _is_true(typed.get("resume")) and (run_dir := typed.get("run_dir")):
        run_dir = _compose(overrides)["run_dir"] if "${" in str(run_dir) else run_dir
        if saved := saved_config(Path(str(run_dir)).expanduser()):
            return _on_top_of(saved, overrides, ranks)
    config = _compose(overrides)
    # A tuned file can serve a whole namespace, as ppo/ALE does, or one back end, as ppo/CartPole-v1.jax does.
    agent, env = config["agent"]["name"], config["env"]
    names = f"{env['id']}.{env['backend']}", env["id"], str(env["id"]).partition("/")[0]
    tuned = next((f"{agent}/{name}" for name in names if (CONF / f"tuned/{agent}/{name}.yaml").is_file()), "none")
    if "tuned" not in typed and tuned != config["tuned"]:
        config = _compose([*overrides, _parse(f"tuned='{tuned}'")])
    if _is_true(config["scale_with_ranks"]):
        _scale(config, _PER_RANK, ranks)
    return config


def _is_true(value: Any) -> bool:
    """As the settings will read it. They also refuse what is neither true nor false."""
    try:
        return TypeAdapter(bool).validate_python(value)
    except ValidationError:
        return False


def saved_config(run_dir: Path) -> dict[str, Any] | None:
    if not (holds_run(run_dir) and (run_dir / CONFIG).exists()):
        return None
    try:
        config: Any = OmegaConf.to_container(OmegaConf.load(run_dir / CONFIG))
        return dict(config) if config["agent"]["name"] and config["env"]["id"] and config["tuned"] else None
    except (OSError, ValueError, LookupError, TypeError, yaml.YAMLError) as error:
        raise DamagedError(run_dir / CONFIG, repr(error)) from error


def _on_top_of(saved: dict[str, Any], overrides: Sequence[Override], ranks: int) -> dict[str, Any]:
    choices = {"agent": saved["agent"]["name"], "env": saved["env"]["id"], "tuned": saved["tuned"]}
    for override in overrides:
        group, choice = override.key_or_group, str(override.value())
        if group in choices and choice != choices[group]:
            raise OarlockError(f"A resumed run cannot change {group} from {choices[group]} to {choice}.")
    values = [override for override in overrides if override.key_or_group not in _GROUPS]
    # Today's files supply the keys that did not exist when the run was saved.
    groups = [_parse(f"{group}='{choices[group]}'") for group in ("agent", "env")]
    defaults = _compose(groups)
    config = _merged(defaults, saved)
    for override in values:
        path, change = override.key_or_group.split("."), override.value()
        if "${" in str(change):  # it means what it meant at the first launch of the same command
            change = functools.reduce(operator.getitem, path, _compose([*groups, *values]))
        for name in reversed(path):
            change = {name: change}
        config = _merged(config, change)
    keys = {override.key_or_group for override in values}
    if _is_true((config if "scale_with_ranks" in keys else defaults)["scale_with_ranks"]):
        _scale(config, [key for key in _PER_RANK if key in keys], ranks)  # the saved sizes are global already
    return config


def _merged(base: Any, changes: Any) -> Any:
    if (
        isinstance(base, dict)
        and isinstance(changes, dict)
        and changes.get(TARGET, base.get(TARGET)) == base.get(TARGET)
    ):
        return base | {name: _merged(base.get(name), value) for name, value in changes.items()}
    return changes


def _parse(word: str) -> Override:
    key, _, value = word.partition("=")
    if key in _TEXT_KEYS and value not in ("", "null") and value[0] not in "'\"" and "${" not in value:
        # A path is text, even with spaces, commas, brackets or leading zeros in it.
        word = "{}='{}'".format(key, value.replace("'", "\\'"))
    try:
        override = OverridesParser.create().parse_override(word)
    except hydra.errors.HydraException:
        raise OarlockError(
            f"Cannot read {word!r}. Settings are typed as KEY=VALUE with no spaces, lists as [1,2], "
            "and text with special characters as 'KEY=\"text\"'."
        ) from None
    if override.is_sweep_override():
        raise OarlockError(f"{word} has several values. Type a list as [a,b], and a number as 1000000 or 1e6.")
    return override


def _compose(overrides: Sequence[Override]) -> dict[str, Any]:
    for override in overrides:
        group, choice = override.key_or_group, str(override.value())
        if group in ("agent", "tuned") and not (group == "tuned" and choice == "none"):
            files = (CONF / group).rglob("[!_]*.yaml")
            choices = [file.relative_to(CONF / group).with_suffix("").as_posix() for file in files]
            if choice not in choices:
                hint = suggest(choice, [*choices, "none"] if group == "tuned" else choices)
                raise OarlockError(f"Unknown {group} {choice}. {hint}")
    try:
        return _resolve(overrides)
    except (hydra.errors.HydraException, omegaconf.errors.OmegaConfBaseException, yaml.YAMLError, ValueError) as error:
        _explain_unknown_keys(overrides)
        raise OarlockError(f"The config cannot be composed: {error}") from error


def _resolve(overrides: Sequence[Override]) -> dict[str, Any]:
    with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
        composed = hydra.compose("config", [str(o.input_line) for o in overrides], return_hydra_config=True)
    users_own = HydraConfig.instance().cfg
    HydraConfig.instance().set_config(composed)
    try:
        tuned = composed.hydra.runtime.choices.tuned
        config: Any = OmegaConf.to_container(
            OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"]), resolve=True
        )
    finally:
        HydraConfig.instance().cfg = users_own
    return dict(config, tuned=tuned if (CONF / "tuned" / f"{tuned}.yaml").is_file() else "none")


def _explain_unknown_keys(overrides: Sequence[Override]) -> None:
    try:
        known = dict(leaves(_resolve([o for o in overrides if o.key_or_group in _GROUPS])))
    except (hydra.errors.HydraException, omegaconf.errors.OmegaConfBaseException, yaml.YAMLError, ValueError):
        return
    for override in overrides:
        key = override.key_or_group
        if override.is_add() or override.is_force_add() or any(f"{k}.".startswith(f"{key}.") for k in known):
            continue
        if key.startswith(("env.kwargs.", "wandb.")):
            raise OarlockError(f"{key} is a new key, so it needs a plus: +{override.input_line}")
        choices = [k for k in known if not k.endswith(TARGET)]
        same_ending = [
            k for k in choices if k.rpartition(".")[2] == key.rpartition(".")[2].replace("lr", "learning_rate")
        ]
        raise OarlockError(f"Unknown key {key}. {suggest(key, same_ending or choices)}")


def _scale(config: dict[str, Any], keys: Sequence[str], ranks: int) -> None:
    for key in keys:
        section, name = key.split(".")
        if isinstance(config[section].get(name), int | float):
            config[section][name] *= ranks
    config["scale_with_ranks"] = False
