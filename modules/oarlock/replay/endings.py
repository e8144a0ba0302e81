"""The final observations of episodes, which no later step holds."""

import math

import numpy as np

from oarlock.core.types import HostArrays, Observation


class Endings:
    """The final observations of the episodes in a replay buffer, as a queue under rising integer keys."""

    def __init__(self, example: Observation) -> None:
        self._keys, self._size = np.zeros(0, np.int64), 0
        self._obs = {part: np.zeros((0, *x.shape), x.dtype) for part, x in example.items()}

    @property
    def nbytes(self) -> int:
        return sum(x[: self._size].nbytes for x in (self._keys, *self._obs.values()))

    def add(self, keys: np.ndarray, obs: HostArrays, oldest_key: int) -> None:
        """Append observations under their `keys`.

        Entries under keys below `oldest_key` are no longer needed, and give way when room is short.
        """
        if self._size + len(keys) > len(self._keys):
            start = int(np.searchsorted(self._keys[: self._size], oldest_key))
            kept = self._size - start
            for array in (self._keys, *self._obs.values()):
                # Both in place: with one-step episodes, a second copy would be as large as the rest of the replay.
                flat, width = array.reshape(-1), math.prod(array.shape[1:])
                flat[: kept * width] = flat[start * width : self._size * width]
                array.resize(((kept + len(keys)) * 11 // 10, *array.shape[1:]), refcheck=False)
            self._size = kept
        at = slice(self._size, self._size + len(keys))
        self._keys[at], self._size = keys, at.stop
        for part, x in self._obs.items():
            x[at] = obs[part]

    def find(self, keys: np.ndarray, parts: list[str]) -> tuple[np.ndarray, Observation]:
        """A mask of the keys that are held, and those keys' observations."""
        held = self._keys[: self._size]
        index = np.searchsorted(held, keys)
        found = held.take(index, mode="clip") == keys if self._size else np.zeros(keys.shape, bool)
        return found, {part: self._obs[part][index[found]] for part in parts}
