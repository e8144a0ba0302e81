"""MP4 files."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import imageio_ffmpeg

from oarlock.stores.files import replacing


@contextmanager
def recording(path: Path, width: int, height: int, fps: float) -> Iterator[IO[bytes]]:
    """A stream that takes RGB bytes. Frames are encoded as they come, so a long episode needs no memory."""
    zoom = max(1, 256 // max(height, width))
    source = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {fps} -i -"
    resize = f"-vf scale=iw*{zoom}:ih*{zoom}:flags=neighbor,pad=ceil(iw/2)*2:ceil(ih/2)*2"  # H.264 needs even sides
    output = "-c:v libx264 -pix_fmt yuv420p -preset veryfast -movflags +faststart -loglevel fatal -y"
    path.parent.mkdir(exist_ok=True)
    with replacing(path) as scratch:
        command = [imageio_ffmpeg.get_ffmpeg_exe(), *f"{source} {resize} {output}".split(), scratch.absolute()]
        # A session of its own keeps the job's signals from the encoder.
        with (
            suppress(BrokenPipeError),
            subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as encoder,
        ):
            assert encoder.stdin
            yield encoder.stdin
        if encoder.wait():
            raise OSError(f"ffmpeg could not write {path}")
