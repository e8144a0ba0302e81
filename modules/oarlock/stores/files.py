"""Writing files so that a kill leaves the old content or the new."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from oarlock.core.errors import OarlockError
from oarlock.core.plain import from_plain, to_plain


def flush_to_disk(path: Path) -> None:
    """Wait until a file's or a folder's contents are on the disk, with `fsync`."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Write a file atomically: yield a scratch path, which becomes `path` if the block succeeds."""
    scratch = path.with_name(f".partial-{path.name}")
    try:
        yield scratch
        flush_to_disk(scratch)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """As `replacing`, for a file that a user has named: it makes the folder, and a failure is an `OarlockError`."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as scratch:
            yield scratch
    except OSError as error:
        raise OarlockError(f"{path} cannot be written: {error.strerror or error}.") from error


def write_json(path: Path, value: Any) -> None:
    """Write a value as a JSON file, atomically. It may hold arrays and numbers that are not finite."""
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(to_plain(value), indent=2) + "\n")


def read_json(path: Path, newest_format: int) -> dict[str, Any]:
    """Read one of our JSON files. Each carries its format's version, which must not be above `newest_format`."""
    try:
        value = from_plain(json.loads(path.read_bytes()))
        too_new = value["format"] > newest_format
    except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
        raise DamagedError(
            path, "it has no format number" if isinstance(error, LookupError | TypeError) else error
        ) from error
    if too_new:
        raise OarlockError(f"{path} has format {value['format']}, newer than this Oarlock's {newest_format}. Upgrade.")
    return dict(value)


class DamagedError(OarlockError):
    """A file of a run, a model or a checkpoint is unreadable, or does not hold what it should."""

    def __init__(self, path: Path, reason: object) -> None:
        super().__init__(f"{path} is damaged or unreadable: {reason}.")
