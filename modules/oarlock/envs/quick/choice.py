"""Which environments have a quick step."""

from collections.abc import Callable
from typing import Any

import gymnasium
from gymnasium.wrappers import TimeLimit

from oarlock.envs.quick.classic_control import CartPole, Pendulum
from oarlock.envs.quick.locomotion import HalfCheetah, Hopper, Walker2d
from oarlock.envs.quick.stepper import Outcome, Stepper
from oarlock.native.loading import helper

_BY_MODULE: dict[str, type[Stepper]] = {
    "gymnasium.envs.classic_control.cartpole": CartPole,
    "gymnasium.envs.classic_control.pendulum": Pendulum,
    "gymnasium.envs.mujoco.half_cheetah_v5": HalfCheetah,
    "gymnasium.envs.mujoco.hopper_v5": Hopper,
    "gymnasium.envs.mujoco.walker2d_v5": Walker2d,
}


def quick_step(env: gymnasium.Env) -> Callable[[Any], Outcome] | None:
    """What may stand in for `env.step`. None for other tasks, and for one with arguments, wrappers or patches."""
    if type(env) is not TimeLimit or (module := type(env.env).__module__) not in _BY_MODULE:
        return None
    spec = env.env.spec  # an entry point of the user's own may have given arguments that the spec does not show
    is_default = spec and not spec.kwargs and str(spec.entry_point).partition(":")[0] == module
    methods = env.env.step, getattr(env.env, "_get_obs", env.env.step)
    is_patched = any(getattr(method, "__module__", None) != module for method in methods)
    return _BY_MODULE[module](env).step if helper() and is_default and not is_patched else None
