"""A policy as one compiled call per step."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from oarlock.core import seeds
from oarlock.core.protocols import Policy
from oarlock.core.types import Array, Observation, Tree


class Acting:
    """For a small network, passing arrays to a compiled call takes longer than computing.

    So the parameters travel as one vector, and a step's numbers, `first` flags and keys as one matrix of 32-bit words.
    """

    def __init__(self, policy: Policy, example: Observation, greedy: bool) -> None:
        self._policy, self._greedy = policy, greedy
        self._images = [part for part, x in example.items() if x.dtype == np.uint8]
        self._columns, width = {}, 3
        for part in sorted(example.keys() - self._images):
            self._columns[part] = slice(width, width := width + example[part].shape[1])
        self._words = np.zeros((len(next(iter(example.values()))), width), np.uint32)
        self._keys, self._first = self._words[:, :2], self._words[:, 2]
        self._numbers = [(part, self._words.view(np.float32)[:, at]) for part, at in self._columns.items()]
        self._flatten = jax.jit(lambda params: ravel_pytree(params)[0])
        self._compiled: Callable | None = None

    def use(self, params: Tree) -> None:
        """Act with these from now on. Their shapes must stay the same."""
        self._params, self._flat = params, self._flatten(params)

    def __call__(
        self, carry: Tree, obs: Observation, first: Any, key_data: np.ndarray
    ) -> tuple[np.ndarray, Tree, Tree]:
        self._keys[:], self._first[:] = key_data, first
        for part, numbers in self._numbers:
            numbers[:] = obs[part]
        arguments = self._flat, carry, self._words, [obs[part] for part in self._images]
        if self._compiled is None:
            self._compiled = jax.jit(self._act).lower(*arguments).compile()
        action, carry, extras = self._compiled(*arguments)
        return np.array(action), carry, extras

    def _act(self, flat: Array, carry: Tree, words: Array, images: list[Array]) -> Tree:
        params = ravel_pytree(jax.tree.map(jnp.zeros_like, self._params))[1](flat)
        obs = {part: jax.lax.bitcast_convert_type(words[:, at], jnp.float32) for part, at in self._columns.items()}
        obs |= dict(zip(self._images, images, strict=True))
        return self._policy.act(params, carry, obs, words[:, 2] > 0, seeds.as_keys(words[:, :2]), self._greedy)
