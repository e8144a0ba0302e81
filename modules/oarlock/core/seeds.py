"""Random numbers as a function of (seed, purpose, counters), so that no generator has a state and none knows a rank."""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

# Philox compiles to straight-line code on a CPU, where JAX's default generator compiles to a loop.
KEY_KIND = "philox4x32"


def derive(seed: int, purpose: str, *counters: int) -> int:
    """One 63-bit seed."""
    text = " ".join(map(str, (seed, purpose, *counters)))
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest()) >> 1


def bits(seed: int, purpose: str, *counters: ArrayLike) -> np.ndarray:
    """64 random bits for each element of the broadcast counters, mixed by SplitMix64's finalizer."""
    x = np.array([derive(seed, purpose)], np.uint64)
    for counter in counters:
        x = mixed(x, np.array(counter, np.uint64, ndmin=1))
    return x


def mixed(x: Any, counter: Any) -> Any:
    """The bits `x` after one more counter. Both are arrays of uint64, NumPy's or JAX's."""
    x = x + counter * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def uniform(seed: int, purpose: str, *counters: ArrayLike) -> np.ndarray:
    """A number in [0, 1) for each element of the broadcast counters."""
    return (bits(seed, purpose, *counters) >> np.uint64(11)) * 2.0**-53


def order(seed: int, purpose: str, *counters: ArrayLike) -> np.ndarray:
    """Random permutations, along the last axis of the broadcast counters."""
    return bits(seed, purpose, *counters).argsort()


def key_data(seed: int, purpose: str, *counters: ArrayLike) -> np.ndarray:
    """Raw JAX keys, uint32 [*counters' shape, 2]. They enter compiled code faster than typed keys do."""
    return np.ascontiguousarray(bits(seed, purpose, *counters))[..., None].view(np.uint32)


def as_keys(data: Any) -> Any:
    """Typed JAX keys from `key_data`."""
    import jax

    return jax.random.wrap_key_data(data, impl=KEY_KIND)
