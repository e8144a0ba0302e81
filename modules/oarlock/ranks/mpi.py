"""Collectives over MPI that neither spin for long nor wait for ever, and the ending of a failed job."""

import json
import logging
import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np
from mpi4py import MPI

from oarlock.core.types import Array

log = logging.getLogger(__name__)

_SPIN_SECONDS = 0.02  # sleeping makes a short wait several times longer, so it starts only after this
_LISTEN_SECONDS = 0.2
_REPORT_SECONDS = 5.0  # how long a failed rank leaves its report to rank 0
_FAILED, _STILL_WORKING = 1, 2  # message tags


class MpiCommunicator:
    def __init__(self) -> None:
        self._comm: Any = MPI.COMM_WORLD
        self._everyone = MPI.COMM_WORLD  # failures travel here, whatever the teams
        self.rank, self.size = self._comm.rank, self._comm.size
        self.team = range(self.size)  # this communicator's ranks, as the launcher numbers them
        self.library = " ".join(MPI.Get_library_version().strip("\0").splitlines()[0].split(",")[0].split())
        self.seconds = 0.0
        self.longest_wait = math.inf
        self.on_pulse: Callable[[bool], None] = lambda working: None
        self.on_abort: Callable[[], None] = lambda: None
        self._next_listen = 0.0
        self._last_contact = time.monotonic()

    @contextmanager
    def in_teams(self, size: int) -> Iterator[None]:
        """A collective. Within the block, this is the communicator of `size` consecutive ranks."""
        whole = self._comm, self.rank, self.size, self.team
        first = self.rank - self.rank % size
        self._comm = self._comm.Split(first, self.rank)
        self.rank, self.size, self.team = self._comm.rank, size, range(first, first + size)
        yield
        self._comm.Free()
        self._comm, self.rank, self.size, self.team = whole

    def sum(self, flat: Array) -> Array:
        import jax

        like = jax.ShapeDtypeStruct(flat.shape, flat.dtype)
        return (self._sum_in_place if jax.default_backend() == "cpu" else self._sum_on_host)(flat, like)

    def _sum_in_place(self, flat: Array, like: Any) -> Array:
        from jax.experimental.buffer_callback import buffer_callback

        def add(_: Any, total: Any, local: Any) -> None:
            self._wait(self._comm.Iallreduce(np.asarray(local), np.asarray(total)))

        return buffer_callback(add, like, has_side_effect=True)(flat)

    def _sum_on_host(self, flat: Array, like: Any) -> Array:
        """Through a copy in host memory, so that MPI need not know of GPUs."""
        from jax.experimental import io_callback

        def add(local: Any) -> np.ndarray:
            total = np.array(local)
            self._wait(self._comm.Iallreduce(MPI.IN_PLACE, total))
            return total

        return io_callback(add, like, flat)

    def host_sum(self, values: Array) -> np.ndarray:
        total = np.array(values, np.float64, order="C")
        self._wait(self._comm.Iallreduce(MPI.IN_PLACE, total))
        return total

    def gather(self, value: Any) -> list[Any]:
        mine = json.dumps(value).encode()
        length, lengths = np.array([len(mine)]), np.zeros(self.size, int)
        self._wait(self._comm.Iallgather(length, lengths))
        joined = np.empty(lengths.sum(), np.uint8)
        self._wait(self._comm.Iallgatherv(mine, [joined, lengths]))
        return [json.loads(part.tobytes()) for part in np.split(joined, lengths.cumsum()[:-1])]

    def pulse(self, working: bool = True) -> None:
        if (now := time.monotonic()) < self._next_listen:
            return
        self._next_listen = now + _LISTEN_SECONDS
        self.on_pulse(working)
        status = MPI.Status()
        if self._everyone.rank == 0 and self._everyone.Iprobe(tag=_FAILED, status=status):
            report = bytearray(status.Get_count())
            self._everyone.Recv(report, status.source, _FAILED)
            self._abort(report.decode())
        if working and now > self._last_contact + self.longest_wait / 4:
            self._last_contact = now
            for rank in set(range(self.size)) - {self.rank}:
                self._comm.Isend(b"", rank, _STILL_WORKING).Free()

    def fail(self, report: str) -> NoReturn:
        """End the job. Reports go through rank 0, which shows the first, so an error on all ranks appears once."""
        if self._everyone.rank != 0:
            request = self._everyone.Isend(report.encode(errors="replace"), 0, _FAILED)
            deadline = time.monotonic() + _REPORT_SECONDS + math.log2(self._everyone.rank) * 2
            while time.monotonic() < deadline:
                request.Test()
                self.on_pulse(False)
                time.sleep(0.02)
        self._abort(report)

    def _abort(self, report: str) -> NoReturn:
        try:
            log.error(report)
            self.on_abort()
            sys.stdout.flush()
            time.sleep(0.2)  # the launcher drops output that it has not yet forwarded
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # MPI's own notice would add nothing
        finally:
            self._everyone.Abort(1)
            os._exit(1)

    def _wait(self, request: MPI.Request) -> None:
        start, silence = time.monotonic(), 0.0
        while not request.Test():
            waited = time.monotonic() - start
            if waited < _SPIN_SECONDS:
                os.sched_yield()
                continue
            self.pulse(working=False)
            nap = min(waited / 50, 0.01)
            time.sleep(nap)
            silence += nap  # not the clock's time, which also runs while the job is suspended
            while self._comm.Iprobe(tag=_STILL_WORKING):
                self._comm.Recv(bytearray(), tag=_STILL_WORKING)
                silence = 0.0
            if silence > self.longest_wait:
                self.fail(f"Rank {self.rank} waited {waited:.0f} s for the others: a node or the network may be down.")
        self._last_contact = time.monotonic()
        self.seconds += self._last_contact - start
        self.pulse()
