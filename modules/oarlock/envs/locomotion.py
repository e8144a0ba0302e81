"""A quicker `step` for Gymnasium's HalfCheetah, Hopper and Walker2d, which gives the very same numbers.

A third of their own step is NumPy calls on a few numbers each. This one computes with plain floats. The formulas and
constants are those of v5 with its default arguments, and Gymnasium gives a task a new version if they change.
"""

import array
import struct
from collections.abc import Callable, Iterable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import TimeLimit

Outcome = tuple[np.ndarray, float, bool, bool, dict[str, float]]


class _HalfCheetah:
    control_weight = 0.1

    def __init__(self, env: Any) -> None:
        import mujoco

        robot, data = env.unwrapped, env.unwrapped.data
        self._time_limit, self._dt = env, robot.dt
        self._simulate, self._simulation = mujoco.mj_step, (robot.model, data, robot.frame_skip)
        self._controls, self._qpos, self._qvel = data.ctrl.data, data.qpos.data, data.qvel.data
        self._obs: Any = np.zeros(robot.observation_space.shape, np.float32)
        self._write_controls = struct.Struct(f"{len(self._controls)}d").pack_into
        self._write_obs = struct.Struct(f"{len(self._obs)}f").pack_into
        self._float32 = array.array("f", [0, 0, self.control_weight])

    def step(self, action: np.ndarray) -> Outcome:
        """The reward is the forward speed, less the cost of the controls."""
        speed, cost = self._move(action)
        self._write_obs(self._obs, 0, *self._qpos[1:], *self._qvel)
        info = {"x_position": self._qpos[0], "x_velocity": speed, "reward_forward": speed, "reward_ctrl": -cost}
        return self._obs, speed - cost, False, self._is_out_of_time(), info

    def _move(self, action: np.ndarray) -> tuple[float, float]:
        """Simulate one step. Return the forward speed, and the cost of the controls."""
        controls, x_before = action.tolist(), self._qpos[0]
        self._write_controls(self._controls, 0, *controls)
        self._simulate(*self._simulation)
        self._time_limit._elapsed_steps += 1
        return (self._qpos[0] - x_before) / self._dt, self._control_cost(controls)

    def _control_cost(self, controls: Iterable[float]) -> float:
        """The weighted sum of squares. Each result passes through a float32 cell, so that it is rounded as NumPy's."""
        cells = self._float32  # the sum, a square, and the weight
        cells[0] = 0
        for control in controls:
            cells[1] = control * control
            cells[0] += cells[1]
        cells[0] *= cells[2]
        return cells[0]

    def _is_out_of_time(self) -> bool:
        return bool(self._time_limit._elapsed_steps >= self._time_limit._max_episode_steps)


class _Walker2d(_HalfCheetah):
    control_weight = 1e-3

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._first_height = float(env.unwrapped.init_qpos[1])

    def step(self, action: np.ndarray) -> Outcome:
        """The reward also has 1 for being healthy, without which the episode ends."""
        speed, cost = self._move(action)
        qpos, is_healthy = self._qpos, self._is_healthy()
        self._write_obs(self._obs, 0, *qpos[1:], *[10.0 if v > 10 else -10.0 if v < -10 else v for v in self._qvel])
        info = {
            "x_position": qpos[0],
            "z_distance_from_origin": qpos[1] - self._first_height,
            "x_velocity": speed,
            "reward_forward": speed,
            "reward_ctrl": -cost,
            "reward_survive": float(is_healthy),
        }
        return self._obs, speed + is_healthy - cost, not is_healthy, self._is_out_of_time(), info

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
    return kind(env).step if env.env.spec and not env.env.spec.kwargs else None
