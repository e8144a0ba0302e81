"""Opening a stranger's model, replay or run must not run the code that came with it.

Such files name modules, for their networks, environments, wrappers and hooks, and those modules name others. So the
guard sits where every import passes, for as long as a command or a call lasts.
"""

import contextlib
import json
import os
import site
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from oarlock.core.errors import OarlockError

_RECORDS = ("run.json", "sweep.json")  # a folder with one of these is a run or a sweep
_INSTALLED = (
    *(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")),
    *(*site.getsitepackages(), site.getusersitepackages(), str(Path(__file__).parents[1])),
)


class _Guard:
    """A finder of modules that finds none, and refuses those in the folders that were opened."""

    def __init__(self, trust: bool, how_to_trust: str) -> None:
        self.folders: set[Path] = set()
        self.names: set[str] = set()  # of things to call, which stored files have given
        self.trust, self.how_to_trust = trust, how_to_trust

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> None:
        spec = PathFinder.find_spec(name, path) if self.folders and name not in sys.builtin_module_names else None
        if not (spec and spec.origin):  # a folder without an __init__.py has no code of its own
            return
        forms = written, _ = _forms(Path(spec.origin))
        if written.parent.resolve() == Path.cwd() or is_installed(written):
            return
        for folder in self.folders:
            if any(form.is_relative_to(folder) for form in forms):
                raise OarlockError(
                    f"The module {name} would run {spec.origin}, which came with what is being opened, in {folder}. "
                    f"If you trust that code, {self.how_to_trust}."
                )


_guards: list[_Guard] = []


@contextlib.contextmanager
def distrusting(trust: bool, how_to_trust: str) -> Iterator[None]:
    """Within the block, what is passed to `opening` supplies no modules, unless it is trusted."""
    guard: Any = _Guard(trust, how_to_trust)
    _guards.append(guard)
    if not trust:
        sys.meta_path.insert(0, guard)
    try:
        yield
    finally:
        _guards.remove(guard)
        if not trust:
            sys.meta_path.remove(guard)


def opening(path: Path, is_collection: bool = False) -> None:
    """Distrust a folder, and any run or sweep that it lies in.

    A collection, such as a folder of runs, that holds the working directory is the user's own project.
    """
    for form in _forms(path) if _guards else ():
        folders = list(filter(_is_run_or_sweep, (form, *form.parents)))
        if not (is_collection and Path.cwd().is_relative_to(form)):
            folders.append(form)
        _guards[-1].folders.update(folders)


def note_stored(name: str) -> None:
    """Remember that a stored file, and not the user, has named something."""
    if _guards:
        _guards[-1].names.add(name)


def is_stored(name: str) -> bool:
    """Whether `note_stored` has been given this name."""
    return bool(_guards) and name in _guards[-1].names


def require_trust(reason: str) -> None:
    """Refuse to go on, for this `reason`, unless the user has said to trust what is being opened."""
    if _guards and not _guards[-1].trust:
        raise OarlockError(f"{reason} If you trust that file, {_guards[-1].how_to_trust}.")


def is_installed(file: Path) -> bool:
    """Whether a file belongs to Python, to an installed package or to Oarlock itself."""
    return any(map(file.is_relative_to, _INSTALLED))


def _is_run_or_sweep(folder: Path) -> bool:
    """Other programs have files of these names too. Only around the working directory is it safe to look closer."""
    records = [folder / name for name in _RECORDS if os.path.lexists(folder / name)]
    if not Path.cwd().is_relative_to(folder):
        return bool(records)
    with contextlib.suppress(OSError, ValueError, TypeError):
        return any({"format", "status"} <= set(json.loads(record.read_bytes())) for record in records)
    return False


def _forms(path: Path) -> list[Path]:
    """A path as it is written, and where its links lead."""
    return [Path(os.path.abspath(path)), path.resolve()]  # noqa: PTH100
