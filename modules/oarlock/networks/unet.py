"""Residual networks over frames [batch, height, width, channels], steered by a vector for each frame."""

import math
from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp

from oarlock.core.types import Array
from oarlock.networks.convolution import conv

_GROUP = 32  # channels that are normalized together
_HEAD = 8  # channels of an attention head
_INIT = nn.initializers.variance_scaling(1.0, "fan_in", "uniform")
_ZEROS = nn.initializers.zeros


def conv3(channels: int, stride: int = 1, zero: bool = False) -> nn.Conv:
    """A 3 x 3 convolution that keeps a frame's size at stride 1. With `zero`, its weights start at 0."""
    return conv(channels, 3, stride, pad=1, kernel_init=_ZEROS if zero else _INIT)


def dense(width: int, zero: bool = False) -> nn.Dense:
    """A linear layer with `width` outputs. With `zero`, its weights start at 0."""
    return nn.Dense(width, kernel_init=_ZEROS if zero else _INIT)


def group_norm(x: Array, condition: Array | None = None) -> Array:
    """Group normalization. A condition sets the scale and the shift, which are otherwise learned."""
    channels, own = x.shape[-1], condition is None
    x = nn.GroupNorm(math.gcd(channels, max(1, channels // _GROUP)), use_scale=own, use_bias=own)(x)
    if condition is None:
        return x
    scale, shift = jnp.split(dense(2 * channels)(condition)[:, None, None], 2, axis=-1)
    return x * (1 + scale) + shift


def with_channels(x: Array, channels: int) -> Array:
    """Project `x` to that many channels with a linear layer, unless it has them already."""
    return x if x.shape[-1] == channels else dense(channels)(x)


class Block(nn.Module):
    """A residual block of two convolutions with conditioned group normalization, and optionally self-attention."""

    channels: int
    attention: bool = False

    @nn.compact
    def __call__(self, x: Array, condition: Array) -> Array:
        change = conv3(self.channels)(nn.silu(group_norm(x, condition)))
        x = with_channels(x, self.channels) + conv3(self.channels, zero=True)(nn.silu(group_norm(change, condition)))
        if self.attention:
            heads = math.gcd(self.channels, max(1, self.channels // _HEAD))
            attend = nn.MultiHeadDotProductAttention(heads, kernel_init=_INIT, out_kernel_init=_ZEROS)
            x = x + attend(group_norm(x).reshape(len(x), -1, self.channels)).reshape(x.shape)
        return x


class Descent(nn.Module):
    """The downsampling half of a U-Net, which also serves as an encoder.

    It has a level for each entry of `channels`, at half the size of the one before, and then the middle blocks.
    """

    channels: Sequence[int]
    blocks: int
    attention: bool  # in the middle

    @nn.compact
    def __call__(self, x: Array, condition: Array) -> tuple[Array, list[Array]]:
        """The output, and each level's input and blocks' outputs."""
        passed = []
        for level, channels in enumerate(self.channels):
            passed.append(x := conv3(channels, stride=2 if level else 1)(x))
            for _ in range(self.blocks):
                passed.append(x := Block(channels)(x, condition))
        for _ in range(self.blocks):
            x = Block(self.channels[-1], self.attention)(x, condition)
        return x, passed


class UNet(nn.Module):
    """A conditioned U-Net, from frames to arrays of the same height and width with `outputs` channels."""

    descent: Descent
    outputs: int

    @nn.compact
    def __call__(self, x: Array, condition: Array) -> Array:
        x, passed = self.descent(x, condition)
        for level, channels in enumerate(self.descent.channels[::-1]):
            if level:
                x = conv3(channels)(jax.image.resize(x, (*passed[-1].shape[:3], x.shape[-1]), "nearest"))
            for _ in range(self.descent.blocks + 1):
                x = Block(channels)(jnp.concatenate([x, passed.pop()], axis=-1), condition)
        return conv3(self.outputs, zero=True)(nn.silu(group_norm(x)))
