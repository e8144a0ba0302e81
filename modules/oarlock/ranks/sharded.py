"""A job's ranks with `shards=N`, in which every shard computes as if it were one of N ranks."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from numpy.typing import ArrayLike

from oarlock.core.types import Array, Tree
from oarlock.native.invariant import at_least_two_rows
from oarlock.ranks.launch import World
from oarlock.ranks.ordering import OrderedSum, ordered_by_caller
from oarlock.ranks.shard_tree import branch_sum, held_branches

log = logging.getLogger(__name__)

_SHARD = "shard"  # the name of the axis that `over_shards` maps


class Sharded:
    """A `Communicator` whose sums within `over_shards` are over all the job's shards, in one fixed order."""

    sums_on_devices = False

    def __init__(self, world: World, shards: int) -> None:
        self.rank, self._world, self._all = world.rank, world, range(shards)
        self.size = world.size  # the number of terms in a sum, so within `over_shards` that of the shards
        self._own = self._all[world.rank :: world.size]
        self._held = [held_branches(self._all, rank, world.size) for rank in range(world.size)]
        self._exchange = OrderedSum(self._add_branches)
        self._token: Any = None  # while a function is traced in `over_shards`
        self._trial_copies = 0

    @property
    def seconds(self) -> float:
        return self._world.seconds

    def sum(self, flat: Array) -> Array:
        return self.sum_tree(flat)

    def host_sum(self, values: ArrayLike) -> np.ndarray:
        return self._world.host_sum(values) + 0.0  # which turns -0 into 0, as other ranks' zeros do

    def gather(self, value: Any) -> list[Any]:
        return self._world.gather(value)

    def heartbeat(self) -> None:
        self._world.heartbeat()

    def over_shards(self, function: Callable[[Tree], tuple[Tree, Tree]], inputs: Tree) -> tuple[Tree, Tree]:
        """Inside compiled code, run a function for each of this rank's shards. The `inputs` are [shard, ...].

        Its first result must follow from sums alone, and so be the same for all shards. Its second is [shard, ...].
        """

        def with_token(own: Tree) -> tuple[Tree, Tree]:
            self._token, self.size = jax.new_ref(jnp.zeros(1)), len(self._all)
            try:
                return function(own)
            finally:
                self._token, self.size = None, self._world.size

        if self._trial_copies:
            inputs = jax.tree.map(lambda x: jnp.repeat(x[:1], self._trial_copies, axis=0), inputs)
        with ordered_by_caller():
            shared, own = jax.vmap(with_token, out_axes=(None, 0), axis_name=_SHARD)(at_least_two_rows(inputs))
        return shared, jax.tree.map(lambda x: x[-1:] if self._trial_copies else x[: len(self._own)], own)

    @contextmanager
    def trial(self, copies: int) -> Iterator[None]:
        """What is traced in this block computes `copies` of one shard, and gives the last. A sum is its own term."""
        self._trial_copies = copies
        try:
            yield
        finally:
            self._trial_copies = 0

    def sum_tree(self, tree: Tree) -> Tree:
        """Sum a tree of float32 arrays, with one exchange between the ranks."""
        if self._token is None:
            if self.rank == 0:
                log.warning("A sum in compiled code outside the learner's update depends on the ranks, despite shards.")
            flat, unflatten = ravel_pytree(tree)
            return unflatten(jnp.asarray(self._world.sum(flat)))
        # The world's own token cannot be written within vmap, so one more number keeps the sums in their order.
        terms = jax.lax.all_gather((tree, self._token[...]), _SHARD)
        # The barriers keep XLA from merging a sum with its neighbours, which it cannot do between ranks.
        terms = jax.lax.optimization_barrier(terms)
        last, unflatten = ravel_pytree(jax.tree.map(lambda x: x[-1], terms))
        flat = last if self._trial_copies else self._total(terms)
        flat = jnp.where(flat == 0, 0.0, flat)  # and never -0, which padding's sign would decide
        total, self._token[...] = unflatten(jax.lax.optimization_barrier(flat))
        return total

    def _total(self, terms: Tree) -> jax.Array:
        """The sum of all ranks' `terms` [shard, ...], as one vector."""

        def sum_of(branch: range) -> Array:
            def of_array(x: Array) -> Array:
                return branch_sum(branch, {self._own[at : at + 1]: x[at] for at in range(len(self._own))})

            return ravel_pytree(jax.tree.map(of_array, terms))[0]

        sums = [sum_of(branch) for branch in self._held[self.rank]]
        # Two numbers have the same sum in either order.
        return jnp.asarray(self._world.sum(sums[0]) if self._world.size <= 2 else self._exchange(jnp.stack(sums))[0])

    def _add_branches(self, own: np.ndarray, totals: np.ndarray) -> None:
        """From this rank's sums [branch, number], write the job's into the first row of `totals`."""
        branches = [branch for held in self._held for branch in held]

        def add(rows: np.ndarray) -> np.ndarray:
            return branch_sum(self._all, dict(zip(branches, rows, strict=True)))

        totals[0] = self._world.combine(own, [len(held) for held in self._held], add)
