"""How a rollout's observations, which are most of its bytes, reach a compiled update."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from oarlock.core.types import Array, Observation, Rollout, Tree

_PIECE = 256  # rows; a whole rollout of images, as floats and as activations, might not fit in memory


def nearest_divisor(number: int, wanted: float, at_most: float = math.inf) -> int:
    """The divisor of `number` whose ratio to `wanted` is nearest to 1."""
    small = [d for d in range(1, math.isqrt(number) + 1) if number % d == 0]
    divisors = [d for d in small + [number // d for d in small] if d <= at_most]
    return min(divisors, key=lambda d: abs(math.log(d / wanted)))


def take(tree: Tree, rows: Array) -> Tree:
    """The same `rows` of every array in a tree, inside compiled code."""
    arrays = jax.tree.map(jnp.asarray, tree)
    return jax.tree.map(lambda x: x.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False), arrays)


Read = Callable[[Array | None], Observation]  # gives some rows, or with None all of them


@dataclass(frozen=True)
class Reader:
    """A rollout's normalized observations, inside compiled code. Row `t * columns + c` is step t of column c."""

    obs: Read
    next_obs: Read
    rows: int
    fits_at_once: bool  # whether a network can take all rows in one call

    def map(self, read: Read, function: Callable[..., Tree], *more: Tree) -> Tree:
        """`function(observations, *more)` for all rows. Its results, like `more`, have the rows on their first axis."""
        if self.fits_at_once:
            return function(read(None), *more)
        pieces = jnp.arange(self.rows).reshape(-1, nearest_divisor(self.rows, _PIECE, at_most=2 * _PIECE))
        results = jax.lax.map(lambda rows: function(read(rows), *take(more, rows)), pieces)
        return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), results)


class Feed:
    """Passes a rollout's observations to the compiled update.

    With `on_host`, observations stay in host memory, and the update fetches one minibatch at a time.
    """

    def __init__(self, example: Observation, on_host: bool) -> None:
        self._example, self._on_host = example, on_host

    def send(self, rollout: Rollout) -> Rollout:
        """The rollout as it is passed to the compiled update."""
        self._held = rollout
        return rollout._replace(obs={}, next_obs={}) if self._on_host else rollout

    def receive(self, rollout: Rollout, normalize: Callable[[Observation], Observation]) -> Reader:
        """Inside the update, the reader of what `send` has passed."""
        if self._on_host:
            return Reader(
                lambda rows: normalize(self._fetch(lambda: self._held.obs, rows)),
                lambda rows: normalize(self._fetch(lambda: self._held.next_obs, rows)),
                rollout.reward.size,
                fits_at_once=False,
            )
        obs, next_obs = (_from_arrays(normalize(flat_steps(each))) for each in (rollout.obs, rollout.next_obs))
        has_images = any(x.dtype == np.uint8 for x in self._example.values())
        return Reader(obs, next_obs, rollout.reward.size, fits_at_once=not has_images)

    def _fetch(self, held: Callable[[], Observation], rows: Array | None) -> Observation:
        def gather(rows: Array) -> Observation:
            return {part: x[np.asarray(rows)] for part, x in flat_steps(held()).items()}

        assert rows is not None
        like = {part: jax.ShapeDtypeStruct((len(rows), *x.shape[1:]), x.dtype) for part, x in self._example.items()}
        return dict(jax.pure_callback(gather, like, rows))  # the held rollout does not change during a call


def _from_arrays(obs: Observation) -> Read:
    return lambda rows: obs if rows is None else take(obs, rows)


def flat_steps(tree: Tree) -> Tree:
    """Every array of a tree, from [time, column, ...] to [row, ...]."""
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), tree)
