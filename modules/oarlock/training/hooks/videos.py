"""Rank 0's hooks that make videos."""

import logging
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from oarlock.core.errors import OarlockError
from oarlock.core.frames import as_rgb
from oarlock.core.progress import Progress
from oarlock.core.protocols import Agent
from oarlock.core.stopwatch import Stopwatch
from oarlock.envs.rendering import rendering
from oarlock.evaluation.evaluator import Evaluator
from oarlock.logs.video import filming, recording, video_name

log = logging.getLogger(__name__)

_CLIP_FPS = 8


@dataclass
class Videos:
    """Rank 0's hook that films the first evaluation episodes. If that fails, it says so once and training goes on."""

    evaluator: Evaluator
    agent: Agent
    stopwatch: Stopwatch
    extended_timeout: Callable[[], AbstractContextManager]  # tells the watchdog that a silence is expected
    folder: Path
    every: int
    episodes: int
    _broken: bool = field(default=False, init=False)

    def due(self, progress: Progress) -> bool:
        return not self._broken and progress.due(self.every)

    def __call__(self, progress: Progress) -> None:
        try:
            with (
                self.stopwatch.timing("eval"),
                self.extended_timeout(),
                rendering(self.evaluator.task) as env,
                filming(env, self.folder / video_name(progress.timesteps)) as add_frame,
            ):
                for number in range(self.episodes):
                    self.evaluator.play(self.agent.weights(), [number], [env], add_frame)
        except Exception as error:
            self._broken = True
            log.warning(f"There will be no videos: {str(error).strip().rstrip('.')}. video.enabled=false hides this.")


@dataclass
class Clips:
    """Rank 0's hook for an agent that makes videos of its own, with a method `clips`."""

    make: Callable[[], Mapping[str, np.ndarray]]  # RGB frames [time, height, width, 3] by name
    stopwatch: Stopwatch
    extended_timeout: Callable[[], AbstractContextManager]
    folder: Path
    every: int

    def due(self, progress: Progress) -> bool:
        return progress.due(self.every)

    def __call__(self, progress: Progress) -> None:
        with self.stopwatch.timing("eval"), self.extended_timeout():
            for name, frames in self.make().items():
                path = self.folder / name / video_name(progress.timesteps)
                try:
                    rgb = np.array([as_rgb(frame, f"The agent's clip {name}") for frame in frames])
                    with recording(path, rgb.shape[2], rgb.shape[1], _CLIP_FPS) as video:
                        video.write(rgb.tobytes())
                except OarlockError as error:
                    log.warning(str(error))
