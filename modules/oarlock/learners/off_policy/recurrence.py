"""A minibatch's observations for an agent with a memory, which is unrolled over their segments when they are encoded.

It starts from the stored state, or from an empty one, and no gradient passes through the burn-in (Kapturowski et al.
2019).
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from oarlock.core.types import Array, Observation, Params, Tree
from oarlock.networks.memory import RNNState
from oarlock.networks.preprocessing import Preprocessor
from oarlock.networks.remembering import ActionMemory
from oarlock.replay.segments import History


class ObservationWithPast(dict):
    """Normalized observations that know what came before them. `encode(params)` adds the part `memory`."""

    def __init__(self, obs: Observation, encode: Callable[[Params], Observation]) -> None:
        super().__init__(obs)
        self.encode = encode


class _Unrolled(NamedTuple):
    """Arrays [segment, time, ...], from the end of the burn-in on."""

    encoded: Observation
    state: Array  # after each step


class Unroller:
    """Runs a memory over the `history` of one minibatch, whose observations are normalized."""

    def __init__(self, memory: ActionMemory, preprocessor: Preprocessor, history: History, burn_in: int) -> None:
        self._memory, self._preprocessor, self._history, self._burn_in = memory, preprocessor, history, burn_in
        self._done: list[tuple[Params, _Unrolled]] = []

    def at_rows(self, obs: Observation) -> ObservationWithPast:
        """The rows' `obs`, which are the segments' own steps."""

        def encode(params: Params) -> Observation:
            length = self._history.further.shape[1]
            encoded, state = jax.tree.map(lambda x: _flat(x[:, :length]), self._unrolled(params))
            if "desired_goal" in obs:  # which the memory has not seen
                encoded = self._preprocessor.encode(params, obs)
            return encoded | self._memory.output(state)

        return ObservationWithPast(obs, encode)

    def after_rows(self, next_obs: Observation) -> ObservationWithPast:
        """The rows' `next_obs`. The memory takes a step of its own for each, as it may be an episode's final one."""

        def encode(params: Params) -> Observation:
            segments, length = self._history.further.shape
            segment, last = jnp.arange(segments)[:, None], jnp.arange(length) + self._history.further
            before = _flat(self._unrolled(params).state[segment, last])
            action = _flat(self._history.action[segment, self._burn_in + last + 1])
            seen = self._memory.encode(self._preprocessor, params, next_obs)
            state = self._memory(params, seen, action, RNNState(before, jnp.zeros(len(before), bool)))
            return self._preprocessor.encode(params, next_obs) | self._memory.output(state)

        return ObservationWithPast(next_obs, encode)

    def _unrolled(self, params: Params) -> _Unrolled:
        """It is computed once for each set of weights, as the compiler would not merge two loops."""
        for known, unrolled in self._done:
            if known is params:
                return unrolled
        state = self._history.state
        if self._burn_in:
            state = jax.lax.stop_gradient(self._run(params, state, slice(self._burn_in)).state[:, -1])
        self._done.append((params, self._run(params, state, slice(self._burn_in, None))))
        return self._done[-1][1]

    def _run(self, params: Params, state: Array, time: slice) -> _Unrolled:
        history = self._history

        def by_time(x: Array) -> Array:
            return _flat(x[:, time].swapaxes(0, 1))

        def by_segment(x: Array) -> Array:
            return x.reshape(-1, len(state), *x.shape[1:]).swapaxes(0, 1)

        obs, previous_action, first = jax.tree.map(by_time, (history.obs, history.action[:, :-1], history.first))
        encoded = self._memory.encode(self._preprocessor, params, obs)
        states = self._memory(params, encoded, previous_action, RNNState(state, first))
        return jax.tree.map(by_segment, _Unrolled(encoded, states))


def _flat(x: Tree) -> Array:
    return x.reshape(-1, *x.shape[2:])
