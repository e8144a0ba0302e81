"""A folder of results that can be made again, which many processes read and write at once."""

import contextlib
import fcntl
import hashlib
import os
import stat
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

_DIGEST_BYTES = hashlib.sha256().digest_size
_BLOCK_BYTES = 4096  # what even an empty file counts as, so that what killed processes have left goes in the end
_POLL_SECONDS = 0.02


class Cache:
    """Bytes by name. An entry counts as missing if it is torn or damaged, or if another user could have written it."""

    def __init__(self, folder: Path, max_bytes: int) -> None:
        """Make the folder if need be. It is an `OSError` if that fails, or if other users could put entries there."""
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not _is_ours_alone(folder.stat()):
            raise PermissionError("other users can write to it")
        self._folder, self._max_bytes = folder, max_bytes

    def read(self, name: str) -> bytes | None:
        """The entry, or None if it is missing."""
        try:
            with (self._folder / name).open("rb") as file:
                digest, content = file.read(_DIGEST_BYTES), file.read()
                is_ours = _is_ours_alone(os.fstat(file.fileno()))
        except OSError:
            return None
        if not is_ours or digest != hashlib.sha256(content).digest():
            return None
        with contextlib.suppress(OSError):
            os.utime(self._folder / name)  # `trim` goes by the time of the last use
        return content

    def write(self, name: str, content: bytes) -> None:
        """Add or replace an entry, atomically. It is an `OSError` if that fails."""
        descriptor, scratch = tempfile.mkstemp(".partial", dir=self._folder)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(hashlib.sha256(content).digest() + content)
            Path(scratch).replace(self._folder / name)
        finally:
            _remove(Path(scratch))

    @contextlib.contextmanager
    def first_or_after(self, name: str) -> Iterator[None]:
        """The first process to come with this name runs the block, while any others wait. Those then run it together.

        Nobody waits if the folder allows no locks.
        """
        path = self._folder / f"{name}.lock"
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):
                lock = stack.enter_context(path.open("w+"))
                if _try_to_lock(lock.fileno(), fcntl.LOCK_EX):
                    stack.callback(_remove, path)
                else:  # It polls, since NFS can take half a minute to wake a blocked process.
                    while not _try_to_lock(lock.fileno(), fcntl.LOCK_SH):
                        time.sleep(_POLL_SECONDS)
            yield

    def trim(self) -> None:
        """Keep the most recently used files that fit the limit, and remove the others."""
        files = []
        with contextlib.suppress(OSError):  # the user may delete the folder at any time
            for path in self._folder.iterdir():
                with contextlib.suppress(FileNotFoundError):
                    status = path.stat()
                    files.append((status.st_mtime, max(status.st_size, _BLOCK_BYTES), path))
        room = self._max_bytes
        for _, size, path in sorted(files, reverse=True):
            if size <= room:
                room -= size
            else:
                _remove(path)


def _is_ours_alone(status: os.stat_result) -> bool:
    return status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _try_to_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()
