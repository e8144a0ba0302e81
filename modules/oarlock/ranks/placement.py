"""Where the ranks run, and what share of its node each may use."""

import contextlib
import os
import socket
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from oarlock.core.children import THREAD_VARIABLES, environment_variables
from oarlock.core.protocols import Communicator


@dataclass(frozen=True)
class Placement:
    """Where a job's ranks run, and the share of its node's cores that this rank may use."""

    hosts: list[str]  # by rank
    neighbours: list[int]  # the ranks on this node, this one included
    cores: int  # this rank's share, and at least 1
    threads: int  # the smallest share of any rank: the low bits of a sum depend on the threads that share it
    local_rank: int  # among all the launcher's ranks on this node
    node_share: float = 1.0  # of those ranks, the share that works on this job

    def among(self, team: range) -> "Placement":
        """The placement of a sweep's job that runs on only the ranks in `team`."""
        neighbours = [team.index(rank) for rank in self.neighbours if rank in team]
        share = len(neighbours) / len(self.neighbours)
        return replace(self, hosts=[self.hosts[rank] for rank in team], neighbours=neighbours, node_share=share)


def locate_ranks(comm: Communicator) -> Placement:
    """Find each rank's host and this rank's share of its node's cores. It is a collective."""
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))
    places = comm.gather({"host": socket.gethostname(), "cores": sorted(allowed)})
    neighbours = [rank for rank, place in enumerate(places) if place["host"] == socket.gethostname()]
    rivals = sum(not allowed.isdisjoint(places[rank]["cores"]) for rank in neighbours)
    cores = max(1, len(allowed) // rivals)
    hosts = [place["host"] for place in places]
    return Placement(hosts, neighbours, cores, min(comm.gather(cores)), neighbours.index(comm.rank))


@contextlib.contextmanager
def limiting_threads(threads: int) -> Iterator[None]:
    """Size the thread pools of the linear algebra libraries, and that of XLA if it starts within the block."""
    import threadpoolctl

    with environment_variables(dict.fromkeys(THREAD_VARIABLES, str(threads))), threadpoolctl.threadpool_limits(threads):
        yield


def free_memory(root: Path = Path("/")) -> int:
    """Bytes available on this node, within the limits of the job's or container's control group."""
    limits = [psutil.virtual_memory().available]
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers:
                limits += _limits(root / "sys/fs/cgroup", Path(group), "memory.max")
            elif "memory" in controllers.split(","):  # version 1 of control groups
                limits += _limits(root / "sys/fs/cgroup/memory", Path(group), "memory.limit_in_bytes")
    return min(limits)


def _limits(mount: Path, group: Path, name: str) -> list[int]:
    """The memory limits of a control group and of those above it."""
    files = (mount / level.relative_to("/") / name for level in (group, *group.parents))
    return [int(text) for file in files if file.exists() and (text := file.read_text().strip()).isdigit()]
