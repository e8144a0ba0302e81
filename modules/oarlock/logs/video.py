"""MP4 and GIF files."""

import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import imageio_ffmpeg

from oarlock.core.errors import OarlockError
from oarlock.core.frames import resized
from oarlock.stores.files import writing

# What follows the resizing filter. H.264 needs even sides.
_ENCODINGS = {
    ".mp4": ",pad=ceil(iw/2)*2:ceil(ih/2)*2 -c:v libx264 -pix_fmt yuv420p -preset veryfast -movflags +faststart",
    ".gif": ",split[a][b];[a]palettegen[colours];[b][colours]paletteuse",
}


@contextmanager
def filming(env: Any, path: Path) -> Iterator[Callable[[], None]]:
    """Open a video file for an environment, and yield a function that adds its present frame, as RGB bytes."""
    env.reset(seed=0)
    height, width, _ = env.render().shape  # later frames of another size are fitted to this one
    with recording(path, width, height, env.metadata.get("render_fps") or 30) as video:

        def add_frame() -> None:
            video.write(resized(env.render(), height, width).tobytes())

        yield add_frame


@contextmanager
def recording(path: Path, width: int, height: int, fps: float) -> Iterator[IO[bytes]]:
    """Open an MP4 or GIF file, and yield a stream that takes its frames as RGB bytes.

    Frames are encoded as they come, so a long episode needs no memory.
    """
    if path.suffix.lower() not in _ENCODINGS:
        raise OarlockError(f"{path} must end in {' or '.join(_ENCODINGS)}.")
    zoom = max(1, 256 // max(height, width))
    source = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {fps} -i -"
    output = f"-vf scale=iw*{zoom}:ih*{zoom}:flags=neighbor{_ENCODINGS[path.suffix.lower()]} -loglevel fatal -y"
    with writing(path) as scratch:
        scratch.touch()
        command = [imageio_ffmpeg.get_ffmpeg_exe(), *f"{source} {output}".split(), scratch.absolute()]
        # A session of its own keeps the job's signals from the encoder.
        with (
            suppress(BrokenPipeError),
            subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as encoder,
        ):
            assert encoder.stdin
            yield encoder.stdin
        if encoder.wait():
            raise OSError("ffmpeg failed")


def video_name(timesteps: int) -> str:
    """The file name of the video that a run makes at this step."""
    return f"step_{timesteps}.mp4"


def videos_in(folder: Path) -> dict[int, Path]:
    """A run's videos, by step."""
    steps = {path.stem.removeprefix("step_"): path for path in folder.glob("step_*.mp4")}
    return {int(step): path for step, path in steps.items() if step.isdigit()}
