"""A running average of the weights, which smooths out the noise of the last updates."""

import jax
import numpy as np
import optax

from oarlock.core.types import Params

_move_towards = jax.jit(optax.incremental_update)


def averaged(average: Params, weights: Params, new_updates: int, all_updates: int, share: float) -> Params:
    """The average after some more updates. It reaches back over about the last `share` of all updates.

    The span grows with the run, as in polynomial-decay averaging (Shamir and Zhang 2013), so that one share suits short
    and long runs. An empty `average` starts from the weights.
    """
    rate = np.float32(min(1, new_updates / (share * all_updates)))
    return _move_towards(weights, average or weights, rate)
