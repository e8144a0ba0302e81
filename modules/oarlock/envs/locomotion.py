"""A quicker `step` for Gymnasium's HalfCheetah, Hopper and Walker2d, which gives the very same numbers.

A third of their own step is NumPy calls on a few numbers each. This one uses plain floats and the native helper.
The formulas and constants are those of v5 with its default arguments, and Gymnasium gives a task a new version if they
change.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import TimeLimit

from oarlock.native.loading import helper

Outcome = tuple[np.ndarray, float, bool, bool, dict[str, float]]


class _HalfCheetah:
    control_weight = 0.1
    speed_limit = math.inf  # the observed velocities are clipped to this

    def __init__(self, env: Any) -> None:
        import mujoco

        robot, data = env.unwrapped, env.unwrapped.data
        self._time_limit, self._dt = env, robot.dt
        self._qpos, self._qvel = data.qpos.data, data.qvel.data
        self._obs = np.zeros(robot.observation_space.shape, np.float32)
        simulate = functools.partial(mujoco.mj_step, robot.model, data, robot.frame_skip)
        arrays = data.ctrl, data.qpos, data.qvel, self._obs
        self._move = helper().Runner(simulate, *arrays, self.control_weight, self.speed_limit).move
        # Unless the user has set a clock, stop MuJoCo's profiler, which takes a tenth of a step and changes no result.
        mujoco.set_mjcb_time(mujoco.get_mjcb_time())

    def step(self, action: np.ndarray) -> Outcome:
        """The reward is the forward speed, less the cost of the controls."""
        distance, cost = self._move(action)
        speed = distance / self._dt
        info = {"x_position": self._qpos[0], "x_velocity": speed, "reward_forward": speed, "reward_ctrl": -cost}
        return self._obs, speed - cost, False, self._count_step(), info

    def _count_step(self) -> bool:
        """Count a step towards the time limit. Whether that is reached."""
        self._time_limit._elapsed_steps += 1
        return bool(self._time_limit._elapsed_steps >= self._time_limit._max_episode_steps)


class _Walker2d(_HalfCheetah):
    control_weight = 1e-3
    speed_limit = 10

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._first_height = float(env.unwrapped.init_qpos[1])

    def step(self, action: np.ndarray) -> Outcome:
        """The reward also has 1 for being healthy, without which the episode ends."""
        distance, cost = self._move(action)
        speed, qpos, is_healthy = distance / self._dt, self._qpos, self._is_healthy()
        info = {
            "x_position": qpos[0],
            "z_distance_from_origin": qpos[1] - self._first_height,
            "x_velocity": speed,
            "reward_forward": speed,
            "reward_ctrl": -cost,
            "reward_survive": float(is_healthy),
        }
        return self._obs, speed + is_healthy - cost, not is_healthy, self._count_step(), info

    def _is_healthy(self) -> bool:
        height, angle = self._qpos[1:3]
        return bool(0.8 < height < 2 and -1 < angle < 1)


class _Hopper(_Walker2d):
    def _is_healthy(self) -> bool:
        height, angle = self._qpos[1:3]
        return bool(height > 0.7 and -0.2 < angle < 0.2 and max(map(abs, (*self._qpos[2:], *self._qvel))) < 100)


_BY_MODULE = {
    "gymnasium.envs.mujoco.half_cheetah_v5": _HalfCheetah,
    "gymnasium.envs.mujoco.hopper_v5": _Hopper,
    "gymnasium.envs.mujoco.walker2d_v5": _Walker2d,
}


def quick_step(env: gymnasium.Env) -> Callable[[np.ndarray], Outcome] | None:
    """What may stand in for `env.step`, or None for any other task, and for one with arguments or further wrappers.

    It takes float32 actions. Its observation is float32 too, and the next step overwrites it.
    """
    if type(env) is not TimeLimit or not (kind := _BY_MODULE.get(type(env.env).__module__)):
        return None
    spec = env.env.spec  # an entry point of the user's own may have given arguments that the spec does not show
    is_default = spec and not spec.kwargs and str(spec.entry_point).partition(":")[0] in _BY_MODULE
    return kind(env).step if helper() and is_default else None
