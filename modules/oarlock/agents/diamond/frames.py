"""From stored frames to what the networks read, and what else the networks share."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from oarlock.agents.diamond.experience import Window
from oarlock.core.types import Array

Size = tuple[int, ...] | None  # height and width


def resized(frames: Array, size: Size, method: str = "linear") -> Array:
    if size is None or frames.shape[-3:-1] == tuple(size):
        return frames
    return jax.image.resize(frames, (*frames.shape[:-3], *size, frames.shape[-1]), method)


def scaled(frames: Array, size: Size) -> Array:
    """From bytes [..., height, width, channels] to [-1, 1]."""
    return resized(frames / 127.5 - 1, size)


def frames_of(window: Window, size: Size) -> Array:
    """Padding is 0, a grey that tells it from black."""
    return scaled(window.frames, size) * window.seen[..., None, None, None]


def as_channels(frames: Array) -> Array:
    """From [time, batch, height, width, channels]."""
    return jnp.concatenate(list(frames), axis=-1)


def rows(x: Array) -> Array:
    """From [time, batch, ...]."""
    return x.reshape(len(x) * x.shape[1], *x.shape[2:])


def after_padding(window: Window) -> Array:
    """The rows at which a memory starts afresh."""
    return rows(jnp.roll(~window.seen[:-1], 1, axis=0))


def flattened(maps: Array, centered: bool) -> Array:
    """Without their means, a plain background gives zeros, and does not drown a few pixels that matter."""
    if centered and maps.shape[1:3] != (1, 1):
        maps = maps - maps.mean(axis=(1, 2), keepdims=True)
    return maps.reshape(len(maps), -1)


def embedded(action: Array, choices: tuple[int, ...], width: int) -> Array:
    """From [..., choice] to [..., width]: the sum of the choices' embeddings."""
    table = nn.Embed(sum(choices), width, embedding_init=nn.initializers.normal(1.0))
    return table(action + np.cumsum((0, *choices[:-1]), dtype=np.int32)).sum(axis=-2)
