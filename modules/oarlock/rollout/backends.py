"""A rank's environments and their collector, by env.backend."""

from collections.abc import Mapping, Sequence

import jax
import numpy as np

from oarlock.core.protocols import Heartbeat, Policy
from oarlock.core.slots import Slots
from oarlock.core.stopwatch import Stopwatch
from oarlock.core.types import Params, Rollout
from oarlock.envs.episodes import Plan
from oarlock.envs.vector.backends import open_stepped
from oarlock.envs.vector.compiled import CompiledEnvironments
from oarlock.envs.vector.idle import IdleEnvironments
from oarlock.native.loading import helper
from oarlock.rollout.acting import RowWise
from oarlock.rollout.collector import Collector
from oarlock.rollout.compiled import CompiledCollector
from oarlock.rollout.looped import LoopedCollector
from oarlock.rollout.stepped import SteppedCollector


def open_collector(
    plan: Plan,
    slots: Slots,
    policy: Policy,
    info_fields: Mapping[str, Sequence[int]],
    stopwatch: Stopwatch,
    cores: int,
    heartbeat: Heartbeat,
    takes_device_rollouts: bool = False,
) -> Collector:
    """Make this rank's environments, which the caller must close, and the collector that suits them."""
    acting = RowWise(policy) if slots.shards else policy, slots, plan.seed, stopwatch
    if plan.task.dataset:
        return IdleCollector(*acting)
    if plan.task.settings.backend == "jax":
        on_device = takes_device_rollouts and _device_has_own_memory()
        return CompiledCollector(CompiledEnvironments(plan, slots.ids, info_fields), *acting, on_device)
    kind = LoopedCollector if _can_loop(plan) and not info_fields else SteppedCollector
    return kind(open_stepped(plan, slots, info_fields, cores, heartbeat), *acting)


def _device_has_own_memory() -> bool:
    """On a CPU, NumPy reads JAX's arrays without a copy, and sorts and sums them sooner."""
    return jax.default_backend() != "cpu"


def _can_loop(plan: Plan) -> bool:
    """Whether the environments may be stepped from inside compiled code."""
    task = plan.task
    is_plain = task.is_plain_gymnasium and not plan.curriculum and set(task.observations.zeros()) == {"vector"}
    is_compiled_for_cpu = jax.default_backend() == "cpu" and not jax.config.jax_disable_jit  # type: ignore[attr-defined]
    return is_plain and task.settings.backend == "sync" and is_compiled_for_cpu and helper() is not None


class IdleCollector(Collector):
    """The collector of a run that learns from a dataset.

    Its rollouts hold nothing, but their steps still measure all periods.
    """

    envs = IdleEnvironments()

    def _roll_out(self, params: Params, keys: np.ndarray) -> tuple[Rollout, float]:
        valid = np.ones(keys.shape[:2], bool)
        nothing = np.zeros((*valid.shape, 0))
        return Rollout({}, nothing, nothing, {}, {}, nothing, nothing, nothing, {}, valid, None), 0.0
