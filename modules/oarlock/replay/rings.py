"""One preallocated ring of steps for each of a rank's slots."""

from collections.abc import Mapping

import jax
import numpy as np

from oarlock.core.types import Observation, Rollout, State, Tree

_STRIDE = 2**44  # more steps than any slot will take


class Rings:
    """Steps are addressed by column and step number. All slots step together, so all hold `oldest` to `newest`."""

    def __init__(self, example: Tree, columns: int, capacity: int) -> None:
        """`example` is one step, with some of a rollout's fields."""
        self.capacity, self._columns = capacity, columns
        self._arrays = jax.tree.map(lambda x: np.zeros((columns, capacity, *x.shape), x.dtype), example)
        self.oldest, self.newest = 0, -1
        # column * _STRIDE + step for each episode's start, sorted, between two bounds that no search passes.
        self._starts = self._no_starts = np.array([-1, columns * _STRIDE])

    def __len__(self) -> int:
        return self.newest + 1 - self.oldest

    def add(self, rollout: Rollout) -> None:
        steps = self.newest + 1 + np.arange(len(rollout.first))
        positions = steps % self.capacity

        def store(ring: np.ndarray, values: np.ndarray) -> None:
            ring[:, positions] = values.swapaxes(0, 1)

        jax.tree.map(store, self._arrays, {name: getattr(rollout, name) for name in self._arrays})
        self.newest = int(steps[-1])
        self.oldest = max(self.oldest, self.newest + 1 - self.capacity)
        if rollout.first.any():
            time, column = rollout.first.nonzero()
            starts = self._starts[1:-1]
            kept = starts[starts % _STRIDE >= self.oldest]
            self._starts = np.sort(np.concatenate([self._no_starts, kept, column * _STRIDE + steps[time]]), stable=True)

    def read(self, field: str, column: np.ndarray, step: np.ndarray, part: str | None = None) -> Tree:
        """A copy of a field, or of one part of it, at the broadcast addresses."""
        index = column * self.capacity + step % self.capacity
        arrays = self._arrays[field] if part is None else self._arrays[field][part]
        return jax.tree.map(lambda ring: ring.reshape(-1, *ring.shape[2:]).take(index, axis=0), arrays)

    def episode_of(self, column: np.ndarray, step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first and last steps that are still, or already, held of each step's episode."""
        base = column * _STRIDE
        following = np.searchsorted(self._starts, base + step, side="right")
        first, last = self._starts[following - 1] - base, self._starts[following] - base - 1
        return np.maximum(first, self.oldest), np.minimum(last, self.newest)

    def state(self) -> State:
        """Views of the rings, as far as they are filled."""
        starts, filled = self._starts[1:-1], min(self.newest + 1, self.capacity)
        slots = [
            {
                "steps": jax.tree.map(lambda ring, column=column: ring[column, :filled], self._arrays),
                "starts": starts[starts // _STRIDE == column] % _STRIDE,
            }
            for column in range(self._columns)
        ]
        return State({"oldest": self.oldest, "newest": self.newest}, slots)

    def restore(self, state: State) -> None:
        self.oldest, self.newest = state.shared["oldest"], state.shared["newest"]
        starts = [self._no_starts]
        for column, slot in enumerate(state.slots):
            for ring, saved in zip(jax.tree.leaves(self._arrays), jax.tree.leaves(slot["steps"]), strict=True):
                ring[column, : len(saved)] = saved
            starts.append(column * _STRIDE + slot["starts"])
            slot.clear()  # so that the replay is never in memory twice
        self._starts = np.sort(np.concatenate(starts))


def example_step(obs: Observation, action: np.ndarray, info: Mapping[str, tuple[int, ...]]) -> Tree:
    return {
        "obs": obs,
        "action": action,
        "reward": np.zeros((), np.float32),
        "next_obs": obs,
        "terminated": np.zeros((), bool),
        "info": {name: np.zeros(shape, np.float32) for name, shape in info.items()},
    }
