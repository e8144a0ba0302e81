"""Typed dataclasses from plain config values, and back.

Values live in YAML alone. A dataclass field's annotation says what is valid, and a mapping's `_target_` names the
dataclass that receives it. Only dataclasses can be named, so a model file cannot call an arbitrary function.
"""

import dataclasses
import functools
import inspect
import operator
import types
import typing
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, TypeVar

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from oarlock.core import objects
from oarlock.core.errors import OarlockError, suggest

T = TypeVar("T")

Count = Annotated[int, Field(ge=1)]
Whole = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, le=1)]

TARGET = "_target_"
_FLAX_FIELDS = ("parent", "name")


def locate(name: str, key: str) -> Any:
    """Import the object with the dotted `name`. `key` is the config key that gave the name, for the error message."""
    try:
        return objects.find(name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        if objects.is_transient(name):
            raise OarlockError(f"{key}={name} {objects.NOT_IMPORTABLE}. {_how_to_supply(key)}") from error
        hint = " Work in its folder, or put that on PYTHONPATH." if isinstance(error, ModuleNotFoundError) else ""
        raise OarlockError(f"{key}={name} cannot be imported: {error}.{hint}") from error


def _how_to_supply(key: str) -> str:
    if key.startswith(("policy", "q_function")):  # the entries of a model's card
        return (
            "Define that class again in a program, and open the model there with oarlock.load_policy. If it was "
            "defined inside a function, first pass it to the run's resume(), and train for one more iteration."
        )
    setting = key.removesuffix(f".{TARGET}").partition("[")[0]
    without = f" {setting}=[] goes on without it." * (setting in ("hooks", "log.sinks"))
    typed = f"'{setting}=[{{{TARGET}:MODULE.NAME}}]'" if "[" in key else f"{setting}=MODULE.NAME"
    return f"From Python, pass {setting} again. From a shell, put it into a module, and type {typed}.{without}"


def build(values: Mapping[str, Any], key: str, kind: type[T] | None = None) -> T:
    """The dataclass that `values` describes. `key` is their place in the config, for messages."""
    prefix = f"{key}." if key else ""
    target: Any = locate(values[TARGET], prefix + TARGET) if TARGET in values else kind
    if TARGET not in values and (inspect.isabstract(kind) or (_is_flax(kind) and not field_names(kind))):
        raise OarlockError(f"{key} needs a {TARGET}, which names its class.")
    if not (isinstance(target, type) and dataclasses.is_dataclass(target)):
        raise OarlockError(f"{prefix}{TARGET} must name a dataclass, not {values.get(TARGET)}.")
    fields = _fields(target)
    for name in values.keys() - fields.keys() - {TARGET}:
        raise OarlockError(f"Unknown key {prefix}{name}. {suggest(f'{prefix}{name}', [prefix + f for f in fields])}")
    hints = _hints(target)
    arguments = {name: _convert(values[name], hints[name], prefix + name) for name in fields if name in values}
    for name in fields.keys() - arguments.keys():
        if fields[name].default is dataclasses.MISSING and fields[name].default_factory is dataclasses.MISSING:
            raise OarlockError(f"{prefix}{name} is missing.")
    if inspect.isabstract(target):
        lacking = ", ".join(sorted(vars(target)["__abstractmethods__"]))
        raise OarlockError(f"{prefix}{TARGET}={values.get(TARGET)} must define {lacking}.")
    return typing.cast(T, target(**arguments))


def describe(value: Any, named: bool = True) -> Any:
    """JSON values from which `build` makes `value` again. Without `named`, the caller must know the type."""
    if dataclasses.is_dataclass(value):
        kind, hints = type(value), _hints(type(value))
        target = {TARGET: objects.class_name(kind)} if named else {}
        parts = {name: getattr(value, name) for name in _fields(kind)}
        # A default that JSON cannot hold, such as a network's activation function, needs no description.
        parts = {name: x for name, x in parts.items() if not (callable(x) and x is _fields(kind)[name].default)}
        return target | {name: describe(part, type(part) is not hints[name]) for name, part in parts.items()}
    if isinstance(value, tuple | list):
        return [describe(item) for item in value]
    if isinstance(value, dict):
        return {name: describe(item) for name, item in value.items()}
    return value


def leaves(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Flatten a nested config into pairs of a dotted key and its value."""
    for name, value in config.items():
        if isinstance(value, Mapping) and value:
            yield from leaves(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def field_names(kind: Any) -> set[str]:
    """The config keys that a dataclass or a Flax module takes. Any other object takes none."""
    return set(_fields(kind)) if dataclasses.is_dataclass(kind) else set()


def has_methods(users_object: object, *names: str) -> bool:
    """Whether a user's class or object has these methods. It need not inherit from anything that declares them."""
    return all(callable(getattr(users_object, name, None)) for name in names)


def _is_flax(kind: Any) -> bool:
    """Whether a class is a Flax module, found without importing Flax, which is slow."""
    return hasattr(kind, "init_with_output")


def _fields(kind: Any) -> dict[str, dataclasses.Field]:
    hidden = _FLAX_FIELDS if _is_flax(kind) else ()
    return {field.name: field for field in dataclasses.fields(kind) if field.init and field.name not in hidden}


def _hints(kind: type) -> dict[str, Any]:
    """The fields' annotations alone: those of Flax's base class cannot be evaluated."""
    annotations = {name: field.type for name, field in _fields(kind).items()}
    holder = type("Fields", (), {"__annotations__": annotations, "__module__": kind.__module__})
    return typing.get_type_hints(holder, include_extras=True)


def _convert(value: Any, hint: Any, key: str) -> Any:
    if typing.get_origin(hint) is Annotated and _holds_sections(typing.get_args(hint)[0]):
        hint = typing.get_args(hint)[0]
    options = typing.get_args(hint) if typing.get_origin(hint) in (typing.Union, types.UnionType) else (hint,)
    if value is None and type(None) in options:
        return None
    if hint is Any:
        return build(value, key) if isinstance(value, Mapping) and TARGET in value else value
    if section := next(filter(_is_section, options), None):
        if isinstance(value, str) and inspect.isabstract(section):  # the name of a subclass, with its defaults
            return build({TARGET: value}, key, section)
        if isinstance(value, Mapping):
            return build(value, key, section)
        options = tuple(option for option in options if not _is_section(option) and option is not type(None))
        if not options:
            raise OarlockError(
                f"{key}={value} is not valid: {key} is a group of settings, each set as {key}.NAME=VALUE."
            )
        hint = functools.reduce(operator.or_, options)
    if container := next(filter(_holds_sections, options), None):
        return _convert_each(value, container, key)
    try:
        config = ConfigDict(coerce_numbers_to_str=True, arbitrary_types_allowed=True)
        return TypeAdapter(hint, config=config).validate_python(value)
    except ValidationError as error:
        first = error.errors()[0]
        reason = first["msg"].replace("Input", "it").replace("valid tuple", "list, such as [a,b]")
        if first["type"] == "int_parsing_size":
            reason = f"it is too large, as whole numbers go up to {2**63 - 1:,}"
        raise OarlockError(f"{key}={value} is not valid: {reason}.") from None


def _convert_each(value: Any, container: Any, key: str) -> Any:
    """A tuple, list or dict whose items are groups of settings."""
    origin, hints = typing.get_origin(container), typing.get_args(container)
    if issubclass(origin, Mapping):
        if not isinstance(value, Mapping):
            raise OarlockError(f"{key}={value} is not valid: it should be a mapping, such as {{a:{{...}}}}.")
        return {name: _convert(item, hints[1], f"{key}.{name}") for name, item in value.items()}
    if not isinstance(value, list | tuple):
        raise OarlockError(f"{key}={value} is not valid: it should be a list, such as [{{...}},{{...}}].")
    if origin is not tuple or hints[-1] is Ellipsis:
        hints = (hints[0],) * len(value)
    if len(value) != len(hints):
        raise OarlockError(f"{key}={value} is not valid: it should have {len(hints)} items.")
    items = [_convert(item, hints[at], f"{key}[{at}]") for at, item in enumerate(value)]
    return items if origin is list else tuple(items)


def _is_section(hint: Any) -> bool:
    return isinstance(hint, type) and (dataclasses.is_dataclass(hint) or _is_flax(hint))


def _holds_sections(hint: Any) -> bool:
    """Whether a type is a group of settings, or has one within it. What annotates a type is no part of it."""
    inner = typing.get_args(hint)[:1] if typing.get_origin(hint) is Annotated else typing.get_args(hint)
    return _is_section(hint) or any(map(_holds_sections, inner))
