"""Where a rank keeps a dataset's frames: in memory up to a limit, and the rest in a scratch file.

A window is then one read of consecutive bytes. Minari's files split each frame over many chunks, or compress it.
"""

import math
import os
import shutil
import tempfile
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from oarlock.core.errors import OarlockError


@dataclass(frozen=True, eq=False)
class FramesOnDisk:
    """An episode's frames, of which a slice is read like an array's. Any thread may read them."""

    file: IO[bytes]
    offset: int
    shape: tuple[int, ...]

    def __getitem__(self, frames: slice) -> np.ndarray:
        (start, stop, _), size = frames.indices(self.shape[0]), math.prod(self.shape[1:])
        data = os.pread(self.file.fileno(), (stop - start) * size, self.offset + start * size)
        return np.frombuffer(data, np.uint8).reshape(-1, *self.shape[1:])


class FrameStore:
    """Keeps the first `limit` bytes in memory. All steps are drawn alike, so no other choice would be better."""

    def __init__(self, limit: float, folder: str | None) -> None:
        self.folder = Path(folder or tempfile.gettempdir()).expanduser()
        self.in_memory = self.on_disk = 0  # bytes
        self._limit = limit
        self._file: IO[bytes] | None = None

    def require_room(self, size: float) -> None:
        """Refuse a run whose ranks on this node would write more bytes than the scratch folder has room for."""
        if size <= 0:
            return
        if not self.folder.is_dir():
            raise OarlockError(f"agent.scratch_dir={self.folder} is not a folder.")
        if size > (free := shutil.disk_usage(self.folder).free):
            raise OarlockError(
                f"The dataset's frames need {size / 2**30:,.1f} GiB in {self.folder}, where {free / 2**30:,.1f} GiB "
                "are free. Name another agent.scratch_dir, raise agent.cache_gib, or lower agent.frame_size."
            )

    def keep(self, frames: np.ndarray) -> np.ndarray | FramesOnDisk:
        """Store an episode's frames of bytes, and return what reads them."""
        if self.in_memory + frames.nbytes <= self._limit:
            self.in_memory += frames.nbytes
            return frames
        if self._file is None:
            self._file = tempfile.TemporaryFile(dir=self.folder)  # noqa: SIM115  (it has no name, so no kill leaves it)
            weakref.finalize(self, self._file.close)
        kept = FramesOnDisk(self._file, self.on_disk, frames.shape)
        self.on_disk += self._file.write(np.ascontiguousarray(frames).data)
        self._file.flush()
        return kept
