"""Sums among the ranks of one node, through memory that they share.

An allreduce of MPI's takes several rounds of messages, and comparing headers takes as many again. Here each rank writes
its numbers and its header where the others can read them, and the ranks meet once.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from mpi4py import MPI

Wait = Callable[[Callable[[], bool]], None]  # returns once the function that it is given has returned True

_PIECE_BYTES = 2**19  # a longer array is summed piece by piece, which bounds the shared memory
_DIRECT_BYTES = 2**17  # up to this much in all, every rank adds everything up itself, and saves a meeting


class Node:
    """The ranks of one node, and their shared memory. Every method is a collective among them.

    A rank can be one meeting ahead of another, but not two. So there are two copies of all that a rank posts for a
    meeting, which are used in turn.
    """

    def __init__(self, ranks: Any, window: Any, leaders: Any) -> None:
        self._ranks, self._window = ranks, window
        self.rank, self.size = ranks.rank, ranks.size
        self.leaders = leaders  # the communicator of the nodes' first ranks, on those ranks
        self._meetings = 0
        memory = np.frombuffer(window.Shared_query(0)[0], np.uint8, _shared_bytes(self.size))
        pieces, words = np.split(memory, [(2 * self.size + 1) * _PIECE_BYTES])
        self._total = pieces[:_PIECE_BYTES]
        self._posted = pieces[_PIECE_BYTES:].reshape(2, self.size, _PIECE_BYTES)
        arrivals, headers = words.view(np.int64).reshape(2, 2, self.size)
        arrivals[:, self.rank] = 0
        self._words = [(arrivals[turn].data, headers[turn].data) for turn in range(2)]
        window.Lock_all(MPI.MODE_NOCHECK)  # which MPI asks for before `Sync`, the memory barrier
        window.Sync()
        ranks.Barrier()

    def meet(self, wait: Wait, header: int = 0) -> bool:
        """Return once all ranks have come, and can read what the others wrote before. Whether their headers agree."""
        arrivals, headers = self._words[self._meetings % 2]
        self._meetings += 1
        everyone = [self._meetings] * self.size
        headers[self.rank] = header
        self._window.Sync()
        arrivals[self.rank] = self._meetings
        wait(lambda: arrivals.tolist() == everyone)
        self._window.Sync()
        return headers.tolist().count(header) == self.size

    def sum(
        self,
        local: np.ndarray,
        total: np.ndarray,
        wait: Wait,
        agree: Callable[[], None],
        between_nodes: Callable[[np.ndarray], None] | None,
    ) -> None:
        """Write the sum of all ranks' vectors `local` into `total`. Every rank gets the same bits.

        `agree` is the first meeting. If there are other nodes, the first rank calls `between_nodes` to add their sums
        to this node's, in place.
        """
        step = _PIECE_BYTES // local.itemsize
        for start in range(0, max(len(local), 1), step):
            piece, out = local[start : start + step], total[start : start + step]
            rows = self._posted[self._meetings % 2, :, : piece.nbytes].view(piece.dtype)
            rows[self.rank] = piece
            if start == 0:
                agree()
            else:
                self.meet(wait)
            if between_nodes is None and (self.size == 2 or rows.nbytes <= _DIRECT_BYTES):
                _add_rows(rows, out)
                continue
            shared = self._total[: piece.nbytes].view(piece.dtype)
            own = slice(len(piece) * self.rank // self.size, len(piece) * (self.rank + 1) // self.size)
            _add_rows(rows[:, own], shared[own])
            self.meet(wait)
            if between_nodes:
                if self.rank == 0:
                    between_nodes(shared)
                self.meet(wait)
            out[...] = shared

    def close(self) -> None:
        """Give the shared memory and the communicators back."""
        self._window.Unlock_all()
        self._window.Free()
        self._ranks.Free()
        if self.leaders:
            self.leaders.Free()


def open_node(comm: Any) -> Node | None:
    """A blocking collective: this rank's `Node` within `comm`, or None on all ranks if plain MPI has to do.

    That is so if no two ranks share a node, or if a site's MPI is set up in a way that offers no shared windows.
    """
    ranks = comm.Split_type(MPI.COMM_TYPE_SHARED, comm.rank)
    try:
        window = MPI.Win.Allocate_shared(_shared_bytes(ranks.size) if ranks.rank == 0 else 0, comm=ranks)
    except MPI.Exception:
        window = None
    worst = np.array([window is None, ranks.size])
    comm.Allreduce(MPI.IN_PLACE, worst, MPI.MAX)
    any_failed, most_ranks = worst
    if any_failed or most_ranks == 1:
        if window is not None:
            window.Free()
        ranks.Free()
        return None
    return Node(ranks, window, comm.Split(0 if ranks.rank == 0 else MPI.UNDEFINED, comm.rank))


def _shared_bytes(ranks: int) -> int:
    """A piece for the total, and for each rank two copies of a piece, an arrival and a header."""
    return _PIECE_BYTES + 2 * ranks * (_PIECE_BYTES + 16)


@np.errstate(all="ignore")  # a gradient that is not finite gets its own message later
def _add_rows(rows: np.ndarray, out: np.ndarray) -> None:
    if len(rows) == 2:
        np.add(rows[0], rows[1], out)
    else:
        np.add.reduce(rows, axis=0, out=out)
