"""Environments that draw frames, with or without a display."""

import contextlib
import dataclasses
import functools
import os
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

import gymnasium

from oarlock.core.children import environment_variables
from oarlock.core.errors import OarlockError
from oarlock.envs.boundary import Checked, Place
from oarlock.envs.task import Task

_DRAW = "import mujoco; mujoco.Renderer(mujoco.MjModel.from_xml_string('<mujoco/>'), 8, 8).close()"
# Left alone, pygame would look for a screen and a sound card, and take over SIGTERM.
# Some environments draw nothing under the video driver "dummy".
_HEADLESS = {
    "SDL_VIDEODRIVER": "offscreen",
    "SDL_AUDIODRIVER": "dummy",
    "SDL_NO_SIGNAL_HANDLERS": "1",
    "PYGAME_HIDE_SUPPORT_PROMPT": "1",
}


@contextlib.contextmanager
def rendering(task: Task) -> Iterator[Checked]:
    """Open an instance of the task that renders RGB frames, even without a display.

    The environment variables that it needs for that are set only while it is open.
    """
    settings = task.settings
    if task.functional and not task.render_modes and not settings.kwargs and settings.id in gymnasium.registry:
        task = Task(dataclasses.replace(settings, backend="sync"))  # the original of one of gymnax's ports
    if "rgb_array" not in task.render_modes:
        raise OarlockError(f"{task.settings.id} has no rgb_array render mode.")
    with contextlib.ExitStack() as stack:
        stack.enter_context(environment_variables({k: v for k, v in _HEADLESS.items() if k not in os.environ}))
        env = stack.enter_context(contextlib.closing(task.make(Place("video", task.home), render_mode="rgb_array")))
        # The mazes and the kitchen hold their MuJoCo environment as a member.
        uses_mujoco = any(hasattr(part, "mujoco_renderer") for part in (env.unwrapped, *vars(env.unwrapped).values()))
        if uses_mujoco and sys.platform == "linux" and "MUJOCO_GL" not in os.environ:
            stack.enter_context(environment_variables({"MUJOCO_GL": _working_opengl()}))
        if not {"camera_id", "camera_name", "default_camera_config"} & settings.kwargs.keys():
            _follow_the_body(getattr(env.unwrapped, "mujoco_renderer", None))
        yield env


def _follow_the_body(renderer: Any) -> None:
    """Gymnasium 1.4 films from a fixed place, which a runner soon leaves."""
    for number in range(renderer.model.ncam if renderer else 0):
        if renderer.model.camera(number).name == "track":
            renderer.camera_id = number


@functools.cache
def _working_opengl() -> str:
    """Each back end is tried in a child process, since one that fails can abort the process that loaded it."""
    for backend in ("egl", "osmesa", "glfw"):
        trial = subprocess.run(
            [sys.executable, "-P", "-c", _DRAW],
            env=os.environ | {"MUJOCO_GL": backend},
            capture_output=True,
            start_new_session=True,
            timeout=60,
        )
        if trial.returncode == 0:
            return backend
    raise OarlockError("MuJoCo found no OpenGL. Install OSMesa (apt install libosmesa6), or EGL for a GPU (libegl1)")
