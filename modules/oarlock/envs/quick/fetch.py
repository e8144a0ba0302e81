"""FetchPush, FetchSlide and FetchPickAndPlace, without looking up each joint and site by its name at every step."""

from typing import Any

import numpy as np

from oarlock.envs.quick.stepper import Outcome, Stepper, stop_mujocos_profiler

_REACH = 0.05  # metres that the hand's target moves for an action of 1
_TURN = np.array([1.0, 0.0, 1.0, 0.0])  # added to the target's quaternion, which keeps the hand pointing down
_FINGERS = "robot0:r_gripper_finger_joint", "robot0:l_gripper_finger_joint"


class Fetch(Stepper):
    """An arm whose hand is welded to a target that the actions move, and an object on a table."""

    registered_kwargs = ({"reward_type": "sparse"}, {"reward_type": "dense"})

    def __init__(self, env: Any) -> None:
        import mujoco
        from gymnasium_robotics.utils.rotations import mat2euler

        super().__init__(env)
        self._mujoco, self._euler_angles = mujoco, mat2euler
        model = self._model = self._task.model
        self._data = self._task.data
        self._hand = model.body("robot0:gripper_link").id
        self._grip, self._object = model.site("robot0:grip").id, model.site("object0").id
        self._finger_positions = np.concatenate([model.joint(name).qposadr for name in _FINGERS])
        self._finger_speeds = np.concatenate([model.joint(name).dofadr for name in _FINGERS])
        self._driven = model.jnt_qposadr[model.actuator_trnid[:, 0]]  # only PickAndPlace's fingers have motors
        self._linear, self._angular = np.zeros((2, 3, model.nv))  # a site's Jacobians
        stop_mujocos_profiler()

    def step(self, action: np.ndarray) -> Outcome:
        """The action moves the hand in three directions, and opens or closes the fingers."""
        task = self._task
        self._move(action.clip(task.action_space.low, task.action_space.high))
        obs = self._observe()
        info = {"is_success": task._is_success(obs["achieved_goal"], task.goal)}
        return obs, task.compute_reward(obs["achieved_goal"], task.goal, info), False, self._count_step(), info

    def _move(self, action: np.ndarray) -> None:
        model, data, fingers_are_shut = self._model, self._data, self._task.block_gripper
        data.ctrl[:] = data.qpos[self._driven] + (0.0 if fingers_are_shut else action[3])
        data.mocap_pos[0] = data.xpos[self._hand] + action[:3] * _REACH
        data.mocap_quat[0] = data.xquat[self._hand] + _TURN
        self._mujoco.mj_step(model, data, self._task.n_substeps)
        if fingers_are_shut:
            data.qpos[self._finger_positions] = 0.0
            self._mujoco.mj_forward(model, data)

    def _observe(self) -> dict[str, np.ndarray]:
        data, seconds = self._data, self._task.dt
        grip, place = data.site_xpos[self._grip], data.site_xpos[self._object].copy()
        grip_velocity, _ = self._velocities(self._grip)
        velocity, spin = self._velocities(self._object)
        parts = [
            grip,
            place,
            place - grip,
            data.qpos[self._finger_positions],
            self._euler_angles(data.site_xmat[self._object].reshape(3, 3)),
            velocity * seconds - grip_velocity * seconds,
            spin * seconds,
            grip_velocity * seconds,
            data.qvel[self._finger_speeds] * seconds,
        ]
        return {"observation": np.concatenate(parts), "achieved_goal": place, "desired_goal": self._task.goal.copy()}

    def _velocities(self, site: int) -> tuple[np.ndarray, np.ndarray]:
        """A site's linear and angular velocity."""
        self._mujoco.mj_jacSite(self._model, self._data, self._linear, self._angular, site)
        return self._linear @ self._data.qvel, self._angular @ self._data.qvel
