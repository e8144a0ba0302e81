"""The RNN states that a policy with a memory learns from. Without a memory, every carry here is `()`."""

import functools

import jax
import jax.numpy as jnp

from oarlock.core.types import Array, Params, Rollout
from oarlock.learners.on_policy.feed import Reader
from oarlock.learners.on_policy.method import OnPolicyMethod
from oarlock.networks.memory import RNNState


def has_memory(method: OnPolicyMethod) -> bool:
    """Whether the method's policy carries anything from one step to the next."""
    return bool(jax.tree.leaves(method.policy.initial_carry(1)))


def unroll(method: OnPolicyMethod, params: Params, rollout: Rollout, reader: Reader) -> tuple[RNNState, RNNState]:
    """Run the RNN over a rollout. Return its state before each row's `obs`, and before each row's `next_obs`."""
    first = rollout.first.ravel()
    before = after = rollout.carry
    if has_memory(method):
        encoded = reader.map(reader.obs, functools.partial(method.encode, params))
        after = method.policy.forward(params, encoded, RNNState(rollout.carry, first)).carry
        before = jax.tree.map(_shifted, rollout.carry, after)
    return RNNState(before, first), RNNState(after, jnp.zeros_like(first))


def at_segment_starts(rnn: RNNState, length: int) -> RNNState:
    """Keep the carry at the start of each of a minibatch's segments of `length` steps, given one for each row."""
    return rnn._replace(carry=jax.tree.map(lambda carry: carry[: len(carry) // length], rnn.carry))


def _shifted(start: Array, after: Array) -> Array:
    return jnp.concatenate([start, after[: -len(start)]])
