"""The copy that a run's folder keeps of the user's own modules."""

import contextlib
import itertools
import logging
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from oarlock.core.trust import is_installed

log = logging.getLogger(__name__)

MOST_BYTES = 10 * 2**20
_PACKAGE_FOLDERS = ("site-packages", "dist-packages")


class Sources:
    """Copies the modules that this process has imported, other than installed ones, into `source/`.

    Nothing is overwritten. A later launch with other code gets `source.1/`, and so on.
    """

    def __init__(self, run_dir: Path) -> None:
        self._seen: set[Path] = set()
        self._room = MOST_BYTES
        contents = self._read_new()
        folders = (run_dir / (f"source.{number}" if number else "source") for number in itertools.count())
        earlier = list(itertools.takewhile(Path.exists, folders))
        is_unchanged = earlier and all(_holds(earlier[-1] / name, content) for name, content in contents.items())
        self._folder = earlier[-1] if is_unchanged else run_dir / (f"source.{len(earlier)}" if earlier else "source")
        self._write(contents)

    def close(self) -> None:
        """Add the modules that were imported while the run went on."""
        with contextlib.suppress(OSError):  # a full disk must not hide the failure that ends the run
            self._write(self._read_new())

    def _read_new(self) -> dict[Path, bytes]:
        """The smallest files first, as long as there is room."""
        files = {name: file for name, file in _own_modules() if name not in self._seen and file.is_file()}
        self._seen |= files.keys()
        contents, left_out = {}, []
        for name, file in sorted(files.items(), key=lambda item: item[1].stat().st_size):
            if file.stat().st_size > self._room:
                left_out.append(str(name))
            else:
                contents[name] = file.read_bytes()
                self._room -= len(contents[name])
        if left_out:
            names = ", ".join(left_out[:5]) + f" and {len(left_out) - 5} more" * (len(left_out) > 5)
            log.warning(f"A run keeps at most {MOST_BYTES // 2**20} MiB of your source, and so leaves out {names}.")
        return contents

    def _write(self, contents: dict[Path, bytes]) -> None:
        for name, content in contents.items():
            if not (copy := self._folder / name).exists():
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(content)


def _holds(copy: Path, content: bytes) -> bool:
    return copy.is_file() and copy.read_bytes() == content


def _own_modules() -> Iterator[tuple[Path, Path]]:
    """For each imported module of the user's own, the path from which it could be imported again, and its file."""
    for module in list(sys.modules.values()):
        # Asking a lazy module for an attribute would import it.
        members: Any = object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}
        file, name = members.get("__file__"), str(members.get("__name__"))
        if not isinstance(file, str) or not file.endswith(".py") or any(part in file for part in _PACKAGE_FOLDERS):
            continue
        is_our_script = getattr(members.get("main"), "__module__", "") == "oarlock.entry.cli"
        if not is_installed(path := Path(file).absolute()) and not is_our_script:
            depth = name.count(".") + 1 + (path.name == "__init__.py")
            yield Path(*path.parts[1:][-depth:]), path
