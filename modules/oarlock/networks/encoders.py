"""Convolutional encoders, which turn an observation's images into numbers that a torso can take."""

from dataclasses import dataclass
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

from oarlock.core.errors import OarlockError
from oarlock.core.types import Array, Observation, Tree
from oarlock.envs.observations import IMAGE_RULE
from oarlock.networks.convolution import conv

EncoderKind = Literal["auto", "nature", "impala", "small", "none"]

_INIT = nn.initializers.variance_scaling(2.0, "fan_in", "uniform")
_SMALLEST_SIDE = {"nature": 36, "small": 3, "impala": 1}


class Encoder(nn.Module):
    """Each image [batch, height, width, channels] has layers of its own. Other parts pass through."""

    kind: EncoderKind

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
    """Over 3 x 3 windows at stride 2, padded to keep half the size. Slices convert to ONNX, where nn.max_pool fails."""
    for axis in (1, 2):
        first, last = (jax.lax.index_in_dim(x, index, axis) for index in (0, -1))
        x = jnp.concatenate([first, x, last] if x.shape[axis] % 2 else [x, last], axis)
        a, b, c = (jax.lax.slice_in_dim(x, start, x.shape[axis] - 2 + start, 2, axis) for start in range(3))
        x = jnp.maximum(jnp.maximum(a, b), c)
    return x


def _resolve(kind: str, image: Array) -> str:
    side = min(image.shape[1:3])
    return kind if kind != "auto" else "nature" if side >= 36 else "small" if side >= 5 else "none"


@dataclass(frozen=True)
class Seeing:
    """A policy that acts on encoded observations."""

    encoder: Encoder
    policy: Any

    def initial_carry(self, n: int) -> Tree:
        return self.policy.initial_carry(n)

    def act(
        self, params: Tree, carry: Tree, obs: Observation, first: Array, keys: Array, greedy: bool
    ) -> tuple[Array, Tree, dict[str, Array]]:
        action, carry, extras = self.policy.act(
            params, carry, self.encoder.apply(params["encoder"], obs), first, keys, greedy
        )
        return action, carry, extras


class Vision:
    """The encoder that an agent's networks share, as the part `encoder` of its weights. Without images it is absent."""

    def __init__(self, kind: EncoderKind, example: Observation) -> None:
        self._example = example
        images = [x for x in example.values() if x.dtype == jnp.uint8]
        self.encoder = Encoder(kind) if any(_resolve(kind, image) != "none" for image in images) else None
        if kind not in ("auto", "none") and not images:
            raise OarlockError(
                f"agent.encoder={kind} needs an image among the observations, and there is none. {IMAGE_RULE}"
            )

    def initialize(self, key: Array) -> tuple[dict[str, Tree], Observation]:
        """The encoder's weights, if any, and an encoded example."""
        if self.encoder is None:
            return {}, self._example
        encoded, weights = self.encoder.init_with_output(jax.random.fold_in(key, 2), self._example)
        return {"encoder": weights}, encoded

    def __call__(self, params: Tree, obs: Observation) -> Observation:
        encoded: Any = self.encoder.apply(params["encoder"], obs) if self.encoder else obs
        return dict(encoded)

    def policy(self, policy: Any) -> Any:
        return Seeing(self.encoder, policy) if self.encoder else policy
