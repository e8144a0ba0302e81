"""Simulators in worker processes, which share their buffers with the rank."""

import contextlib
import json
import math
import mmap
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from multiprocessing.connection import Connection
from typing import Any, BinaryIO

import numpy as np

from oarlock.core.children import THREAD_VARIABLES, python_child
from oarlock.core.errors import OarlockError
from oarlock.core.launcher import launched
from oarlock.core.plain import from_plain, to_plain
from oarlock.core.protocols import Heartbeat
from oarlock.core.settings import describe
from oarlock.core.types import Tree
from oarlock.envs.episodes import Plan
from oarlock.envs.vector.simulators import Buffers, Ending
from oarlock.envs.vector.stepped import SteppedEnvironments, SteppedGroup


def worker_count(columns: int, cores: int) -> int:
    """The fewest workers that give none of them more environments than one worker per core would."""
    return math.ceil(columns / math.ceil(columns / cores))


def shared(like: Buffers, descriptor: int) -> Buffers:
    """Buffers with the shapes of `like`, in the shared memory of the file `descriptor`.

    Each array lies on cache lines of its own.
    """
    offsets = [0, *accumulate(64 * math.ceil(array.nbytes / 64) for array in like.arrays())]
    os.ftruncate(descriptor, offsets[-1])
    memory, starts = mmap.mmap(descriptor, offsets[-1]), iter(offsets)
    return like.map(lambda array: np.ndarray(array.shape, array.dtype, memory, next(starts)))


def in_workers(
    plan: Plan, slots: np.ndarray, info_fields: Mapping[str, Sequence[int]], workers: int, heartbeat: Heartbeat
) -> SteppedEnvironments:
    """Start worker processes for the slots' environments, and return those environments in up to two groups.

    One group steps while the policy acts for the other. The groups do not depend on the number of workers.
    """
    groups = _split(0, len(slots), min(2, len(slots)))
    # Every worker has a share of each group. The second group's larger shares go to those with the first's smaller.
    shares = [_split(*group, workers)[:: -1 if number else 1] for number, group in enumerate(groups)]
    setup = {
        "path": sys.path,
        "env": describe(plan.task.settings, named=False),
        "curriculum": plan.curriculum and describe(plan.curriculum.settings, named=False),
        "slots": slots.tolist(),
        "seed": plan.seed,
        "info_fields": dict(info_fields),
        "lenient_info": plan.lenient_info,
        "reductions": dict(plan.reductions),
    }
    with _nameless_file() as memory, contextlib.ExitStack() as on_failure:
        buffers = shared(Buffers.zeros(plan, slots, info_fields), memory.fileno())
        buffers.slot[:] = slots
        children = []
        for own in zip(*shares, strict=True):
            names = [slot for start, stop in own for slot in slots[start:stop].tolist()]
            children.append(_Child(setup | {"shares": own, "home": names[0]}, memory.fileno(), names, heartbeat))
            on_failure.callback(children[-1].close)
        for child in children:
            child.answer()
        stepped = []
        for number, (start, stop) in enumerate(groups):
            held = [
                (child, range(a - start, b - start)) for child, (a, b) in zip(children, shares[number], strict=True)
            ]
            remote = _Remote(number, [(child, positions) for child, positions in held if positions])
            stepped.append(SteppedGroup(plan, remote, buffers.view(start, stop), start))
        on_failure.pop_all()
    return SteppedEnvironments(stepped)


def _nameless_file() -> BinaryIO:
    """A file to share with workers, which goes when its last user does. Linux can keep it away from all disks."""
    return os.fdopen(os.memfd_create("oarlock"), "w+b") if hasattr(os, "memfd_create") else tempfile.TemporaryFile()


def _split(start: int, stop: int, parts: int) -> list[tuple[int, int]]:
    """Consecutive ranges, the larger ones first."""
    size, larger = divmod(stop - start, parts)
    return list(pairwise(start + part * size + min(part, larger) for part in range(parts + 1)))


class _Child:
    """Orders and answers are JSON. An empty message is a sign of life."""

    def __init__(self, setup: dict[str, Any], memory: int, slots: list[int], heartbeat: Heartbeat) -> None:
        self._name = f"Rank {launched()[1]} on {socket.gethostname()}: the environment worker of slots {slots}"
        self._heartbeat = heartbeat
        self._crash_report = _nameless_file()
        ours, theirs = socket.socketpair()
        with theirs:
            descriptors = theirs.fileno(), memory, self._crash_report.fileno()
            self._process = python_child(
                "oarlock.envs.vector.process_worker",
                *map(str, (os.getpid(), *descriptors)),
                env=dict.fromkeys(THREAD_VARIABLES, "1"),
                pass_fds=descriptors,
            )
        self._connection = Connection(ours.detach())
        self.order(setup)

    def order(self, message: Any) -> None:
        with contextlib.suppress(OSError):  # the answer will tell why the worker has gone
            self._connection.send_bytes(json.dumps(message).encode())

    def answer(self) -> Any:
        try:
            while not (message := self._connection.recv_bytes()):
                self._heartbeat()
        except (EOFError, OSError):
            status = self._process.wait()
            cause = f"was ended by a signal: {signal.strsignal(-status)}" if status < 0 else f"exited with {status}"
            self._crash_report.seek(0)
            stack = self._crash_report.read().decode(errors="replace").partition("\nExtension modules")[0]
            raise OarlockError(f"{self._name} {cause}.\n{stack}".rstrip()) from None
        result, failure = json.loads(message)
        if failure:
            raise OarlockError(f"{self._name} failed.\n{failure}")
        return result

    def close(self) -> None:
        self._connection.close()  # at which the worker closes its environments, and ends
        self._crash_report.close()
        with self._process:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(2)
            self._process.kill()


class _Remote:
    """One group's simulators. Each child has some of the group's slots."""

    def __init__(self, group: int, shares: list[tuple[_Child, range]]) -> None:
        self._group, self._shares = group, shares

    def begin(self, positions: Sequence[int], carried: Sequence[Tree] = ()) -> None:
        states = dict(zip(positions, to_plain(list(carried)), strict=False))
        for child, own in self._shares:
            theirs = [position for position in positions if position in own]
            child.order([self._group, "begin", list(map(own.index, theirs)), list(map(states.get, theirs))])
        for child, _ in self._shares:
            child.answer()

    def carried(self) -> list[dict[str, Tree]]:
        by_position: dict[int, Any] = {}
        for child, own in self._shares:
            child.order([self._group, "carried"])
            by_position |= dict(zip(own, from_plain(child.answer()), strict=True))
        return [by_position[position] for position in sorted(by_position)]

    def release(self) -> None:
        for child, _ in self._shares:
            child.order([self._group, "release"])
            child.answer()

    def send(self) -> None:
        for child, _ in self._shares:
            child.order([self._group, "send"])

    def wait(self) -> Sequence[Ending]:
        return [Ending(own[at], *rest) for child, own in self._shares for at, *rest in child.answer()]

    def replay(self, position: int, actions: np.ndarray) -> float | None:
        child, own = next(share for share in self._shares if position in share[1])
        child.order([self._group, "replay", own.index(position), actions.tolist()])
        total: float | None = child.answer()
        return total

    def close(self) -> None:
        for child, _ in self._shares:
            child.close()
