"""Convolutional encoders, which turn an observation's images into numbers that a torso can take."""

from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

from oarlock.core.errors import OarlockError
from oarlock.core.types import MASK, Array, Observation
from oarlock.envs.spaces.observations import IMAGE_RULE
from oarlock.networks.convolution import conv
from oarlock.networks.heads import Network, readable_parts

EncoderKind = Literal["auto", "nature", "impala", "small", "none"]

_INIT = nn.initializers.variance_scaling(2.0, "fan_in", "uniform")
_SMALLEST_SIDE = {"nature": 36, "small": 3, "impala": 1}


class Encoder(Network[Observation]):
    """A convolutional network that replaces each uint8 image [batch, height, width, channels] by its features.

    Each image of an observation has layers of its own, and the other parts pass through.
    """

    kind: EncoderKind  # nature, impala, small, none (flattened), or auto (by the size of the image)

    @nn.compact
    def __call__(self, obs: Observation) -> Observation:
        return {part: self._encode(part, x) if x.dtype == jnp.uint8 else x for part, x in sorted(obs.items())}

    def _encode(self, part: str, image: Array) -> Array:
        kind, x = _resolve(self.kind, image), image / 255.0
        if kind != "none" and min(x.shape[1:3]) < _SMALLEST_SIDE[kind]:
            raise OarlockError(
                f"agent.encoder={kind} needs images of at least {_SMALLEST_SIDE[kind]} pixels a side, and "
                f"{part} has {x.shape[1]} by {x.shape[2]}. Use agent.encoder=auto."
            )
        if kind == "nature":  # Mnih et al. 2015
            for channels, size, stride in ((32, 8, 4), (64, 4, 2), (64, 3, 1)):
                x = nn.relu(conv(channels, size, stride, kernel_init=_INIT)(x))
        elif kind == "impala":  # Espeholt et al. 2018
            for channels in (16, 32, 32):
                x = max_pool(conv(channels, 3, pad=1)(x))
                for _ in range(2):
                    x = x + conv(channels, 3, pad=1)(nn.relu(conv(channels, 3, pad=1)(nn.relu(x))))
            x = nn.relu(x)
        elif kind == "small":  # Young and Tian 2019
            x = nn.relu(conv(16, 3, kernel_init=_INIT)(x))
        x = x.reshape(x.shape[0], -1)
        width = {"nature": 512, "impala": 256, "small": 128}.get(kind)
        return nn.relu(nn.Dense(width, kernel_init=_INIT)(x)) if width else x


def max_pool(x: Array) -> Array:
    """Max-pool images over 3 x 3 windows at stride 2, padded so as to keep half the size.

    It uses slices, which convert to ONNX, where `nn.max_pool` fails.
    """
    for axis in (1, 2):
        first, last = (jax.lax.index_in_dim(x, index, axis) for index in (0, -1))
        x = jnp.concatenate([first, x, last] if x.shape[axis] % 2 else [x, last], axis)
        a, b, c = (jax.lax.slice_in_dim(x, start, x.shape[axis] - 2 + start, 2, axis) for start in range(3))
        x = jnp.maximum(jnp.maximum(a, b), c)
    return x


def _resolve(kind: str, image: Array) -> str:
    side = min(image.shape[1:3])
    return kind if kind != "auto" else "nature" if side >= 36 else "small" if side >= 5 else "none"


class OwnEncoder(Network[Observation]):
    """Runs a user's feature extractor on all that actors may read. Its output becomes the part `features`."""

    module: nn.Module

    @nn.compact
    def __call__(self, obs: Observation) -> Observation:
        inputs = {part: x / 255.0 if x.dtype == jnp.uint8 else x for part, x in readable_parts(obs).items()}
        x, batch = self.module(inputs), len(next(iter(obs.values())))
        if not isinstance(x, jax.Array) or x.ndim != 2 or len(x) != batch:
            raise OarlockError(
                f"agent.encoder must return one array of features [batch, n]. For a batch of {batch}, "
                f"{type(self.module).__name__} returned {jax.tree.map(jnp.shape, x)}."
            )
        return {part: other for part, other in obs.items() if part == MASK or part not in inputs} | {"features": x}


def make_encoder(choice: EncoderKind | nn.Module, example: Observation) -> Encoder | OwnEncoder | None:
    """The encoder that `agent.encoder` stands for, or None if the networks read such observations as they are."""
    if isinstance(choice, nn.Module):
        return OwnEncoder(choice.clone())
    images = [x for x in example.values() if x.dtype == jnp.uint8]
    if choice not in ("auto", "none") and not images:
        raise OarlockError(
            f"agent.encoder={choice} needs an image among the observations, and there is none. {IMAGE_RULE}"
        )
    return Encoder(choice) if any(_resolve(choice, image) != "none" for image in images) else None
