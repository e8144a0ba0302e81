"""Collectives over MPI that are checked and never wait for ever, and the ending of a failed job."""

import json
import logging
import math
import os
import sys
import threading
import time
import weakref
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from mpi4py import MPI
from numpy.typing import ArrayLike

from oarlock.core.types import Array
from oarlock.native.loading import helper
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
        self.longest_wait = math.inf
        self.sums_on_devices = False  # whether the learners' programs leave their sums to JAX's collectives
        self.on_heartbeat: Callable[[bool], None] = lambda working: None
        self.on_failure: Callable[[str], None] = lambda report: None  # on each rank that learns of a failure
        self.on_abort: Callable[[], None] = lambda: None
        self._collectives, self._seconds = 0, 0.0  # without those that the native helper counts
        self._ordered_sum: OrderedSum | None = None
        self._node: Node | None = None  # from the first sum on
        self._node_is_settled = False
        self._next_listen = 0.0
        self._last_contact = time.monotonic()
        self._listening = threading.RLock()  # compiled code may run on another thread, and listen there
        own = weakref.proxy(self)  # Python frees no cycle that passes through C++
        self._native = helper() and helper().Collectives(
            keep_waiting=lambda have_come: own._wait_for_ranks(have_come),
            stay_in_touch=lambda: own._stay_in_touch(),
            nodes_agree=lambda header: own._nodes_agree(header),
            sum_between_nodes=lambda sums: own._sum_between_nodes(sums),
            disagree=lambda count: own._fail_for_disagreement(_summing_compiled(count)),
            sum_otherwise=lambda local, total: own._allreduce(local, total),
        )

    @property
    def seconds(self) -> float:
        return self._seconds + (self._native.seconds if self._native else 0.0)

    @contextmanager
    def in_teams(self, size: int) -> Iterator[None]:
        """A collective. Within the block, this is the communicator of `size` consecutive ranks."""
        self._finish_compiled_sums()
        whole = self._comm, self.rank, self.size, self.team, self._node_is_settled
        whole_node, collectives_before = self._node, self._collectives_so_far()
        first = self.rank - self.rank % size
        self._comm = self._comm.Split(first, self.rank)
        self.rank, self.size, self.team = self._comm.rank, size, range(first, first + size)
        self._use_node(None)
        self._node_is_settled = False
        yield
        self.leave()
        self._use_node(whole_node)
        self._comm.Free()
        self._comm, self.rank, self.size, self.team, self._node_is_settled = whole
        self._collectives -= self._collectives_so_far() - collectives_before  # teams make different numbers of them

    def leave(self) -> None:
        """A collective that ends the ranks' work together, and gives their shared memory back.

        MPI has room for only so many windows, and with one still open, MPICH over libfabric aborts as it finalizes.
        """
        self._finish_compiled_sums()
        self._agree("comes to its end")  # closing blocks, so all ranks must be known to be here
        if node := self._node:
            self._use_node(None)
            node.close()
        self._node_is_settled = False

    def device_program(self, function: Callable, jit: Callable[[Callable], Any]) -> Any:
        from oarlock.ranks.device_sums import DeviceProgram

        def meet(deed: str) -> None:
            self._finish_compiled_sums()
            self._agree(deed)

        return DeviceProgram(function, jit, meet)

    def sum(self, flat: Array) -> Array:
        if self.sums_on_devices:
            from oarlock.ranks.device_sums import being_traced

            if device_sum := being_traced.get():
                return device_sum(flat)
        if self._ordered_sum is None:
            from oarlock.ranks.ordering import OrderedSum

            self._ordered_sum = OrderedSum(self._allreduce, self._native)
        return self._ordered_sum(flat)

    def host_sum(self, values: ArrayLike) -> np.ndarray:
        local = np.array(values, np.float64, order="C")
        total = np.empty_like(local)
        self._finish_compiled_sums()
        self._sum(local, total, f"sums {total.size} numbers with host_sum")
        return total

    def combine(self, rows: np.ndarray, counts: list[int], add: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """A collective for calls from compiled code: `add(all ranks' rows)`, where each has `counts[rank]` rows.

        Each rank adds a share of the columns, so no rank ever holds all the numbers.
        """
        self._agree(f"combines {counts} rows of {rows.shape[1]} numbers")
        shares = np.array_split(rows, self.size, axis=1)
        widths = np.array([share.shape[1] for share in shares])
        sent = np.concatenate([share.ravel() for share in shares])
        received = np.empty((sum(counts), widths[self.rank]), rows.dtype)
        to_each, from_each = len(rows) * widths, np.array(counts) * widths[self.rank]
        self._wait(self._comm.Ialltoallv([sent, to_each], [received, from_each]).Test)
        own, total = add(received), np.empty_like(rows[0])
        self._wait(self._comm.Iallgatherv(own, [total, widths]).Test)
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
        with self._listening:
            if not self._everyone.Iprobe(tag=tag, status=status):
                return None
            report = bytearray(status.Get_count())
            self._everyone.Recv(report, status.source, tag)
        return report.decode()

    def _allreduce(self, local: np.ndarray, total: np.ndarray) -> None:
        """A sum from compiled code that the native helper does not make by itself."""
        self._sum(local, total, _summing_compiled(local.size, local.dtype.name))

    def _settle_node(self, deed: str) -> None:
        """Open the node before the first sum, so that a resumed job adds in the same order as one that went on."""
        self._agree(deed)  # the calls that open it block, so all ranks must be known to be here
        self._collectives -= 1  # as the sum itself is counted next
        self._use_node(open_node(self._comm))
        self._node_is_settled = True

    def _use_node(self, node: Node | None) -> None:
        self._node = node
        if self._native:
            self._native.node = node and node.native

    def _sum(self, local: np.ndarray, total: np.ndarray, deed: str) -> None:
        """Sum within each node first, and then between the nodes."""
        if not self._node_is_settled:
            self._settle_node(deed)
        if self._node is None or local.dtype not in (np.float32, np.float64):
            self._agree(deed)
            self._wait(self._comm.Iallreduce(local, total).Test)
        elif not self._native.sum(local, total, _header(deed)):
            self._fail_for_disagreement(deed)

    def _nodes_agree(self, header: int) -> bool:
        assert self._node
        return self._is_same_in(self._node.leaders, header)

    def _sum_between_nodes(self, sums: np.ndarray) -> None:
        assert self._node
        self._wait(self._node.leaders.Iallreduce(MPI.IN_PLACE, sums).Test)

    def _stay_in_touch(self) -> None:
        self._last_contact = time.monotonic()
        self.heartbeat()

    def _collectives_so_far(self) -> int:
        return self._collectives + (self._native.count if self._native else 0)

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
        if self._node:
            agreed = self._native.agree(_header(deed))
        else:
            self._collectives += 1
            agreed = self._is_same_in(self._comm, _header(deed))
        if not agreed:
            self._fail_for_disagreement(deed)
        self.heartbeat()

    def _is_same_in(self, comm: Any, header: int) -> bool:
        own = [header, -header]
        highest = np.array(own)
        self._wait_for_ranks(comm.Iallreduce(MPI.IN_PLACE, highest, MPI.MAX).Test)
        return bool(highest.tolist() == own)

    def _fail_for_disagreement(self, deed: str) -> NoReturn:
        deeds = self._gather(f"{deed} as its collective number {self._collectives_so_far()}")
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
        self._seconds += self._last_contact - start


def _header(deed: str) -> int:
    return zlib.crc32(deed.encode())


def _summing_compiled(count: int, dtype: str = "float32") -> str:
    return f"sums {count} numbers in compiled code" + (f" ({dtype})" if dtype != "float32" else "")
