"""Which environments have a quick step."""

from collections.abc import Callable
from typing import Any

import gymnasium
from gymnasium.wrappers import TimeLimit

from oarlock.envs.quick.classic_control import CartPole, Pendulum
from oarlock.envs.quick.fetch import Fetch
from oarlock.envs.quick.locomotion import HalfCheetah, Hopper, Walker2d
from oarlock.envs.quick.stepper import Outcome, Stepper
from oarlock.native.loading import helper

_BY_MODULE: dict[str, type[Stepper]] = {
    "gymnasium.envs.classic_control.cartpole": CartPole,
    "gymnasium.envs.classic_control.pendulum": Pendulum,
    "gymnasium.envs.mujoco.half_cheetah_v5": HalfCheetah,
    "gymnasium.envs.mujoco.hopper_v5": Hopper,
    "gymnasium.envs.mujoco.walker2d_v5": Walker2d,
    "gymnasium_robotics.envs.fetch.pick_and_place": Fetch,
    "gymnasium_robotics.envs.fetch.push": Fetch,
    "gymnasium_robotics.envs.fetch.slide": Fetch,
}
_REPLACED = (  # the methods that a quick step does without
    "step",
    "_get_obs",
    "generate_mujoco_observations",
    "_set_action",
    "_mujoco_step",
    "_step_callback",
    "compute_terminated",
    "compute_truncated",
)


def quick_step(env: gymnasium.Env) -> Callable[[Any], Outcome] | None:
    """What may stand in for `env.step`. None for other tasks, and for one with arguments, wrappers or patches."""
    if type(env) is not TimeLimit or (module := type(env.env).__module__) not in _BY_MODULE:
        return None
    stepper, task = _BY_MODULE[module], env.env
    spec = task.spec  # an entry point of the user's own may have given arguments that the spec does not show
    is_default = spec and spec.kwargs in stepper.registered_kwargs and str(spec.entry_point).partition(":")[0] == module
    own_modules = {kind.__module__ for kind in type(task).__mro__}
    methods = [getattr(task, name) for name in _REPLACED if hasattr(task, name)]
    is_patched = any(getattr(method, "__module__", None) not in own_modules for method in methods)
    return stepper(env).step if helper() and is_default and not is_patched else None
