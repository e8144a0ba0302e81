"""A dataset's episodes, dealt to this rank's slots, with their frames at the sizes that the networks read."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from oarlock.agents.diamond.config import DiamondConfig
from oarlock.agents.diamond.experience import Shelf, Stored
from oarlock.agents.diamond.frame_store import FrameStore
from oarlock.agents.diamond.frames import resized
from oarlock.learners.context import Context

_RESIZED_AT_ONCE = 32


class RecordedEpisodes:
    """Reads and checks each episode of this rank's share once, and hands its frames to a `FrameStore`."""

    def __init__(self, settings: DiamondConfig, context: Context) -> None:
        assert context.task.dataset
        self._settings, self._context, self._dataset = settings, context, context.task.dataset
        (frame,) = context.task.observations.zeros().values()
        self._size = settings.frame_size or frame.shape[:2]
        frame_bytes = np.prod(self._size) * frame.shape[2] + frame.nbytes * settings.upsampler.enabled
        per_rank = frame_bytes * (self._dataset.steps + self._dataset.episodes) / context.comm.size
        limit = settings.cache_gib * 2**30
        context.require_memory(0, "The dataset's frames", "agent.cache_gib", min(limit, per_rank))
        self.store = FrameStore(limit, settings.scratch_dir)
        self.store.require_room((per_rank - limit) * context.node_ranks)

    def fill(self, shelves: list[Shelf]) -> None:
        """Slots give equal shares of a minibatch, so each gets an equal stretch of the dataset's steps."""
        slots, every, keep = self._context.slots, self._settings.held_out_every, functools.cache(self._keep)
        numbers = np.arange(self._dataset.episodes)
        held = numbers % every == 1 if every else numbers < 0
        training = numbers[~held]
        edges = np.cumsum([0, *self._dataset.lengths(training.tolist(), self._context.comm.heartbeat)])
        for slot, shelf in zip(slots.ids, shelves, strict=True):
            start = edges[-1] * slot // slots.count
            stop = max(start + 1, edges[-1] * (slot + 1) // slots.count)
            for at in range(edges.searchsorted(start, side="right") - 1, edges.searchsorted(stop)):
                share = range(max(start, edges[at]) - edges[at], min(stop, edges[at + 1]) - edges[at])
                shelf.training.append(keep(int(training[at]))._replace(share=share))
            shelf.held_out = [keep(number) for number in numbers[held][slot :: slots.count].tolist()]

    def _keep(self, number: int) -> Stored:
        task, recording = self._context.task, self._dataset.read(number)
        self._context.comm.heartbeat()
        (frames,) = map(np.asarray, task.observations.convert(recording.observations, np).values())
        action, reward = task.actions.indices(recording.actions), recording.rewards.astype(np.float32)
        full_size = self.store.keep(frames) if self._settings.upsampler.enabled else None
        small = self.store.keep(_shrunk(frames, self._size))
        return Stored(small, action, reward, recording.terminated, full_size=full_size)


def _shrunk(frames: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Frames of bytes at another size. They go in pieces of one shape, so that this is compiled once."""
    if frames.shape[1:3] == tuple(size):
        return frames
    starts = range(0, len(frames), _RESIZED_AT_ONCE)
    pieces = (frames.take(np.arange(start, start + _RESIZED_AT_ONCE), axis=0, mode="clip") for start in starts)
    return np.concatenate([_resized_bytes(piece, tuple(size)) for piece in pieces])[: len(frames)]


@jax.jit(static_argnums=1)
def _resized_bytes(frames: jax.Array, size: tuple[int, ...]) -> jax.Array:
    return jnp.round(resized(frames.astype(jnp.float32), size)).astype(jnp.uint8)
