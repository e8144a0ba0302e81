"""Off-policy updates with `shards`, which each of a rank's shards makes as if it were a rank."""

from typing import NamedTuple

import jax

from oarlock.core.slots import Slots
from oarlock.core.types import Array, Tree
from oarlock.learners.off_policy.experience import Drawn
from oarlock.learners.off_policy.update import TD_ERRORS, Minibatches, OffPolicyState, OffPolicyUpdate
from oarlock.ranks.sharded import Sharded


class ShardedUpdate(NamedTuple):
    """Runs the `plain` update for each shard of the rank's `slots`, whose rows lie one after another."""

    plain: OffPolicyUpdate
    comm: Sharded
    slots: Slots

    def update(self, state: OffPolicyState, minibatches: Minibatches, *others: Tree) -> Tree:
        """As `OffPolicyUpdate.update`."""

        def by_shard(x: Array) -> Array:
            return self.slots.rows_by_part(x).swapaxes(0, 1)

        def of_shard(drawn: Drawn) -> tuple[Tree, Tree]:
            new_state, histories = self.plain.update(state, minibatches._replace(drawn=drawn), *others)
            return (new_state, histories), [history.pop(TD_ERRORS, None) for history in histories]

        (new_state, histories), errors = self.comm.over_shards(of_shard, jax.tree.map(by_shard, minibatches.drawn))
        for history, own in zip(histories, errors, strict=True):
            if own is not None:
                history[TD_ERRORS] = jax.lax.collapse(own.swapaxes(0, 1), 1)
        return new_state, histories
