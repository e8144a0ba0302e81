"""What bounds a case's speed on one core: its simulator, and its matrix products. speed.py runs this."""

import json
import sys
import time
from typing import Any

import gymnasium
import jax
import mujoco
import numpy as np
from gymnasium.envs.mujoco import mujoco_env

from cases import CASES, Case


def simulator_speed(case: Case) -> float:
    """Steps per second of the case's environments, in turn, with no wrappers and no policy."""
    envs = [gymnasium.make(case.env).unwrapped for _ in range(case.envs)]
    envs[0].action_space.seed(0)
    actions = [envs[0].action_space.sample() for _ in range(case.timed_steps // case.envs)]
    for seed, env in enumerate(envs):
        env.reset(seed=seed)
    if isinstance(envs[0], mujoco_env.MujocoEnv):  # Oarlock does without Gymnasium's Python around the physics
        return physics_speed(envs, actions)
    began = time.perf_counter()
    for action in actions:
        for env in envs:
            if env.step(action)[2]:
                env.reset()
    return len(actions) * case.envs / (time.perf_counter() - began)


def physics_speed(robots: list[Any], actions: list[np.ndarray]) -> float:
    simulations = [(robot.data.ctrl, robot.model, robot.data, robot.frame_skip) for robot in robots]
    began = time.perf_counter()
    for action in actions:
        for controls, *simulation in simulations:
            controls[:] = action
            mujoco.mj_step(*simulation)
    return len(actions) * len(robots) / (time.perf_counter() - began)


def peak_flops() -> float:
    """The best that NumPy's BLAS or XLA does at large float32 products. Which is quicker depends on the processor."""
    ones = np.ones((1024, 1024), np.float32)
    products = (ones, np.matmul), (jax.device_put(ones), jax.jit(jax.numpy.matmul))
    seconds = []
    for matrix, multiply in products * 20:
        began = time.perf_counter()
        jax.block_until_ready(multiply(matrix, matrix))
        seconds.append(time.perf_counter() - began)
    return 2 * 1024**3 / min(seconds)


def update_flops(case: Case, observations: int = 17, actions: int = 6) -> int:
    """Of the matrix products that one SAC or DDPG update needs on HalfCheetah."""
    w, (critics, outputs) = case.width, (2, 2 * actions) if case.agent == "sac" else (1, actions)
    actor, critic = (observations + w + outputs) * w, (observations + actions + w + 1) * w
    targets = actor + critics * critic
    # A backward pass costs two forward ones, less the gradient of the inputs; or one, if it is for the action alone.
    critic_step = critics * (3 * critic - (observations + actions) * w)
    actor_step = 3 * actor - observations * w + critics * (2 * critic - observations * w)
    return 2 * case.batch_size * (targets + critic_step + actor_step)


if __name__ == "__main__":
    case = CASES[sys.argv[1]]
    print(json.dumps({"speed": simulator_speed(case) if case.agent == "ppo" else peak_flops() / update_flops(case)}))
