"""The Python interface. It imports little until it is used."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from oarlock.entry.stopping import listening

if TYPE_CHECKING:
    from oarlock.agents.saved import SavedPolicy


@dataclass(frozen=True)
class Run:
    dir: Path
    status: str  # "finished" or "stopped"
    metrics: dict[str, float]  # the last row of progress.csv


def train(*overrides: str) -> Run:
    """Train with settings typed as on the command line. Under mpirun, every rank calls this.

    In one process a failure raises. With more, it ends the job, because the other ranks could not go on.
    """
    with listening(until_exit=False) as stop:
        from oarlock.entry.failures import whole_job

        with whole_job(report=False) as (world, messages):
            from oarlock.entry.job import run_job

            return run_job(world, messages, stop, overrides, ["oarlock", "train"])


def load_policy(model: str | Path) -> "SavedPolicy":
    """The policy in a model folder, a checkpoint, or a run folder (its final model). It needs no MPI."""
    from oarlock.agents.saved import SavedPolicy

    return SavedPolicy(model)
