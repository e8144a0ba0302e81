"""Which of an iteration's steps make each minibatch.

Row `t * columns + c` of a flattened rollout is step t of column c. A segment is some consecutive steps of a column,
and a minibatch's rows are the first steps of its segments, then the second ones, and so on.
"""

import copy
import logging
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from oarlock.core.device_seeds import seeds_for
from oarlock.core.errors import OarlockError
from oarlock.core.slots import Rows, Slots
from oarlock.core.types import Array, Tree
from oarlock.learners.on_policy.feed import flat_steps, nearest_divisor
from oarlock.learners.on_policy.settings import OnPolicySettings

log = logging.getLogger(__name__)


class MinibatchSampler:
    """Shuffled minibatches. Each slot shuffles its own segments, so the number of ranks does not matter."""

    def __init__(self, settings: OnPolicySettings, slots: Slots, seed: int, length: int) -> None:
        """Segments have about `length` steps. Sizes that do not divide the rollout are adjusted, with a log line."""
        self._settings, self._slots, self._seed = settings, slots, seed
        steps, size, pieces = settings.rollout_steps, settings.minibatch_size, settings.gradient_accumulation
        self.length = nearest_divisor(steps, length)
        if self.length != length:
            log.info(f"agent.segment_steps is adjusted from {length} to {self.length}, which divides a rollout.")
        self._per_slot = steps // self.length * slots.agents_per_env
        total = self._per_slot * slots.count
        segments = nearest_divisor(total, size / self.length)
        if segments * self.length != size:
            how = f" into whole segments of {self.length}" if self.length > 1 else ""
            log.info(
                f"agent.minibatch_size is adjusted from {size} to {segments * self.length}, which divides an "
                f"iteration's {total * self.length} steps{how}."
            )
        if pieces > segments:
            raise OarlockError(f"agent.gradient_accumulation={pieces} is more than a minibatch's {segments} segments.")
        self.count = total // segments
        self._segments = segments
        self._dealt = self.rows_of(slots)
        self._compiled_deal = jax.jit(self._deal)

    @property
    def valid(self) -> Array:
        """Which rows [minibatch, row] are no padding."""
        return self._dealt.valid.__array_namespace__().tile(self._dealt.valid, self.length)

    def rows_of(self, slots: Slots) -> Rows:
        """The segments [minibatch, segment] that some slots give, padded for gradient accumulation."""
        dealt, pieces = slots.deal(0, self.count, self._segments), self._settings.gradient_accumulation
        return Rows(*(np.pad(x, [(0, 0), (0, -x.shape[1] % pieces)]) for x in dealt))

    def for_shard(self, slots: Slots, dealt: Rows) -> Self:
        """The sampler of as many other slots, whose `rows_of` are `dealt`. Those may be traced."""
        other = copy.copy(self)
        other._slots, other._dealt = slots, dealt
        return other

    def draw(self, iteration: int, on_device: bool = False) -> Array:
        """An iteration's random numbers [epoch, minibatch, segment]. Here, they are the segments' first rows."""
        counters = self._epochs(iteration), self._slots.ids[:, None], np.arange(self._per_slot)
        order = seeds_for(on_device).order(self._seed, "shuffle", *counters)
        return self._compiled_deal(order) if on_device else self._deal(order)

    def choose(self, draws: Array, advantage: Array, valid: Array, correction: Array | float) -> tuple[Array, Array]:
        """The rows [..., minibatch, row] that `draws` stand for, and their importance weights."""
        rows = self._all_rows(draws)
        return rows, jnp.ones(rows.shape)

    def split(self, tree: Tree) -> Tree:
        """Split a minibatch's arrays [row, ...] into [piece, row, ...], for gradient accumulation.

        Each piece is laid out as a minibatch is.
        """
        pieces = self._settings.gradient_accumulation
        return jax.tree.map(lambda x: _regrouped(x, self.length, pieces, (pieces, -1)), tree)

    def join(self, x: Array) -> Array:
        """The reverse of `split`, for one array."""
        return _regrouped(flat_steps(x), self._settings.gradient_accumulation, self.length, (-1,))

    def _epochs(self, iteration: int) -> np.ndarray:
        """The numbers that an iteration's epochs have in the whole run, [epoch, 1, 1]."""
        return iteration * self._settings.epochs + np.arange(self._settings.epochs)[:, None, None]

    def _deal(self, order: Array) -> Array:
        """The first rows of each minibatch's segments, from each slot's `order` [epoch, slot, segment]."""
        return self._first_rows(order[:, self._dealt.column, self._dealt.number // self._slots.count]).astype(np.int32)

    def _first_rows(self, segment: Array) -> Array:
        """The first rows of segments, from the numbers [..., minibatch, segment] that they have within their slots."""
        agents = self._slots.agents_per_env
        column = self._dealt.column * agents + segment % agents
        return segment // agents * self.length * len(self._slots.columns) + column

    def _all_rows(self, first_rows: Array) -> Array:
        """From the segments' first rows [..., segment] to all their rows [..., row], in the order of time."""
        later = np.arange(self.length, dtype=np.int32)[:, None] * len(self._slots.columns)
        return (first_rows[..., None, :] + later).reshape(*first_rows.shape[:-1], -1)


def _regrouped(x: Array, outer: int, inner: int, shape: tuple[int, ...]) -> Array:
    return x.reshape(outer, inner, -1, *x.shape[1:]).swapaxes(0, 1).reshape(*shape, *x.shape[1:])
