"""CartPole and Pendulum. Their constants are read at each step, since users set them on the environment.

The order of the operations and the types of the numbers decide the last bits.
"""

import math

import numpy as np

from oarlock.envs.quick.stepper import Outcome, VectorStepper


class CartPole(VectorStepper):
    """The frictionless equations of Florian (2007), in plain floats."""

    def step(self, action: int) -> Outcome:
        """Each step pays 1, until the cart is too far out or the pole leans too far."""
        task = self._task
        if task.kinematics_integrator != "euler" or task._sutton_barto_reward:
            return self._time_limit.step(action)
        position, speed, angle, spin = np.asarray(task.state).tolist()
        sin, cos = float(np.sin(angle)), float(np.cos(angle))
        mass, moment, dt = float(task.total_mass), float(task.polemass_length), float(task.tau)

        force = float(task.force_mag if action else -task.force_mag)
        push = (force + moment * (spin * spin) * sin) / mass
        inertia = float(task.length) * (4 / 3 - float(task.masspole) * (cos * cos) / mass)
        spin_gain = (float(task.gravity) * sin - cos * push) / inertia
        speed_gain = push - moment * spin_gain * cos / mass

        position, speed = position + dt * speed, speed + dt * speed_gain
        angle, spin = angle + dt * spin, spin + dt * spin_gain
        self._obs[...] = task.state = np.array((position, speed, angle, spin))
        has_fallen = abs(position) > float(task.x_threshold) or abs(angle) > float(task.theta_threshold_radians)
        return self._obs, 1.0, has_fallen, self._count_step(), {}


class Pendulum(VectorStepper):
    """A rod that a torque turns about its end. The torque is float32, so this keeps to NumPy's scalars."""

    def step(self, action: np.ndarray) -> Outcome:
        """The reward is less the further the rod is from upright, the faster it spins, and the larger the torque."""
        task, torque = self._task, action[0]
        if abs(torque) > task.max_torque or type(task.max_torque) is not float:
            return self._time_limit.step(action)
        angle, spin, task.last_u = task.state[0], task.state[1], torque
        tilt = (angle + math.pi) % (2 * math.pi) - math.pi
        cost = tilt**2 + 0.1 * spin**2 + 0.001 * torque**2

        spin_gain = 3 * task.g / (2 * task.l) * np.sin(angle) + 3.0 / (task.m * task.l**2) * torque
        spin = min(max(spin + spin_gain * task.dt, -task.max_speed), task.max_speed)
        angle = angle + spin * task.dt
        task.state = np.array((angle, spin))
        self._obs[0], self._obs[1], self._obs[2] = np.cos(angle), np.sin(angle), spin
        return self._obs, -cost, False, self._count_step(), {}
