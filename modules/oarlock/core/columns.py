"""Trees of arrays [column, ...], taken apart by slot for a checkpoint."""

from collections.abc import Sequence

import jax
import numpy as np

from oarlock.core.types import Tree


def by_slot(tree: Tree, slots: int) -> list[list[np.ndarray]]:
    """Split a tree of arrays [column, ...] by slot. Each slot gets a list with its columns of every array."""
    pieces = [np.split(np.asarray(leaf), slots) for leaf in jax.tree.leaves(tree)]
    return [[piece[position] for piece in pieces] for position in range(slots)]


def from_slots(like: Tree, slots: Sequence[Sequence[np.ndarray]]) -> Tree:
    """Join the slots' pieces from `by_slot` back into a tree of the form of `like`."""
    leaves, structure = jax.tree.flatten(like)
    joined = [np.stack(pieces).reshape(leaf.shape) for leaf, *pieces in zip(leaves, *slots, strict=True)]
    return jax.tree.unflatten(structure, joined)
