"""Environments that draw frames, with or without a display."""

import dataclasses
import os
import subprocess
import sys
from typing import Any

import gymnasium

from oarlock.core.errors import OarlockError
from oarlock.envs.task import Task

_DRAW = "import mujoco; mujoco.Renderer(mujoco.MjModel.from_xml_string('<mujoco/>'), 8, 8).close()"


def make_rendering(task: Task) -> gymnasium.Env:
    settings = task.settings
    if task.functional and not task.render_modes and not settings.kwargs and settings.id in gymnasium.registry:
        task = Task(dataclasses.replace(settings, backend="sync"))  # the original of one of gymnax's ports
    if "rgb_array" not in task.render_modes:
        raise OarlockError(f"{task.settings.id} has no rgb_array render mode.")
    # Left alone, pygame would look for a screen and a sound card, and take over SIGTERM.
    for name, value in (("SDL_VIDEODRIVER", "dummy"), ("SDL_AUDIODRIVER", "dummy"), ("SDL_NO_SIGNAL_HANDLERS", "1")):
        os.environ.setdefault(name, value)
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    env = task.make(render_mode="rgb_array")
    # The mazes and the kitchen hold their MuJoCo environment as a member.
    uses_mujoco = any(hasattr(part, "mujoco_renderer") for part in (env.unwrapped, *vars(env.unwrapped).values()))
    if uses_mujoco and sys.platform == "linux" and "MUJOCO_GL" not in os.environ:
        os.environ["MUJOCO_GL"] = _working_opengl()
    if not {"camera_id", "camera_name", "default_camera_config"} & settings.kwargs.keys():
        _follow_the_body(getattr(env.unwrapped, "mujoco_renderer", None))
    return env


def _follow_the_body(renderer: Any) -> None:
    """Gymnasium 1.4 films from a fixed place, which a runner soon leaves."""
    for number in range(renderer.model.ncam if renderer else 0):
        if renderer.model.camera(number).name == "track":
            renderer.camera_id = number


def _working_opengl() -> str:
    """Each back end is tried in a child process, since one that fails can abort the process that loaded it."""
    for backend in ("egl", "osmesa", "glfw"):
        trial = subprocess.run(
            [sys.executable, "-c", _DRAW],
            env=os.environ | {"MUJOCO_GL": backend},
            capture_output=True,
            start_new_session=True,
            timeout=60,
        )
        if trial.returncode == 0:
            return backend
    raise OarlockError("MuJoCo found no OpenGL. Install OSMesa (apt install libosmesa6), or EGL for a GPU (libegl1)")
