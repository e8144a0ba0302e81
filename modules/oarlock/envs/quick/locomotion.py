"""HalfCheetah, Hopper and Walker2d, with plain floats and the native helper around MuJoCo. Actions are float32."""

import functools
import math
from typing import Any

import numpy as np

from oarlock.envs.quick.stepper import Outcome, VectorStepper, stop_mujocos_profiler
from oarlock.native.loading import helper


class HalfCheetah(VectorStepper):
    """A robot that cannot fall."""

    control_weight = 0.1
    speed_limit = math.inf  # the observed velocities are clipped to this

    def __init__(self, env: Any) -> None:
        import mujoco

        super().__init__(env)
        robot, data = self._task, self._task.data
        self._dt, self._qpos, self._qvel = robot.dt, data.qpos.data, data.qvel.data
        simulate = functools.partial(mujoco.mj_step, robot.model, data, robot.frame_skip)
        arrays = data.ctrl, data.qpos, data.qvel, self._obs
        self._move = helper().Runner(simulate, *arrays, self.control_weight, self.speed_limit).move
        stop_mujocos_profiler()

    def step(self, action: np.ndarray) -> Outcome:
        """The reward is the forward speed, less the cost of the controls."""
        distance, cost = self._move(action)
        speed = distance / self._dt
        info = {"x_position": self._qpos[0], "x_velocity": speed, "reward_forward": speed, "reward_ctrl": -cost}
        return self._obs, speed - cost, False, self._count_step(), info


class Walker2d(HalfCheetah):
    """A robot that must stay upright."""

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


class Hopper(Walker2d):
    """A robot that must stay upright, within narrower limits."""

    def _is_healthy(self) -> bool:
        height, angle = self._qpos[1:3]
        return bool(height > 0.7 and -0.2 < angle < 0.2 and max(map(abs, (*self._qpos[2:], *self._qvel))) < 100)
