"""The replay buffer: a preallocated circular array of steps for each of a rank's slots."""

from collections.abc import Mapping

import jax
import numpy as np

from oarlock.core.types import HostArrays, Observation, Rollout, State, Tree
from oarlock.replay import frames
from oarlock.replay.endings import Endings

_STRIDE = 2**44  # more steps than any slot will take
_STEPS_AT_ONCE = 1024


class ReplayBuffer:
    """A circular buffer of the newest `capacity` steps of each of a rank's slots.

    Steps are addressed by column and step number. All slots step together, so all hold `oldest` to `newest`.

    Each observation is held once: a step's `next_obs` is the next step's `obs`, unless it ended an episode. So is each
    frame of a stack.
    """

    def __init__(self, example: Tree, columns: int, capacity: int, stacks: Mapping[str, int] | None = None) -> None:
        """`example` is one step, with some of a rollout's fields. `stacks` has a frame's channels for each stack."""
        self.capacity, self.columns, self.stacks = capacity, columns, dict(stacks or {})
        stored = example | {"obs": oldest_frames(example["obs"], self.stacks)}
        self._arrays = jax.tree.map(lambda x: np.zeros((columns, capacity, *x.shape), x.dtype), stored)
        self._latest = {part: np.zeros((columns, *x.shape), x.dtype) for part, x in example["obs"].items()}
        self._endings = Endings(example["obs"])  # by step * columns + column
        self.oldest, self.newest = 0, -1
        # column * _STRIDE + step for each episode's start, sorted, between two bounds that no search passes.
        self._starts = self._no_starts = np.array([-1, columns * _STRIDE])

    def __len__(self) -> int:
        return self.newest + 1 - self.oldest

    @property
    def nbytes(self) -> int:
        """The bytes that the stored steps take, without the room that has not been filled yet."""
        filled = sum(array.nbytes for array in jax.tree.leaves(self._arrays)) * len(self) // self.capacity
        return int(filled + self._endings.nbytes + self._starts.nbytes)

    @property
    def ending_share(self) -> float:
        """The share of the stored steps that ended an episode."""
        return float(np.sum(self._starts[1:-1] % _STRIDE > self.oldest)) / (len(self) * self.columns)

    def drawable(self, column: np.ndarray) -> tuple[np.ndarray | int, int]:
        """The first of the steps that minibatches draw from the slots at `column`, and their number."""
        return self.oldest, len(self)

    def add(self, rollout: Rollout) -> None:
        steps = self.newest + 1 + np.arange(len(rollout.first))
        positions = steps % self.capacity

        def store(array: np.ndarray, values: np.ndarray) -> None:
            array[:, positions] = values.swapaxes(0, 1)

        fields = rollout._asdict() | {"obs": oldest_frames(rollout.obs, self.stacks)}
        jax.tree.map(store, self._arrays, {name: fields[name] for name in self._arrays})
        self.newest = int(steps[-1])
        self.oldest = max(self.oldest, self.newest + 1 - self.capacity)
        if rollout.first.any():
            time, column = rollout.first.nonzero()
            starts = self._starts[1:-1]
            kept = starts[starts % _STRIDE >= self.oldest]
            self._starts = np.sort(np.concatenate([self._no_starts, kept, column * _STRIDE + steps[time]]), stable=True)
            last = {
                part: np.concatenate([self._latest[part][column[time == 0]], x[:-1][rollout.first[1:]]])
                for part, x in rollout.next_obs.items()
            }
            self._endings.add((steps[time] - 1) * self.columns + column, last, self.oldest * self.columns)
        for part, latest in self._latest.items():
            latest[...] = rollout.next_obs[part][-1]

    def keep_whole(self, part: str) -> None:
        """From now on, store all channels of an image that was taken for a stack of frames."""
        latest, steps = self._latest[part], np.arange(self.oldest, self.newest + 1)
        whole = np.zeros((self.columns, self.capacity, *latest.shape[1:]), latest.dtype)
        for column in range(self.columns):
            for some in np.array_split(steps, 1 + len(steps) // _STEPS_AT_ONCE):
                whole[column, some % self.capacity] = self._stack(part, np.full_like(some, column), some)
        self._arrays["obs"][part] = whole
        del self.stacks[part]

    def read(self, field: str, column: np.ndarray, step: np.ndarray, part: str | None = None) -> Tree:
        """Copy a field, such as `obs`, or one part of it, for the steps at `column` and `step`, which broadcast."""
        if field == "next_obs":
            return self._next_obs(column, step, [part])[part] if part else self._next_obs(column, step, [*self._latest])
        if field == "obs" and part is None and self.stacks:
            return {part: self.read(field, column, step, part) for part in self._latest}
        if field == "obs" and part in self.stacks:
            return self._stack(part, *np.broadcast_arrays(column, step))
        return self._take(self._arrays[field] if part is None else self._arrays[field][part], column, step)

    def _take(self, arrays: Tree, column: np.ndarray, step: np.ndarray) -> Tree:
        index = column * self.capacity + step % self.capacity
        return jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:]).take(index, axis=0), arrays)

    def _stack(self, part: str, column: np.ndarray, step: np.ndarray) -> np.ndarray:
        shape, column, step = (*step.shape, *self._latest[part].shape[1:]), column.ravel(), step.ravel()
        steps = step[:, None] + np.arange(shape[-1] // self.stacks[part])
        _, last = self.episode_of(column, step)
        near_end = steps[:, -1] > last
        final = {part: np.zeros((near_end.sum(), *shape[-3:]), np.uint8)}
        self._put_final_obs(final, column[near_end], last[near_end])
        stored = self._take(self._arrays["obs"][part], column[:, None], steps)
        return frames.stacked(stored, steps - last[:, None] - 1, final[part]).reshape(shape)

    def _next_obs(self, column: np.ndarray, step: np.ndarray, parts: list[str]) -> Observation:
        obs = {part: self.read("obs", column, step + 1, part) for part in parts}
        self._put_final_obs(obs, column, step)
        return obs

    def _put_final_obs(self, obs: HostArrays, column: np.ndarray, step: np.ndarray) -> None:
        """Write into `obs` what the steps led to that are the newest, or the last of an episode."""
        newest, (ended, endings) = step == self.newest, self._endings.find(step * self.columns + column, [*obs])
        for part, x in obs.items():
            x[newest], x[ended] = self._latest[part][column[newest]], endings[part]

    def episode_of(self, column: np.ndarray, step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each step, the numbers of the first and the last step of its episode that the buffer holds."""
        base = column * _STRIDE
        following = np.searchsorted(self._starts, base + step, side="right")
        first, last = self._starts[following - 1] - base, self._starts[following] - base - 1
        return np.maximum(first, self.oldest), np.minimum(last, self.newest)

    def state(self) -> State:
        """The stored steps by slot, for a checkpoint. They are views of the arrays, as far as those are filled."""
        starts, filled, slots = self._starts[1:-1], min(self.newest + 1, self.capacity), []
        for column in range(self.columns):
            own = starts[starts // _STRIDE == column] % _STRIDE
            last = self._last_steps(own)
            slots.append(
                {
                    "steps": jax.tree.map(lambda array, column=column: array[column, :filled], self._arrays),
                    "starts": own,
                    "last_obs": self.read("next_obs", np.full_like(last, column), last),
                }
            )
        return State({"oldest": self.oldest, "newest": self.newest}, slots)

    def restore(self, state: State) -> None:
        for part, channels in list(self.stacks.items()):
            if state.slots[0]["steps"]["obs"][part].shape[-1] != channels:
                self.keep_whole(part)
        self.oldest, self.newest = state.shared["oldest"], state.shared["newest"]
        starts, keys, endings = [self._no_starts], [], []
        for column, slot in enumerate(state.slots):
            last = self._last_steps(slot["starts"])
            if every_next_obs := slot["steps"].pop("next_obs", None):  # as checkpoints of format 1 have it
                slot["last_obs"] = {part: x[last % self.capacity] for part, x in every_next_obs.items()}
            for array, saved in zip(jax.tree.leaves(self._arrays), jax.tree.leaves(slot["steps"]), strict=True):
                array[column, : len(saved)] = saved
            for part, latest in self._latest.items():
                latest[column] = slot["last_obs"][part][-1]
            starts.append(column * _STRIDE + slot["starts"])
            keys.append(last[:-1] * self.columns + column)
            endings.append({part: x[:-1] for part, x in slot["last_obs"].items()})
            slot.clear()  # so that the buffer is never in memory twice
        self._starts = np.sort(np.concatenate(starts))
        order = np.concatenate(keys).argsort()
        joined = jax.tree.map(lambda *columns: np.concatenate(columns)[order], *endings)
        self._endings.add(np.concatenate(keys)[order], joined, 0)

    def _last_steps(self, starts: np.ndarray) -> np.ndarray:
        """Those of a column's steps whose next observation is no other step's."""
        return np.append(starts[starts > self.oldest] - 1, self.newest)


def oldest_frames(obs: Observation, stacks: Mapping[str, int]) -> Observation:
    """Observations as the buffer stores them, with only the oldest frame of each of the `stacks`."""
    return obs | {part: obs[part][..., :channels] for part, channels in stacks.items()}


def bytes_per_step(example: Tree, ending_share: float, stacks: Mapping[str, int]) -> float:
    """The bytes that the buffer takes for each step at its peak, if `ending_share` of the steps end an episode.

    An ending has an observation of its own, of which a checkpoint briefly holds a copy, and entries in two indices.
    """
    stored = example | {"obs": oldest_frames(example["obs"], stacks)}
    step, obs = (sum(x.nbytes for x in jax.tree.leaves(tree)) for tree in (stored, example["obs"]))
    return float(step + ending_share * (2.1 * obs + 48))


def example_step(obs: Observation, action: np.ndarray, info: Mapping[str, tuple[int, ...]]) -> Tree:
    """One step with the fields that the replay buffer stores, from which it takes their shapes and types."""
    return {
        "obs": obs,
        "action": action,
        "reward": np.zeros((), np.float32),
        "terminated": np.zeros((), bool),
        "info": {name: np.zeros(shape, np.float32) for name, shape in info.items()},
    }
