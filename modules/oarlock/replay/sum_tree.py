"""Weighted draws in logarithmic time."""

import numpy as np


class SumTree:
    """For each column, a binary tree whose leaves are weights, and whose other nodes are the sums of their children.

    A sum is always computed anew from its children, so no rounding builds up, and the leaves are the whole state.
    """

    def __init__(self, columns: int, leaves: int) -> None:
        self._depth = max(1, (leaves - 1).bit_length())
        self._size = leaves
        # Node 1 is the root, and node n has the children 2n and 2n + 1. Nodes that are never written take no memory.
        self._nodes = np.zeros((columns, 2 << self._depth))
        self._flat = self._nodes.reshape(-1)

    @property
    def leaves(self) -> np.ndarray:
        """A view [column, leaf] of the weights. Call `rebuild` after writing to it."""
        return self._nodes[:, 1 << self._depth :][:, : self._size]

    @property
    def totals(self) -> np.ndarray:
        """The sum of each column's weights."""
        return self._nodes[:, 1]

    def set(self, column: np.ndarray, leaf: np.ndarray, weight: np.ndarray) -> None:
        """Change some weights. All arrays are [n]. Of several for one leaf, the last counts."""
        flat, pairs = self._flat, self._flat.view(np.complex128)  # one number holds both children
        base, node = column * self._nodes.shape[1], leaf + (1 << self._depth)
        flat[base + node] = weight
        base_of_pairs = base >> 1
        for _ in range(self._depth):
            node = node >> 1
            children = pairs.take(base_of_pairs + node)
            flat[base + node] = children.real + children.imag

    def rebuild(self) -> None:
        """Compute all sums from the leaves."""
        width = self._size
        for level in reversed(range(self._depth)):
            first, width = 1 << level, (width + 1) // 2
            children = self._nodes[:, 2 * first : 2 * (first + width)]
            self._nodes[:, first : first + width] = children[:, 0::2] + children[:, 1::2]

    def find(self, column: np.ndarray, share: np.ndarray) -> np.ndarray:
        """The leaf at which a column's running sum passes a `share`, from [0, 1), of its total. The two broadcast."""
        pairs, base_of_pairs = self._flat.view(np.complex128), column << self._depth
        rest = share * self.totals[column]
        node = np.ones(rest.shape, np.int64)
        for _ in range(self._depth):
            children = pairs.take(base_of_pairs + node)
            goes_right = (rest >= children.real) & (children.imag > 0)  # rounding must not lead to an empty leaf
            rest -= children.real * goes_right
            node += node + goes_right
        return node - (1 << self._depth)
