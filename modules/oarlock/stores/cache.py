"""A folder of results that can be made again, which many processes read and write at once."""

import contextlib
import fcntl
import hashlib
import os
import stat
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

_DIGEST_BYTES = hashlib.sha256().digest_size
_BLOCK_BYTES = 4096  # what even an empty file counts as, so that what killed processes have left goes in the end
_POLL_SECONDS = 0.02


class Cache:
    """Bytes by name. An entry that is torn or damaged counts as missing, and one that cannot be written is left out."""

    def __init__(self, folder: Path, max_bytes: int) -> None:
        """Make the folder if need be. It is an `OSError` if that fails, or if other users could put entries there."""
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
        if status.st_uid != os.getuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            raise PermissionError("other users can write to it")
        self._folder, self._max_bytes = folder, max_bytes
        self._has_grown = False

    def read(self, name: str) -> bytes | None:
        """The entry, if it is there and whole."""
        try:
            stored = (self._folder / name).read_bytes()
        except OSError:
            return None
        digest, content = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
        if digest != hashlib.sha256(content).digest():
            return None
        with contextlib.suppress(OSError):
            os.utime(self._folder / name)  # `trim` goes by the time of the last use
        return content

    def write(self, name: str, content: bytes) -> None:
        """Add or replace an entry, atomically."""
        scratch = self._folder / f"{uuid.uuid4().hex}.partial"
        with contextlib.suppress(OSError):
            try:
                scratch.write_bytes(hashlib.sha256(content).digest() + content)
                scratch.replace(self._folder / name)
            finally:
                scratch.unlink(missing_ok=True)
        self._has_grown = True

    @contextlib.contextmanager
    def turn(self, name: str) -> Iterator[None]:
        """Run the block while no other process runs one of this name, if the folder allows locks.

        It only saves work: once a holder has left, a process that was waiting and a newcomer may both enter.
        """
        path = self._folder / f"{name}.lock"
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):
                lock = stack.enter_context(path.open("w"))
                stack.callback(_remove, path)
                while not _try_to_lock(lock.fileno()):  # NFS can take half a minute to wake a blocked process
                    time.sleep(_POLL_SECONDS)
            yield

    def trim(self) -> None:
        """If this process has added entries, remove those used least recently until the rest fit the limit."""
        if not self._has_grown:
            return
        files = []
        for path in self._folder.glob("*"):
            with contextlib.suppress(OSError):  # another process has just removed it
                status = path.stat()
                files.append((status.st_mtime, max(status.st_size, _BLOCK_BYTES), path))
        kept_bytes = 0
        for _, size, path in sorted(files, reverse=True):
            kept_bytes += size
            if kept_bytes > self._max_bytes:
                _remove(path)


def _try_to_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()
