"""What an agent is told about its job when it is made."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

import jax
import numpy as np
import threadpoolctl

from oarlock.core import seeds
from oarlock.core.errors import OarlockError
from oarlock.core.protocols import Communicator
from oarlock.core.slots import Slots
from oarlock.core.types import Array, Tree
from oarlock.envs.task import Task
from oarlock.ranks.devices import on_device

# The weights and Adam's two moments, before and after an update, and gradients and targets: 7 in PPO and 10 in SAC.
_COPIES_OF_WEIGHTS = 8.5


@dataclass(frozen=True)
class Context:
    """What an agent or a method knows of its job: the ranks, the environments and the seed."""

    comm: Communicator
    slots: Slots  # `slots.count` is env.count, and `len(slots)` is the number of this rank's environments
    task: Task  # `task.observations.zeros(n)` is an example batch, and `task.actions.shape` an `ActionShape`
    seed: int  # of the run
    node_slots: int  # held by all ranks on this rank's node
    node_memory: int  # bytes that they may use between them
    total_steps: int = 0  # the environment steps at which the run ends
    find_model: Callable[[str], Path] = Path  # the folder of what a user calls a model
    agent_name: str = "This agent"  # as the user chose it, for messages
    node_ranks: int = 1  # on this rank's node
    _claimed: dict[str, float] = field(default_factory=dict)  # bytes on the node, by what they are for

    def require_memory(self, bytes_per_slot: float, what: str, keys: str, bytes_per_rank: float = 0) -> None:
        """Claim a share of the node's memory for `what`, or refuse the run, naming the `keys` that would lower it."""
        needed = self._claimed[what] = bytes_per_slot * self.node_slots + bytes_per_rank * self.node_ranks
        free = self.node_memory - (self.claimed_bytes - needed)
        if needed > free:
            beside = " beside the rest of the run" * (self.node_memory - free > 2**30 / 20)
            raise OarlockError(
                f"{what} would take {needed / 2**30:,.1f} GiB on one node, where {free / 2**30:,.1f} GiB "
                f"are free{beside}. Lower {keys}, or use more nodes."
            )

    @property
    def claimed_bytes(self) -> float:
        """All that `require_memory` has claimed on this node."""
        return sum(self._claimed.values())

    def fresh_weights(self, initialize: Callable[[Array], Tree]) -> Tree:
        """The weights that `initialize(key)` gives for the run's seed. Every rank must call this.

        All ranks get the weights of rank 0, since linear algebra libraries round differently.
        """

        def draw(key_data: Array) -> Tree:
            return initialize(seeds.as_keys(key_data))

        key_data = seeds.key_data(self.seed, "weights", 0)[0]
        shapes = jax.eval_shape(draw, key_data)
        size = sum(like.size * like.dtype.itemsize for like in jax.tree.leaves(shapes))
        copies = _COPIES_OF_WEIGHTS + len(self.slots.parts) - 1  # each shard has a gradient
        self.require_memory(0, "The networks, as they train,", "the networks' sizes", copies * size)
        if self.comm.rank == 0:
            with _on_one_thread() if self.slots.shards else nullcontext():
                program = jax.jit(draw, compiler_options={"xla_backend_optimization_level": 0})
                weights = jax.block_until_ready(program(key_data))
        else:
            weights = jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), shapes)
        leaves, structure = jax.tree.flatten(weights)
        flat = self.comm.host_sum(np.concatenate([np.asarray(leaf).ravel() for leaf in leaves]))
        pieces = zip(leaves, np.split(flat, np.cumsum([leaf.size for leaf in leaves])), strict=False)
        leaves = [x.astype(like.dtype).reshape(like.shape) for like, x in pieces]
        return on_device(jax.tree.unflatten(structure, leaves))


def _on_one_thread() -> AbstractContextManager:
    """Within this block, the rounding of JAX's LAPACK does not depend on the rank's threads."""
    import scipy.linalg  # noqa: F401  (it has that LAPACK, which must be loaded to be limited)

    return threadpoolctl.threadpool_limits(1)
