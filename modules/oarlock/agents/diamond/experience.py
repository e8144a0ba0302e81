"""The episodes that a world model learns from, and the windows that are cut from them."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock.core.types import Array, Tree

_AGE_WEIGHTS = (0.1, 0.1, 0.1, 0.7)  # of four groups of episodes, from the oldest


class Stored(NamedTuple):
    """An episode of n steps, or as much of it as has been played."""

    frames: Any  # n + 1 of them, in bytes: an array, or `FramesOnDisk`
    action: Array
    reward: Array
    terminated: bool
    share: range | None = None  # the steps that its slot draws, if not all
    full_size: Any = None  # the frames as they were recorded, where `frames` are a dataset's resized ones

    def at_full_size(self) -> "Stored":
        return self if self.full_size is None else self._replace(frames=self.full_size)


class Window(NamedTuple):
    """Consecutive steps [time, batch, ...], padded beyond their episodes' ends."""

    frames: Array  # one more than the steps
    seen: Array  # the frame is no padding
    action: Array
    reward: Array
    terminated: Array

    @property
    def valid(self) -> Array:
        return self.seen[:-1] & self.seen[1:]


def cut(episodes: Sequence[Stored], starts: Sequence[int], steps: int) -> Window:
    """Cut `steps` steps out of each episode, from its entry in `starts` on. A start may be negative, for padding."""
    n, like = len(episodes), episodes[0]
    window = Window(
        np.zeros((steps + 1, n, *like.frames.shape[1:]), np.uint8),
        np.zeros((steps + 1, n), bool),
        np.zeros((steps, n, *like.action.shape[1:]), np.int32),
        np.zeros((steps, n), np.float32),
        np.zeros((steps, n), bool),
    )
    for row, (episode, start) in enumerate(zip(episodes, starts, strict=True)):
        first, last = max(start, 0), min(start + steps, len(episode.reward))
        begin, end = first - start, last - start
        window.frames[begin : end + 1, row], window.seen[begin : end + 1, row] = episode.frames[first : last + 1], True
        window.action[begin:end, row], window.reward[begin:end, row] = (x[first:last] for x in episode[1:3])
        if episode.terminated and last == len(episode.reward):
            window.terminated[end - 1, row] = True
    return window


def episode_probabilities(lengths: np.ndarray, by_age: bool) -> np.ndarray:
    """The probability of drawing each episode, from their `lengths`, which are listed from the oldest.

    It is proportional to length. With `by_age` and at least four episodes, it favours the newest quarter instead.
    """
    if not by_age or len(lengths) < len(_AGE_WEIGHTS):
        return lengths / lengths.sum()
    sizes = np.full(len(_AGE_WEIGHTS), len(lengths) // len(_AGE_WEIGHTS))
    sizes[-1] += len(lengths) % len(_AGE_WEIGHTS)
    return np.repeat(_AGE_WEIGHTS / sizes, sizes)


def job_wide_probabilities(timelines: Sequence[Sequence[Sequence[int]]]) -> list[np.ndarray]:
    """For each slot, the probability of drawing each of its episodes, by their age among all the job's episodes.

    A slot's timeline has a (start, length) pair for each episode.
    """
    starts, lengths = np.concatenate(timelines).T
    order, probabilities = starts.argsort(stable=True), np.empty(len(starts))
    probabilities[order] = episode_probabilities(lengths[order], by_age=True)
    return np.split(probabilities, np.cumsum([len(own) for own in timelines])[:-1])


class Shelf:
    """One slot's episodes, from the oldest. Every `held_out_every`-th is kept from training."""

    def __init__(self, slot: int, held_out_every: int) -> None:
        self._slot, self._every = slot, held_out_every
        self.training: list[Stored] = []
        self.held_out: list[Stored] = []
        self._growing: list[Stored] | None = None  # the list whose last episode still runs

    def add(
        self, frames: Array, next_frames: Array, action: Array, reward: Array, terminated: Array, ended: Array
    ) -> None:
        """Append one iteration's steps [time, ...] to the running episode, and start a new one after each that ends."""
        for steps in filter(len, np.split(np.arange(len(ended)), ended.nonzero()[0] + 1)):
            if self._growing is None:
                held = self._is_held_out(len(self.training) + len(self.held_out))
                self._growing = self.held_out if held else self.training
                self._growing.append(Stored(frames[steps[:1]], action[:0], reward[:0], False))
            arrays = zip(self._growing[-1], (next_frames, action, reward), strict=False)
            frames_so_far, actions, rewards = (np.concatenate([old, new[steps]]) for old, new in arrays)
            self._growing[-1] = Stored(frames_so_far, actions, rewards, bool(terminated[steps[-1]]))
            if ended[steps[-1]]:
                self._growing = None

    def timeline(self) -> list[tuple[int, int]]:
        """For each training episode, the slot's step at which it began, and its length."""
        lengths = [iter(len(episode.reward) for episode in own) for own in (self.training, self.held_out)]
        held = [self._is_held_out(number) for number in range(len(self.training) + len(self.held_out))]
        in_order = [next(lengths[each]) for each in held]
        episodes = zip(itertools.accumulate(in_order, initial=0), in_order, held, strict=False)
        return [(start, length) for start, length, is_held in episodes if not is_held]

    def _is_held_out(self, number: int) -> bool:
        return bool(self._every and number > 0 and (number - 1 - self._slot) % self._every == 0)

    def close_episode(self) -> None:
        self._growing = None

    def state(self) -> Tree:
        growing = "training" if self._growing is self.training else self._growing and "held_out"
        return {"training": pack(self.training), "held_out": pack(self.held_out), "growing": growing}

    def restore(self, state: Tree) -> None:
        self.training, self.held_out = unpack(state["training"]), unpack(state["held_out"])
        self._growing = (
            {"training": self.training, "held_out": self.held_out}[state["growing"]] if state["growing"] else None
        )


def pack(episodes: Sequence[Stored]) -> dict[str, np.ndarray]:
    """Concatenate episodes into a few arrays, for a checkpoint."""
    if not episodes:
        return {}
    frames, action, reward, terminated = zip(*(episode[:4] for episode in episodes), strict=True)
    joined = {"frames": np.concatenate(frames), "action": np.concatenate(action), "reward": np.concatenate(reward)}
    return joined | {"terminated": np.array(terminated), "length": np.array(list(map(len, reward)))}


def unpack(packed: dict[str, np.ndarray]) -> list[Stored]:
    """Split the arrays that `pack` has made back into episodes."""
    if not packed:
        return []
    frames = np.split(packed["frames"], (packed["length"] + 1).cumsum()[:-1])
    action, reward = (np.split(packed[name], packed["length"].cumsum()[:-1]) for name in ("action", "reward"))
    return list(map(Stored, frames, action, reward, packed["terminated"].tolist()))


def episodes_in(agent_states: Sequence[Tree]) -> list[Stored]:
    """The episodes in a checkpoint, from the agent's state for each slot. Other agents' states give none."""
    shelves = [state.get("episodes") for state in agent_states]
    if not all(shelves):
        return []
    by_slot = [unpack(shelf["training"]) + unpack(shelf["held_out"]) for shelf in shelves]
    return [episode for each in itertools.zip_longest(*by_slot) for episode in each if episode]
