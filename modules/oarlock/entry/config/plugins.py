"""The hooks and sinks that a config names by _target_."""

import inspect
import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from oarlock.core.errors import OarlockError
from oarlock.core.plain import with_tuples
from oarlock.core.protocols import Sink
from oarlock.core.settings import TARGET, has_methods, locate
from oarlock.training.hooks.run_view import RunView, UsersHook

log = logging.getLogger(__name__)


def sink_makers(entries: Sequence[dict[str, Any]]) -> list[Callable[[Path], Sink]]:
    """For each entry of `log.sinks`, a function from the run's folder to the sink."""
    makers: list[Callable[[Path], Sink]] = []
    for name, target, arguments in _located(entries, "log.sinks"):
        if not has_methods(target, "write", "close"):
            raise OarlockError(f"{name} must be a class with the methods write and close.")
        if isinstance(target, type):
            _require_constructor(name, target, "the run's folder", arguments)
            makers.append(partial(target, **arguments))
        else:
            makers.append(partial(lambda sink, _: sink, target))
    return makers


def hook_makers(entries: Sequence[dict[str, Any]]) -> list[Callable[[RunView], UsersHook]]:
    """For each entry of `hooks`, a function from the view of the run to the hook."""
    makers: list[Callable[[RunView], UsersHook]] = []
    for name, target, arguments in _located(entries, "hooks"):
        if has_methods(target, "state") and not has_methods(target, "restore"):
            log.warning(f"{name} has state() but no restore(state), so a resumed run will start it afresh.")
        if isinstance(target, type):
            if not all(method in dir(target) for method in ("due", "__call__")):
                raise OarlockError(
                    f"{name} must be a class with the methods due and __call__, or else a function or an instance."
                )
            _require_constructor(name, target, "a RunView", arguments)
            makers.append(partial(UsersHook.of_class, partial(target, **arguments)))
        elif _refusal(target, 2, arguments) is None:
            makers.append(partial(UsersHook.of_callable, target, arguments))
        elif has_methods(target, "due") and not arguments and _refusal(target, 1, {}) is None:
            makers.append(partial(UsersHook.of_class, partial(lambda hook, _: hook, target)))
        else:
            raise OarlockError(f"{name} cannot be called as hook(run, progress): {_refusal(target, 2, arguments)}.")
    return makers


def _located(entries: Sequence[dict[str, Any]], key: str) -> Iterator[tuple[str, Any, dict[str, Any]]]:
    """For each entry: what messages call it, what it names, and its arguments."""
    for number, entry in enumerate(entries):
        if TARGET not in entry:
            raise OarlockError(f"{key}[{number}] needs a {TARGET}, which names a class.")
        arguments = {name: with_tuples(value) for name, value in entry.items() if name != TARGET}
        yield f"{key}[{number}], {entry[TARGET]},", locate(entry[TARGET], f"{key}[{number}].{TARGET}"), arguments


def _require_constructor(name: str, kind: type, first: str, arguments: dict[str, Any]) -> None:
    if refusal := _refusal(kind, 1, arguments):
        raise OarlockError(f"{name} cannot be made from {first} and {arguments}: {refusal}.")


def _refusal(target: Any, positional: int, arguments: dict[str, Any]) -> str | None:
    """Why `target` cannot be called with this many positional arguments and these others, or None if it can."""
    try:
        inspect.signature(target).bind(*[None] * positional, **arguments)
    except (TypeError, ValueError) as error:
        return str(error)
    return None
