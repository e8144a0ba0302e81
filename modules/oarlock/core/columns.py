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


def bytes_by_slot(tree: Tree, slots: int) -> np.ndarray:
    """All of each slot's columns as one row of bytes. A file cannot list a hundred arrays for each of thousands."""
    return np.hstack([np.ascontiguousarray(leaf).reshape(slots, -1).view(np.uint8) for leaf in jax.tree.leaves(tree)])


def from_bytes(like: Tree, rows: Sequence[np.ndarray]) -> Tree:
    """Turn the rows from `bytes_by_slot` back into a tree of the form of `like`."""
    leaves, structure = jax.tree.flatten(like)
    pieces = np.split(np.stack(rows), np.cumsum([leaf.nbytes // len(rows) for leaf in leaves])[:-1], axis=1)
    joined = [piece.ravel().view(leaf.dtype).reshape(leaf.shape) for leaf, piece in zip(leaves, pieces, strict=True)]
    return jax.tree.unflatten(structure, joined)
