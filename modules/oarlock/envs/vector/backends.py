"""A rank's environments, for the back ends that step outside compiled code."""

import contextlib
import ctypes
import logging
from collections.abc import Mapping, Sequence

import psutil

from oarlock.core.errors import OarlockError
from oarlock.core.protocols import Heartbeat
from oarlock.core.slots import Slots
from oarlock.envs.boundary import Place
from oarlock.envs.episodes import Plan
from oarlock.envs.task import Task
from oarlock.envs.vector.process import in_workers, worker_count
from oarlock.envs.vector.simulators import Buffers, InProcess, Simulators
from oarlock.envs.vector.stepped import SteppedEnvironments, SteppedGroup

log = logging.getLogger(__name__)

_MEASURED, _WORTH_MEASURING = 8, 32  # instances


def instance_bytes(task: Task, slots: Slots, heartbeat: Heartbeat) -> int:
    """The memory that one more environment takes, as measured on a few. With few slots it is not worth the time."""
    if len(slots) < _WORTH_MEASURING or task.dataset or not task.settings.steps_in_python:
        return 0
    resident = []
    with contextlib.suppress(AttributeError):  # only glibc has it
        ctypes.CDLL(None).malloc_trim(0)  # or the environments could fit into resident pages that were freed
    # Some simulators exist once in a process, and train in a worker each.
    with contextlib.suppress(OarlockError), contextlib.ExitStack() as stack:
        for slot in slots.ids[: 2 * _MEASURED].tolist():  # the first half fills what the allocator had spare
            stack.enter_context(contextlib.closing(task.make(Place("probe", slot)))).reset(seed=0)
            resident.append(psutil.Process().memory_info().rss)
            heartbeat()
    return max(0, resident[-1] - resident[_MEASURED - 1]) // _MEASURED if len(resident) == 2 * _MEASURED else 0


def open_stepped(
    plan: Plan, slots: Slots, info_fields: Mapping[str, Sequence[int]], cores: int, heartbeat: Heartbeat
) -> SteppedEnvironments:
    """Make this rank's environments, with the sync, process or envpool back end."""
    task = plan.task
    if task.agents and info_fields:
        raise OarlockError(f"This agent asks for info fields, which the many agents of {task.settings.id} cannot give.")
    backend, n = task.settings.backend, len(slots)
    workers = min(n, task.settings.workers or worker_count(n, cores))
    if backend == "process":
        task.settings.require_importable()
    if backend != "sync":
        kind = "processes" if backend == "process" else "threads"
        log.info(f"Rank 0 steps its {n} environments in {workers} worker {kind}, on its share of {cores} cores.")
    if backend == "process":
        return in_workers(plan, slots.ids, info_fields, workers, heartbeat)
    buffers = Buffers.zeros(plan, slots.ids, info_fields)
    simulators: Simulators
    if backend == "envpool":
        from oarlock.envs.vector.pool import Pool

        simulators = Pool(plan, buffers, workers, heartbeat)
    else:
        simulators = InProcess(plan, buffers, heartbeat)
    return SteppedEnvironments([SteppedGroup(plan, simulators, buffers, 0)])
