"""From stored frames to what the networks read, and what else the networks share."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from oarlock.agents.diamond.experience import Window
from oarlock.core.types import Array

Size = tuple[int, ...] | None  # height and width


def resized(frames: Array, size: Size, method: str = "linear") -> Array:
    """Resize frames [..., height, width, channels] to `size`, a height and a width. None leaves them as they are."""
    if size is None or frames.shape[-3:-1] == tuple(size):
        return frames
    return jax.image.resize(frames, (*frames.shape[:-3], *size, frames.shape[-1]), method)


def scaled(frames: Array, size: Size) -> Array:
    """Convert frames [..., height, width, channels] from bytes to floats in [-1, 1], and resize them to `size`."""
    return resized(frames / 127.5 - 1, size)


def frames_of(window: Window, size: Size) -> Array:
    """A window's frames in [-1, 1], resized to `size`. Padding is 0, a grey that tells it from black."""
    return scaled(window.frames, size) * window.seen[..., None, None, None]


def as_channels(frames: Array) -> Array:
    """Stack frames [time, batch, height, width, channels] into [batch, height, width, time * channels]."""
    return jnp.concatenate(list(frames), axis=-1)


def rows(x: Array) -> Array:
    """Flatten [time, batch, ...] into [time * batch, ...]."""
    return x.reshape(len(x) * x.shape[1], *x.shape[2:])


def after_padding(window: Window) -> Array:
    """Flags [time * batch] for the steps of a window that follow padding, where an RNN's state is reset."""
    return rows(jnp.roll(~window.seen[:-1], 1, axis=0))


def flattened(maps: Array, centered: bool) -> Array:
    """Flatten feature maps into [batch, features]. With `centered`, first subtract each map's mean.

    Without their means, a plain background gives zeros, and does not drown a few pixels that matter.
    """
    if centered and maps.shape[1:3] != (1, 1):
        maps = maps - maps.mean(axis=(1, 2), keepdims=True)
    return maps.reshape(len(maps), -1)


def embedded(action: Array, choices: tuple[int, ...], width: int) -> Array:
    """Embed discrete actions [..., choice] as vectors [..., width], by summing the embeddings of their choices."""
    table = nn.Embed(sum(choices), width, embedding_init=nn.initializers.normal(1.0))
    return table(action + np.cumsum((0, *choices[:-1]), dtype=np.int32)).sum(axis=-2)
