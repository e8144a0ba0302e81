"""A running average of the weights, which smooths out the noise of the last updates."""

import jax
import jax.numpy as jnp
import numpy as np

from oarlock.core.types import Array, Params


def averaged(average: Params, weights: Params, new_updates: int, all_updates: int, share: float) -> Params:
    """The average after some more updates. It reaches back over about the last `share` of all updates.

    The span grows with the run, as in polynomial-decay averaging (Shamir and Zhang 2013), so that one share suits short
    and long runs. An empty `average` starts from the weights.
    """
    rate = np.float32(min(1, new_updates / (share * all_updates)))
    return _move_towards(weights, average or weights, rate)


@jax.jit
def _move_towards(weights: Params, average: Params, rate: Array) -> Params:
    def move(new: Array, old: Array) -> Array:
        if not jnp.issubdtype(new.dtype, jnp.floating):  # such as a count among a network's statistics
            return new
        return (rate * new + (1 - rate) * old).astype(new.dtype)

    return jax.tree.map(move, weights, average)
