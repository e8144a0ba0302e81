"""A policy as one compiled call per step."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from oarlock.core import seeds
from oarlock.core.protocols import Policy
from oarlock.core.types import Array, Observation, Params, Tree
from oarlock.native.invariant import by_rows
from oarlock.networks.compiling import compiled


@dataclass(frozen=True)
class RowWise(Policy):
    """A policy that, with `shards`, gives an environment the same bits however many others it acts for."""

    policy: Policy

    def initial_carry(self, n: int) -> Tree:
        return self.policy.initial_carry(n)

    def act(self, params: Params, carry: Tree, obs: Observation, first: Array, keys: Array, greedy: bool) -> Tree:
        def of_rows(carry: Tree, obs: Observation, first: Array, keys: Array) -> Tree:
            return self.policy.act(params, carry, obs, first, keys, greedy)

        return by_rows(of_rows)(carry, obs, first, keys)


class CompiledPolicy:
    """A policy's `act` as one compiled call for each step, with inputs that are packed to pass quickly.

    For a small network, passing arrays to a compiled call takes longer than computing.

    So the parameters travel as one vector, and a step's numbers, `first` flags and keys as one matrix of 32-bit words.
    """

    def __init__(self, policy: Policy, example: Observation, greedy: bool) -> None:
        self._policy, self._greedy = policy, greedy
        self._images = [part for part, x in example.items() if x.dtype == np.uint8]
        self._columns, width = {}, 3
        for part in sorted(example.keys() - self._images):
            self._columns[part] = slice(width, width := width + example[part].shape[1])
        words, self._words = _shared_words(len(next(iter(example.values()))), width)
        self._keys, self._first = words[:, :2], words[:, 2]
        self._numbers = [(part, words.view(np.float32)[:, at]) for part, at in self._columns.items()]
        self._flatten = jax.jit(lambda params: ravel_pytree(params)[0])
        self._compiled: Callable | None = None

    def use(self, params: Tree) -> None:
        """Act with these weights from now on. Their shapes must stay the same."""
        self._params, self._flat = params, self._flatten(params)

    def __call__(
        self, carry: Tree, obs: Observation, first: Any, key_data: np.ndarray
    ) -> tuple[np.ndarray, Tree, Tree]:
        self._keys[...], self._first[...] = key_data, first
        for part, numbers in self._numbers:
            numbers[...] = obs[part]
        arguments = self._flat, carry, self._words, [obs[part] for part in self._images]
        if self._compiled is None:
            debugging = jax.config.jax_disable_jit  # type: ignore[attr-defined]
            self._compiled = self._act if debugging else compiled(self._act).lower(*arguments).compile()
        action, carry, extras = self._compiled(*arguments)
        return np.array(action), carry, extras  # this waits for the call, so its inputs are free to change

    def _act(self, flat: jax.Array, carry: Tree, words: Array, images: list[Array]) -> Tree:
        params = ravel_pytree(jax.tree.map(jnp.zeros_like, self._params))[1](flat)
        obs: Observation = {
            part: jax.lax.bitcast_convert_type(words[:, at], jnp.float32) for part, at in self._columns.items()
        }
        obs |= dict(zip(self._images, images, strict=True))
        return self._policy.act(params, carry, obs, words[:, 2] > 0, seeds.as_keys(words[:, :2]), self._greedy)


def _shared_words(rows: int, width: int) -> tuple[np.ndarray, Array]:
    """A matrix to write, and the same matrix to pass. On a CPU that is a JAX array, which passes in half the time."""
    memory = np.zeros(rows * width + 16, np.uint32)
    start = -memory.ctypes.data % 64 // 4  # JAX copies memory that is not aligned
    words = memory[start : start + rows * width].reshape(rows, width)
    on_device = jax.device_put(words, may_alias=True)
    return words, on_device if on_device.unsafe_buffer_pointer() == words.ctypes.data else words
