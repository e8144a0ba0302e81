"""Times one case in Stable-Baselines3 or SBX. speed.py runs it in the peers' own environment."""

import importlib
import json
import sys
import time
from importlib.metadata import version
from typing import Any

import torch
from stable_baselines3.common import vec_env
from stable_baselines3.common.env_util import make_vec_env

from cases import WARMUP_STEPS, peers_case


def main(library: str, name: str, threads: str, stepper: str) -> None:
    case = peers_case(name)
    torch.set_num_threads(int(threads))
    layers = [case.width] * 2
    settings: dict[str, Any] = {"n_steps": case.rollout_steps, "n_epochs": case.epochs}
    if case.agent != "ppo":
        settings = {"train_freq": case.rollout_steps, "gradient_steps": case.envs, "learning_starts": WARMUP_STEPS}
    algorithm = getattr(importlib.import_module(library), case.agent.upper())
    env = make_vec_env(case.env, case.envs, seed=0, vec_env_cls=getattr(vec_env, stepper))
    model = algorithm(
        "MlpPolicy",
        env,
        batch_size=case.batch_size,
        policy_kwargs={"net_arch": layers},
        seed=0,
        device="cpu",
        **settings,
    )
    model.learn(case.untimed_steps)
    before, began = model.num_timesteps, time.perf_counter()
    model.learn(case.timed_steps, reset_num_timesteps=False)
    speed = (model.num_timesteps - before) / (time.perf_counter() - began)
    env.close()
    packages = ("stable-baselines3", "sbx-rl", "torch", "jax", "gymnasium", "mujoco")
    print(json.dumps({"speed": speed, "versions": {package: version(package) for package in packages}}))


if __name__ == "__main__":
    main(*sys.argv[1:])
