"""Distributions of returns over a fixed set of atoms (Bellemare et al. 2017)."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

from oarlock.core.types import Array


@dataclass(frozen=True)
class Support:
    """`size` evenly spaced returns from `lowest` to `highest`, to which a categorical critic gives probabilities."""

    lowest: float
    highest: float
    size: int

    @property
    def atoms(self) -> np.ndarray:
        """The returns [size], in rising order."""
        return np.linspace(self.lowest, self.highest, self.size, dtype=np.float32)

    def mean(self, probs: Array) -> Array:
        """The expected return [...] under the atoms' probabilities [..., size]."""
        return jnp.sum(probs * self.atoms, axis=-1)

    def project(self, returns: Array, probs: Array) -> Array:
        """The atoms' probabilities [batch, size] for a distribution with `probs` at `returns`, both [batch, n] (eq. 7).

        A return shares its probability between the two atoms beside it, so that the mean stays the same. One that lies
        outside the support counts as the nearest end.
        """
        spacing = (self.highest - self.lowest) / (self.size - 1)
        position = jnp.clip((returns - self.lowest) / spacing, 0, self.size - 1)
        below = jnp.minimum(position.astype(jnp.int32), self.size - 2)
        upper_share = position - below
        rows = jnp.arange(len(probs))[:, None]
        projected = jnp.zeros((len(probs), self.size)).at[rows, below].add(probs * (1 - upper_share))
        return projected.at[rows, below + 1].add(probs * upper_share)
