"""What the launcher says of this process."""

import os

MATCH_THE_LAUNCHER = "Use that library's mpirun; with srun, pass --mpi=pmi2 for MPICH or --mpi=pmix for Open MPI."

# The job's size and this process's rank, as Open MPI, MPICH and its relatives, and srun announce them.
_LAUNCHERS = (
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    ("PMI_SIZE", "PMI_RANK"),
    ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID"),
)


def launched() -> tuple[int, int]:
    """The size and rank that the launcher announced. A batch script or an interactive shell is one process."""
    if "PMI_PORT" in os.environ and "PMI_SIZE" not in os.environ:
        # mpirun -pmi-port announces only how many ranks share this node.
        return int(os.environ.get("MPI_LOCALNRANKS", 1)), int(os.environ.get("PMI_ID", 0))
    for size, rank in _LAUNCHERS:
        if size in os.environ and not (size.startswith("SLURM") and "SLURM_PTY_PORT" in os.environ):
            return int(os.environ[size]), int(os.environ.get(rank, 0))
    return 1, 0


def launched_local_rank() -> int | None:
    """This process's number among those on its node, if the launcher has announced it."""
    # Within a Slurm job, mpirun's processes inherit the SLURM_LOCALID of its helper, so that one comes last.
    names = "OMPI_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "PALS_LOCAL_RANKID"
    return next((int(os.environ[name]) for name in (*names, "SLURM_LOCALID") if name in os.environ), None)
