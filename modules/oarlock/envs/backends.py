"""A rank's environments, by env.backend."""

import logging
from collections.abc import Mapping, Sequence

from oarlock.core.protocols import Environments, Pulse
from oarlock.core.slots import Slots
from oarlock.envs.compiled import CompiledEnvironments
from oarlock.envs.process import in_workers, worker_count
from oarlock.envs.simulators import Buffers, InProcess, Simulators
from oarlock.envs.stepped import SteppedEnvironments, SteppedGroup
from oarlock.envs.task import Task

log = logging.getLogger(__name__)


def open_environments(
    task: Task, slots: Slots, seed: int, info_fields: Mapping[str, Sequence[int]], cores: int, pulse: Pulse
) -> Environments:
    backend, n = task.settings.backend, len(slots)
    workers = min(n, task.settings.workers or worker_count(n, cores))
    if backend == "jax":
        return CompiledEnvironments(task, slots.ids, seed, info_fields)
    if backend != "sync":
        kind = "processes" if backend == "process" else "threads"
        log.info(f"Rank 0 steps its {n} environments in {workers} worker {kind}, on its share of {cores} cores.")
    if backend == "process":
        return in_workers(task, slots.ids, seed, info_fields, workers, pulse)
    buffers = Buffers.zeros(task, slots.ids, info_fields)
    simulators: Simulators
    if backend == "envpool":
        from oarlock.envs.pool import Pool

        simulators = Pool(task, buffers, seed, workers, pulse)
    else:
        simulators = InProcess(task, buffers, seed, pulse)
    return SteppedEnvironments([SteppedGroup(simulators, buffers, slice(0, n))])
