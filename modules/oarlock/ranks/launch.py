"""Joining the job that a launcher started."""

import os
import sys
from typing import TYPE_CHECKING, TypeAlias

from oarlock.core.errors import OarlockError
from oarlock.core.launcher import MATCH_THE_LAUNCHER, launched, launched_local_rank
from oarlock.ranks.devices import bind_gpu
from oarlock.ranks.solo import Solo

if TYPE_CHECKING:
    from oarlock.ranks.mpi import MpiCommunicator

World: TypeAlias = "Solo | MpiCommunicator"


def join() -> World:
    """Join the job that the launcher has started, and return its communicator: `Solo` for one process, or MPI's."""
    size, rank = launched()
    if size == 1 and not {"PMIX_RANK", "PMI_RANK", "PMI_PORT"} & os.environ.keys():
        return Solo()
    if (local_rank := launched_local_rank()) is not None:
        bind_gpu(local_rank)  # now, since a CUDA-aware MPI starts CUDA as it starts itself
    try:
        from oarlock.ranks.mpi import MpiCommunicator
    except (ImportError, RuntimeError) as error:
        problem = f"mpi4py cannot load MPI: {error}\nLoad your site's MPI module, or pip install '.[mpich]'."
    else:
        world = MpiCommunicator()
        # With -pmi-port the size may be one node's, but that option belongs to a launcher that Open MPI cannot use.
        foreign = "PMI_PORT" in os.environ and world.size == 1 and "Open MPI" in world.library
        if world.size >= size and not foreign:
            return world if world.size > 1 else Solo()
        problem = (
            f"The launcher started {size if size > 1 else 'the'} processes, but each thinks that it is alone: the "
            f"launcher and mpi4py's library ({world.library}) come from different MPIs. {MATCH_THE_LAUNCHER}"
        )
    if rank != 0:
        sys.exit(0)  # a failure here would have the launcher end rank 0 before it has explained
    raise OarlockError(problem)
