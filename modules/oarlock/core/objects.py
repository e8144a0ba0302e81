"""Names for the Python objects that settings refer to.

A name is *transient* if only the program that made the object can find it: a notebook's or a script's own classes, and
lambdas, instances and whatever is defined inside a function.
"""

import contextlib
import pkgutil
import re
import secrets
from collections.abc import Iterator, Mapping
from typing import Any

NOT_IMPORTABLE = "was defined in a notebook, a script or a function, and cannot be imported here"

_lent: list[Mapping[str, Any]] = []  # by the calls that are under way
_classes: dict[str, type] = {}  # the named ones that cannot be imported, so that this program can open its own models
_MARK = r"<\w+>$"  # ends the names of those, since a function can define many classes of one name


def is_transient(name: Any) -> bool:
    """Whether a config value is a name that other programs cannot import."""
    return isinstance(name, str) and (name.startswith(("__main__.", "__main__:")) or "<" in name)


def plain_name(name: str) -> str:
    """A name as people should read it, without the marks of a transient one."""
    return re.sub(r"^__main__[.:]|[<>]", "", without_mark(name))


def without_mark(name: str) -> str:
    """A class's name without what tells it from the others that the same function has defined."""
    return re.sub(rf"(?<=\w){_MARK}", "", name)


def may_replace(old: Any, new: Any) -> bool:
    """Whether two names may mean the same code: they are equal, or the old one is transient and ends as the new does.

    A lambda or a partial has no name of its own, so anything may replace it.
    """
    if old == new or not (is_transient(old) and isinstance(new, str)):
        return bool(old == new)
    before, now = (re.split(r"[.:]", re.split(r" in |-v\d", plain_name(name))[0])[-1] for name in (old, new))
    return before in (now, "lambda", "partial")


def class_name(kind: type) -> str:
    """The dotted name under which `find` gives this class, at least in this program."""
    name = f"{kind.__module__}.{kind.__qualname__}"
    if import_path(kind):
        return name
    name = next((known for known, its in _classes.items() if its is kind), f"{name}<{secrets.token_hex(4)}>")
    _classes[name] = kind
    return name


def import_path(value: Any) -> tuple[str, str] | None:
    """The module and the name within it that lead to a class or a function, or None if there are none."""
    with contextlib.suppress(ImportError, AttributeError, ValueError, TypeError):
        if pkgutil.resolve_name(f"{value.__module__}:{value.__qualname__}") is value:
            return value.__module__, value.__qualname__
    return None


@contextlib.contextmanager
def lending(objects: Mapping[str, Any]) -> Iterator[None]:
    """Within the block, `find` gives these objects for their names."""
    _lent.append(objects)
    try:
        yield
    finally:
        _lent.pop()


def is_lent(name: str) -> bool:
    """Whether the caller has passed the object of this name itself."""
    return bool(_lent) and name in _lent[-1]


def find(name: str) -> Any:
    """The object that has been lent under this name, or else the one that it imports."""
    if is_lent(name):
        return _lent[-1][name]
    return _classes[name] if name in _classes else pkgutil.resolve_name(name)
