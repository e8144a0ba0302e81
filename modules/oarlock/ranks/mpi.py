"""Collectives over MPI that are checked and never wait for ever, and the ending of a failed job."""

import functools
import json
import logging
import math
import os
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from mpi4py import MPI
from numpy.typing import ArrayLike

from oarlock.core.types import Array
from oarlock.ranks.node import Node, open_node

if TYPE_CHECKING:
    from oarlock.ranks.ordering import OrderedSum

log = logging.getLogger(__name__)

_SPIN_SECONDS = 0.02  # sleeping makes a short wait several times longer, so it starts only after this
_LISTEN_SECONDS = 0.2
_REPORT_SECONDS = 5.0  # how long a failed rank leaves its report to rank 0
_FAILED, _STILL_WORKING, _ENDING = 1, 2, 3  # message tags


class MpiCommunicator:
    """The `Communicator` of several MPI ranks. It ends the job if they disagree about a collective or wait too long."""

    def __init__(self) -> None:
        self._everyone = MPI.COMM_WORLD  # failures travel here, whatever the teams
        self._comm: Any = MPI.COMM_WORLD
        self.rank, self.size = self._comm.rank, self._comm.size
        self.team = range(self.size)  # this communicator's ranks, as the launcher numbers them
        self.library = " ".join(MPI.Get_library_version().strip("\0").splitlines()[0].split(",")[0].split())
        self.seconds = 0.0
        self.longest_wait = math.inf
        self.on_heartbeat: Callable[[bool], None] = lambda working: None
        self.on_failure: Callable[[str], None] = lambda report: None  # on each rank that learns of a failure
        self.on_abort: Callable[[], None] = lambda: None
        self._collectives = 0
        self._ordered_sum: OrderedSum | None = None
        self._node: Node | None = None  # from the first sum in compiled code on
        self._node_is_settled = False
        self._next_listen = 0.0
        self._last_contact = time.monotonic()

    @contextmanager
    def in_teams(self, size: int) -> Iterator[None]:
        """A collective. Within the block, this is the communicator of `size` consecutive ranks."""
        whole = self._comm, self._collectives, self.rank, self.size, self.team
        whole_node, self._node, self._node_is_settled = (self._node, self._node_is_settled), None, False
        first = self.rank - self.rank % size
        self._comm = self._comm.Split(first, self.rank)
        self.rank, self.size, self.team = self._comm.rank, size, range(first, first + size)
        yield
        if self._node:
            self._node.close()
        self._node, self._node_is_settled = whole_node
        self._comm.Free()
        self._comm, self._collectives, self.rank, self.size, self.team = whole

    def sum(self, flat: Array) -> Array:
        if self._ordered_sum is None:
            from oarlock.ranks.ordering import OrderedSum

            self._ordered_sum = OrderedSum(self._allreduce)
        return self._ordered_sum(flat)

    def host_sum(self, values: ArrayLike) -> np.ndarray:
        local = np.array(values, np.float64, order="C")
        total = np.empty_like(local)
        self._finish_compiled_sums()
        self._sum(local, total, f"sums {total.size} numbers with host_sum")
        return total

    def gather(self, value: Any) -> list[Any]:
        self._finish_compiled_sums()
        self._agree("gathers a value")
        return self._gather(value)

    def heartbeat(self, working: bool = True) -> None:
        if (now := time.monotonic()) < self._next_listen:
            return
        self._next_listen = now + _LISTEN_SECONDS
        self.on_heartbeat(working)
        if self._everyone.rank == 0 and (report := self._receive(_FAILED)):
            self._abort(report)
        if report := self._receive(_ENDING):
            self.on_failure(report)
        if working and now > self._last_contact + self.longest_wait / 4:
            self._last_contact = now
            for rank in set(range(self.size)) - {self.rank}:
                self._comm.Isend(b"", rank, _STILL_WORKING).Free()

    def fail(self, report: str) -> NoReturn:
        """End the job. Reports go through rank 0, which shows the first, so an error on all ranks appears once."""
        if self._everyone.rank != 0:
            self.on_failure(report)
            request = self._everyone.Isend(report.encode(errors="replace"), 0, _FAILED)
            deadline = time.monotonic() + _REPORT_SECONDS + math.log2(self._everyone.rank) * 2
            while time.monotonic() < deadline:
                request.Test()
                self.on_heartbeat(False)
                time.sleep(0.02)
        self._abort(report)

    def _abort(self, report: str) -> NoReturn:
        try:
            self.on_failure(report)
            log.error(report)
            # So that no other node takes the kill that follows for a failure of its own.
            others = set(range(self._everyone.size)) - {self._everyone.rank}
            notices = [self._everyone.Isend(report.encode(errors="replace"), rank, _ENDING) for rank in others]
            self.on_abort()
            sys.stdout.flush()
            for _ in range(20):  # the launcher also drops output that it has not yet forwarded
                MPI.Request.Testall(notices)
                time.sleep(_LISTEN_SECONDS / 10)
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # MPI's own notice would add nothing
        finally:
            self._everyone.Abort(1)
            os._exit(1)

    def _receive(self, tag: int) -> str | None:
        status = MPI.Status()
        if not self._everyone.Iprobe(tag=tag, status=status):
            return None
        report = bytearray(status.Get_count())
        self._everyone.Recv(report, status.source, tag)
        return report.decode()

    def _allreduce(self, local: np.ndarray, total: np.ndarray) -> None:
        self._sum(local, total, f"sums {local.nbytes // 4} numbers in compiled code")
        if not self._node_is_settled:
            # Its calls block, so they come when all ranks are known to be here.
            self._node = _open_node_of_everyone() if self._comm is self._everyone else open_node(self._comm)
            self._node_is_settled = True

    def _sum(self, local: np.ndarray, total: np.ndarray, deed: str) -> None:
        """Sum within each node first, and then between the nodes."""
        node = self._node
        if node is None:
            self._agree(deed)
            self._wait(self._comm.Iallreduce(local, total).Test)
            return

        def between_nodes(sums: np.ndarray) -> None:
            self._wait(node.leaders.Iallreduce(MPI.IN_PLACE, sums).Test)

        further = between_nodes if node.size < self.size else None
        node.sum(local.reshape(-1), total.reshape(-1), self._wait_for_ranks, lambda: self._agree(deed), further)

    def _finish_compiled_sums(self) -> None:
        if self._ordered_sum:
            self._ordered_sum.wait()

    def _gather(self, value: Any) -> list[Any]:
        mine = json.dumps(value).encode()
        length, lengths = np.array([len(mine)]), np.zeros(self.size, int)
        self._wait(self._comm.Iallgather(length, lengths).Test)
        joined = np.empty(lengths.sum(), np.uint8)
        self._wait(self._comm.Iallgatherv(mine, [joined, lengths]).Test)
        return [json.loads(part.tobytes()) for part in np.split(joined, lengths.cumsum()[:-1])]

    def _agree(self, deed: str) -> None:
        """Return once every rank is about to make this same collective.

        Given buffers of different sizes, MPI may add them up without an error, or crash. So a header goes ahead of the
        data, with a hash of `deed`, which says what the collective is and its size.
        """
        self._collectives += 1
        if not self._all_have(zlib.crc32(deed.encode())):
            self._fail_for_disagreement(f"{deed} as its collective number {self._collectives}")
        self.heartbeat()

    def _all_have(self, header: int) -> bool:
        """Whether every rank has given this header. All get the same answer."""
        node = self._node
        if node is None:
            return self._is_same_in(self._comm, header)
        same = node.meet(self._wait_for_ranks, header)
        if node.size == self.size:
            return same
        if node.rank == 0:
            same = self._is_same_in(node.leaders, header if same else -1) and same
        return node.meet(self._wait_for_ranks, same) and same

    def _is_same_in(self, comm: Any, header: int) -> bool:
        own = [header, -header]
        highest = np.array(own)
        self._wait_for_ranks(comm.Iallreduce(MPI.IN_PLACE, highest, MPI.MAX).Test)
        return bool(highest.tolist() == own)

    def _fail_for_disagreement(self, deed: str) -> NoReturn:
        deeds = self._gather(deed)
        odd = next(rank for rank, theirs in enumerate(deeds) if theirs != deeds[0])
        self.fail(
            f"The ranks disagree about a collective: rank {self.team[0]} {deeds[0]}, and rank {self.team[odd]} "
            f"{deeds[odd]}. Every rank must make the same calls in the same order, with arrays of the same size."
        )

    def _wait_for_ranks(self, have_come: Callable[[], bool]) -> None:
        self._wait(have_come, may_sleep=True)

    def _wait(self, is_over: Callable[[], bool], may_sleep: bool = False) -> None:
        """Poll `is_over`. Data moves only inside MPI's calls, so only a wait for ranks to arrive `may_sleep`."""
        start = before = time.monotonic()
        silence = 0.0
        while not is_over():
            now = time.monotonic()
            silence += min(now - before, 1.0)  # a longer gap is a suspended job's
            before, waited = now, now - start
            if may_sleep and waited > _SPIN_SECONDS:
                time.sleep(min(waited / 50, 0.01))
            else:
                os.sched_yield()
            if waited < _SPIN_SECONDS:
                continue
            self.heartbeat(working=False)
            while self._comm.Iprobe(tag=_STILL_WORKING):
                self._comm.Recv(bytearray(), tag=_STILL_WORKING)
                silence = 0.0
            if silence > self.longest_wait:
                self.fail(f"Rank {self.rank} waited {waited:.0f} s for the others: a node or the network may be down.")
        self._last_contact = time.monotonic()
        self.seconds += self._last_contact - start


@functools.cache
def _open_node_of_everyone() -> Node | None:
    """A program may train many times, and MPI has room for only so many windows."""
    return open_node(MPI.COMM_WORLD)
