"""The very numbers of `seeds`, computed on the device. Only the counters travel there, before they are broadcast."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from oarlock.core import seeds


class Seeds(NamedTuple):
    """The functions that `seeds` and this module both have."""

    key_data: Callable[..., Any]
    order: Callable[..., Any]


def seeds_for(on_device: bool) -> Seeds:
    """Random numbers that are made where the rollout is."""
    return Seeds(key_data, order) if on_device else Seeds(seeds.key_data, seeds.order)


def key_data(seed: int, purpose: str, *counters: ArrayLike) -> jax.Array:
    """As `seeds.key_data`."""
    with jax.enable_x64():
        return _key_data(*_as_uint64(seed, purpose, counters))


def order(seed: int, purpose: str, *counters: ArrayLike) -> jax.Array:
    """As `seeds.order`."""
    with jax.enable_x64():
        return _order(*_as_uint64(seed, purpose, counters))


def _as_uint64(seed: int, purpose: str, counters: tuple[ArrayLike, ...]) -> list[np.ndarray]:
    return [np.array(x, np.uint64, ndmin=1) for x in (seeds.derive(seed, purpose), *counters)]


@jax.jit
def _key_data(*words: jax.Array) -> jax.Array:
    return jax.lax.bitcast_convert_type(functools.reduce(seeds.mixed, words), jnp.uint32)


@jax.jit
def _order(*words: jax.Array) -> jax.Array:
    return jnp.argsort(functools.reduce(seeds.mixed, words), dtype=jnp.int32)
