"""The hooks and sinks that a config names by _target_."""

import inspect
import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from oarlock.core.errors import OarlockError
from oarlock.core.plain import with_tuples
from oarlock.core.settings import TARGET, has_methods, locate

log = logging.getLogger(__name__)


def factories(entries: Sequence[dict[str, Any]], key: str, first: str, methods: Sequence[str]) -> list[Callable]:
    """For each entry, a function from the argument `first` to an instance of the class that it names."""
    made: list[Callable] = []
    for number, entry in enumerate(entries):
        if TARGET not in entry:
            raise OarlockError(f"{key}[{number}] needs a {TARGET}, which names a class.")
        name, kind = f"{key}[{number}], {entry[TARGET]},", locate(entry[TARGET], f"{key}[{number}].{TARGET}")
        if not isinstance(kind, type) or not all(method in dir(kind) for method in methods):
            raise OarlockError(f"{name} must be a class with the methods {' and '.join(methods)}.")
        if has_methods(kind, "state") and "due" in methods and "restore" not in dir(kind):
            log.warning(f"{name} has state() but no restore(state), so a resumed run will start it afresh.")
        arguments = {name: with_tuples(value) for name, value in entry.items() if name != TARGET}
        try:
            inspect.signature(kind).bind(None, **arguments)
        except TypeError as error:
            raise OarlockError(f"{name} cannot be made from {first} and {arguments}: {error}.") from error
        made.append(partial(kind, **arguments))
    return made
