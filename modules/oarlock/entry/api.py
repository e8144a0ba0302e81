"""The Python interface. It imports little until it is used."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from oarlock.entry.run.result import Run
from oarlock.entry.stopping import listening

if TYPE_CHECKING:
    from oarlock.policies.saved import SavedPolicy


def train(*overrides: str) -> Run:
    """Train with settings typed as on the command line. Under mpirun, every rank calls this.

    In one process a failure raises. With several ranks it ends the job, because the others could not go on.
    """
    with listening(until_exit=False) as stop:
        from oarlock.entry.failures import whole_job

        with whole_job(report=False) as launch:
            from oarlock.entry.config.loading import distrusting_unless_typed
            from oarlock.entry.run.job import run_job

            with distrusting_unless_typed(overrides):
                return run_job(launch, stop, overrides, ["oarlock", "train"])


def load_policy(
    model: str | Path, pick: Literal["latest", "best"] | None = None, metric: str = "reward", trust: bool = False
) -> "SavedPolicy":
    """Load the policy of a model folder, a checkpoint, a run folder (its final model) or a W&B artifact.

    With `pick`, `model` is a run or a folder of runs, and `metric` says what is best. With `trust`, modules that lie
    in the folder being opened may be imported. Loading needs no MPI.
    """
    from oarlock.core.trust import distrusting
    from oarlock.policies.locating import locate_models
    from oarlock.policies.saved import SavedModel, SavedPolicy

    with distrusting(trust, "pass trust=True"):
        return SavedPolicy(SavedModel(locate_models([model], pick, metric)[0].folder))
