"""Collectives over MPI that neither spin for long nor wait for ever, and the ending of a failed job."""

import json
import logging
import math
import os
import sys
import time
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from mpi4py import MPI

from oarlock.core.types import Array

log = logging.getLogger(__name__)

_SPIN_SECONDS = 0.02  # sleeping makes a short wait several times longer, so it starts only after this
_LISTEN_SECONDS = 0.2
_REPORT_SECONDS = 5.0  # how long a failed rank leaves its report to rank 0


class MpiCommunicator:
    def __init__(self) -> None:
        self._comm = MPI.COMM_WORLD
        self.rank, self.size = self._comm.rank, self._comm.size
        self.library = " ".join(MPI.Get_library_version().strip("\0").splitlines()[0].split(",")[0].split())
        self.seconds = 0.0
        self.longest_wait = math.inf
        self.on_pulse: Callable[[], None] = lambda: None
        self.on_abort: Callable[[], None] = lambda: None
        self._next_listen = 0.0

    def sum(self, flat: Array) -> Array:
        import jax
        from jax.experimental.buffer_callback import buffer_callback

        like = jax.ShapeDtypeStruct(flat.shape, flat.dtype)

        def in_place(_: Any, total: Any, local: Any) -> None:
            self._wait(self._comm.Iallreduce(np.asarray(local), np.asarray(total)))

        return buffer_callback(in_place, like, has_side_effect=True)(flat)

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

    def pulse(self) -> None:
        if (now := time.monotonic()) < self._next_listen:
            return
        self._next_listen = now + _LISTEN_SECONDS
        self.on_pulse()
        status = MPI.Status()
        if self.rank == 0 and self._comm.Iprobe(status=status):
            report = bytearray(status.Get_count())
            self._comm.Recv(report, status.source)
            self._abort(report.decode())

    def fail(self, report: str) -> NoReturn:
        """End the job. Reports go through rank 0, which shows the first, so an error on all ranks appears once."""
        if self.rank != 0:
            request = self._comm.Isend(report.encode(errors="replace"), 0)
            deadline = time.monotonic() + _REPORT_SECONDS + math.log2(self.rank) * 2
            while time.monotonic() < deadline:
                request.Test()
                self.on_pulse()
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
            self._comm.Abort(1)
            os._exit(1)

    def _wait(self, request: MPI.Request) -> None:
        start = time.monotonic()
        while not request.Test():
            waited = time.monotonic() - start
            if waited < _SPIN_SECONDS:
                os.sched_yield()
                continue
            if waited > self.longest_wait:
                self.fail(f"Rank {self.rank} waited {waited:.0f} s for the others: a node or the network may be down.")
            self.pulse()
            time.sleep(min(waited / 50, 0.01))
        self.seconds += time.monotonic() - start
        self.pulse()
