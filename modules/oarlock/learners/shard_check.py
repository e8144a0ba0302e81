"""The check that a shard's results do not depend on what is computed beside it. It runs the job's own programs."""

import logging
from collections.abc import Callable

import jax
import numpy as np

from oarlock.core import seeds
from oarlock.core.protocols import Policy
from oarlock.core.types import Array, Params, Rollout, Tree
from oarlock.learners.context import Context
from oarlock.networks.compiling import compiled
from oarlock.ranks.sharded import Sharded
from oarlock.rollout.acting import RowWise

log = logging.getLogger(__name__)


def check_update(context: Context, update: Callable, *arguments: Tree) -> None:
    """A collective, which warns if an `update` gives a shard other bits when there are more shards beside it."""
    comm = context.comm
    assert isinstance(comm, Sharded)

    def result(copies: int) -> Tree:
        comm.heartbeat()
        with comm.trial(copies):
            return compiled(lambda *arguments: update(*arguments))(*arguments)  # a new function, so it is traced anew

    _warn_unless(_have_same_bits(result(1), result(_several(context))), context, "an update")


def check_acting(context: Context, policy: Policy, params: Params, rollout: Rollout) -> None:
    """A collective, which warns if the policy acts otherwise for one shard's environments than for several shards'."""
    slots = context.slots

    @compiled
    def act(params: Params, carry: Tree, obs: Tree, first: Array, key_data: Array) -> Tree:
        return RowWise(policy).act(params, carry, obs, first, seeds.as_keys(key_data), False)

    def result(time: int, copies: int) -> Tree:
        obs, first = jax.tree.map(lambda x: x[time], (rollout.obs, rollout.first))
        inputs = rollout.carry, obs, first, seeds.key_data(context.seed, "check", time, slots.columns)
        repeated = jax.tree.map(lambda x: np.concatenate([slots.by_part(np.asarray(x))[0]] * copies), inputs)
        return jax.tree.map(lambda x: np.split(np.asarray(x), copies)[-1], act(params, *repeated))

    holds = all(_have_same_bits(result(t, 1), result(t, _several(context))) for t in range(len(rollout.first)))
    _warn_unless(holds, context, "an action")


def _several(context: Context) -> int:
    """As many shards as this rank has. One is computed as two, so it takes three to make another shape."""
    return max(3, len(context.slots.parts))


def _have_same_bits(one: Tree, other: Tree) -> bool:
    return jax.tree.all(jax.tree.map(lambda x, y: np.asarray(x).tobytes() == np.asarray(y).tobytes(), one, other))


def _warn_unless(holds: bool, context: Context, what: str) -> None:
    if not all(by_rank := context.comm.gather(holds)) and context.comm.rank == 0:
        log.warning(
            f"shards={context.slots.shards} cannot keep its promise here: on rank {by_rank.index(False)}, the kernels "
            f"give {what} other bits for one shard than for several. So this run depends on its number of ranks, by "
            "rounding. See docs/shards.md."
        )
