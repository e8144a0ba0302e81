"""An on-policy update with `shards`, which each of a rank's shards makes as if it were a rank."""

import copy
import functools

import jax
import numpy as np

from oarlock.core.errors import OarlockError
from oarlock.core.slots import Slots
from oarlock.core.types import Array, Tree
from oarlock.learners.on_policy.update import Inputs, OnPolicyState, OnPolicyUpdate, UpdateReport
from oarlock.ranks.sharded import Sharded


class ShardedUpdate:
    """Runs the `update` of the rank's first shard for all its shards."""

    def __init__(self, update: OnPolicyUpdate, comm: Sharded, slots: Slots) -> None:
        if update.settings.rollouts_on_host:
            raise OarlockError("shards does not work with agent.rollouts_on_host, which only spares a GPU's memory.")
        self._update, self._comm, self._slots, sampler = update, comm, slots, update.minibatches
        dealt = [sampler.rows_of(shard) for shard in slots.parts]
        self._samplers = list(map(sampler.for_shard, slots.parts, dealt))
        self._dealt = jax.tree.map(lambda *rows: np.stack(rows), *dealt)

    def draw(self, iteration: int, on_device: bool = False) -> Array:
        """As `MinibatchSampler.draw`, with a first axis for the shards."""
        return np.stack([sampler.draw(iteration) for sampler in self._samplers])

    def update(self, state: OnPolicyState, inputs: Inputs) -> tuple[OnPolicyState, UpdateReport]:
        """As `OnPolicyUpdate.update`."""

        def by_shard(tree: Tree, axis: int = 0) -> Tree:
            return jax.tree.map(functools.partial(self._slots.by_part, axis=axis), tree)

        def of_shard(own: Tree) -> tuple[Tree, None]:
            fields, dealt = own
            update = copy.copy(self._update)
            update.minibatches = update.minibatches.for_shard(self._slots.parts[0], dealt)
            return update.update(state, inputs._replace(**fields)), None

        steps = by_shard(inputs.rollout._replace(carry=None), axis=1)
        fields = {
            "rollout": steps._replace(carry=by_shard(inputs.rollout.carry)),
            "draws": inputs.draws,
            "key_data": by_shard(inputs.key_data),
            "advice": by_shard(inputs.advice),
        }
        return self._comm.over_shards(of_shard, (fields, self._dealt))[0]
