"""Checks that training is still sound: finite numbers, and equal replicas."""

from dataclasses import dataclass

import jax
import numpy as np

from oarlock.core.errors import DivergedError, OarlockError
from oarlock.core.progress import Progress
from oarlock.core.protocols import Agent, Communicator
from oarlock.core.types import Metrics
from oarlock.stores.trees import checksum


def require_finite(metrics: Metrics, agent: Agent, progress: Progress) -> None:
    """Raise a `DivergedError` if a loss, a gradient norm or a weight is not finite.

    It names what went first: the earliest optimizer step, and within it a loss before a gradient before a weight.
    """
    faults = []
    for name, values in metrics.items():
        if name.endswith(("loss", "grad_norm")) and not (finite := np.isfinite(values)).all():
            step = int(np.argmin(finite))
            faults.append((step, name.endswith("grad_norm"), f"{name} became {np.ravel(values)[step]}"))
    what = min(faults)[2] if faults else None
    for path, weight in [] if what else jax.tree.leaves_with_path(agent.weights()):
        if not np.isfinite(np.asarray(weight)).all():
            what = f"the weight {jax.tree_util.keystr(path, simple=True, separator='/')} became non-finite"
            break
    if what:
        raise DivergedError(
            f"Training diverged in the iteration after step {progress.timesteps:,}: {what} first. "
            "Nothing from that iteration was saved, and earlier checkpoints are whole. "
            "A lower learning_rate or max_grad_norm may help."
        )


@dataclass
class ReplicaCheck:
    """The hook that compares checksums, to make sure that all ranks still hold the same weights and shared state.

    MPI does not promise every rank the same bits of a sum, and unlike processors round differently.
    """

    agent: Agent
    comm: Communicator
    every: int

    def due(self, progress: Progress) -> bool:
        return self.comm.size > 1 and self.every > 0 and progress.due(self.every)

    def __call__(self, progress: Progress) -> None:
        checksums = self.comm.gather(checksum(self.agent.state().shared))
        if odd := [rank for rank, theirs in enumerate(checksums) if theirs != checksums[0]]:
            raise OarlockError(
                f"At step {progress.timesteps:,} the shared state on ranks {odd} differs from rank 0's. "
                "All ranks need the same kind of processor, number of threads and library versions."
            )
