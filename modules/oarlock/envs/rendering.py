"""Environments that draw frames, with or without a display."""

import os

import gymnasium

from oarlock.envs.task import Task


def make_rendering(task: Task) -> gymnasium.Env:
    for name, value in (("SDL_VIDEODRIVER", "dummy"), ("SDL_AUDIODRIVER", "dummy"), ("SDL_NO_SIGNAL_HANDLERS", "1")):
        os.environ.setdefault(name, value)
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    if "rgb_array" not in task.render_modes:
        raise RuntimeError(f"{task.settings.id} has no rgb_array render mode")
    return task.make(render_mode="rgb_array")
