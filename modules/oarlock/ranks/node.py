"""The memory that the ranks of one node share. The native helper sums through it, in native/node.h."""

from typing import Any

import numpy as np
from mpi4py import MPI

from oarlock.native.loading import helper


class Node:
    """The ranks of one node, and their shared memory. Making it and closing it are collectives among them."""

    def __init__(self, ranks: Any, window: Any, leaders: Any, has_other_nodes: bool) -> None:
        self._ranks, self._window = ranks, window
        self.leaders = leaders  # the communicator of the nodes' first ranks, on those ranks
        self.native = helper().Node(window.Shared_query(0)[0], ranks.rank, ranks.size, has_other_nodes)
        window.Lock_all(MPI.MODE_NOCHECK)  # which MPI asks for before `Sync`, the memory barrier
        window.Sync()
        ranks.Barrier()
        window.Sync()

    def close(self) -> None:
        """Give the shared memory and the communicators back."""
        self._window.Unlock_all()
        self._window.Free()
        self._ranks.Free()
        if self.leaders:
            self.leaders.Free()


def open_node(comm: Any) -> Node | None:
    """A blocking collective: this rank's `Node` within `comm`, or None on all ranks if plain MPI has to do.

    That is so if no two ranks share a node, if a rank lacks the native helper, or if a site's MPI is set up in a way
    that offers no shared windows.
    """
    ranks = comm.Split_type(MPI.COMM_TYPE_SHARED, comm.rank)
    shared_bytes = helper().Node.shared_bytes(ranks.size) if helper() and ranks.rank == 0 else 0
    try:
        window = MPI.Win.Allocate_shared(shared_bytes, comm=ranks)
    except MPI.Exception:
        window = None
    worst = np.array([window is None or helper() is None, ranks.size])
    comm.Allreduce(MPI.IN_PLACE, worst, MPI.MAX)
    any_failed, most_ranks = worst
    if any_failed or most_ranks == 1:
        if window is not None:
            window.Free()
        ranks.Free()
        return None
    leaders = comm.Split(0 if ranks.rank == 0 else MPI.UNDEFINED, comm.rank)
    return Node(ranks, window, leaders, has_other_nodes=ranks.size < comm.size)
