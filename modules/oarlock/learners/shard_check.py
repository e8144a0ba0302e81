"""The check that a shard's results do not depend on what is computed beside it. It runs the job's own programs."""

import logging
from collections.abc import Callable

import jax
import numpy as np

from oarlock.core import seeds
from oarlock.core.protocols import Policy
from oarlock.core.types import Params, Rollout, Tree
from oarlock.learners.context import Context
from oarlock.networks.compiling import compiled
from oarlock.ranks.sharded import Sharded
from oarlock.rollout.acting import RowWise

log = logging.getLogger(__name__)


def check_update(context: Context, update: Callable, *arguments: Tree) -> None:
    """A collective, which warns if an `update` gives a shard other bits beside the rank's others than alone."""
    comm = context.comm
    assert isinstance(comm, Sharded)

    def result(alone: bool) -> Tree:
        comm.heartbeat()
        with comm.trial(alone):
            return compiled(lambda *arguments: update(*arguments))(*arguments)  # a new function, so it is traced anew

    _warn_unless(len(context.slots.parts) <= 2 or _have_same_bits(result(False), result(True)), context, "an update")


def check_acting(context: Context, policy: Policy, params: Params, rollout: Rollout) -> None:
    """A collective, which warns if the policy acts otherwise for all the rank's environments than for one shard's."""
    slots = context.slots

    def act(params: Params, carry: Tree, obs: Tree, first: Tree, key_data: Tree) -> Tree:
        return RowWise(policy).act(params, carry, obs, first, seeds.as_keys(key_data), False)

    def of_last_shard(tree: Tree) -> Tree:
        return jax.tree.map(lambda x: slots.by_part(np.asarray(x))[-1], tree)

    def at_step(time: int) -> tuple[Tree, Tree]:
        obs, first = jax.tree.map(lambda x: x[time], (rollout.obs, rollout.first))
        inputs = rollout.carry, obs, first, seeds.key_data(context.seed, "check", time, slots.columns)
        return of_last_shard(program(params, *inputs)), program(params, *of_last_shard(inputs))

    program, steps = compiled(act), range(len(rollout.first))
    _warn_unless(len(slots.parts) == 1 or all(_have_same_bits(*at_step(time)) for time in steps), context, "an action")


def _have_same_bits(one: Tree, other: Tree) -> bool:
    return jax.tree.all(jax.tree.map(lambda x, y: np.asarray(x).tobytes() == np.asarray(y).tobytes(), one, other))


def _warn_unless(holds: bool, context: Context, what: str) -> None:
    if not all(by_rank := context.comm.gather(holds)) and context.comm.rank == 0:
        log.warning(
            f"shards={context.slots.shards} cannot keep its promise here: on rank {by_rank.index(False)}, the kernels "
            f"give {what} other bits for one shard than for several. So this run depends on its number of ranks, by "
            "rounding. See docs/shards.md."
        )
