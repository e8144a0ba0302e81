"""EDM's diffusion (Karras et al. 2022), with DIAMOND's offset noise. Frames lie in [-1, 1]."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from oarlock.core.types import Array

DATA_STD = 0.5
_RHO = 7

Denoise = Callable[[Array, Array], Array]  # from a noisy frame and its noise level to the clean frame


class Preconditioning(NamedTuple):
    """EDM's coefficients at a noise level. The denoised frame is skip * y + out * network(input * y, noise)."""

    input: Array
    skip: Array
    out: Array
    noise: Array

    def denoised(self, y: Array, output: Array) -> Array:
        return quantize(self.skip * y + self.out * output)


def precondition(sigma: Array, offset_std: float) -> Preconditioning:
    """EDM's preconditioning coefficients at the noise level `sigma`, with the offset noise's variance added."""
    noise_variance = jnp.square(sigma) + offset_std**2
    variance = noise_variance + DATA_STD**2
    out = DATA_STD * jnp.sqrt(noise_variance / variance)
    return Preconditioning(1 / jnp.sqrt(variance), DATA_STD**2 / variance, out, jnp.log(noise_variance) / 8)


def training_sigma(normal: Array, log_mean: float) -> Array:
    """Log-normal noise levels for training, from standard normal draws. They are clipped to [0.002, 20]."""
    return jnp.clip(jnp.exp(log_mean + 1.2 * normal), 0.002, 20)


def noise_levels(steps: int, lowest: float, highest: float) -> np.ndarray:
    """The noise levels that a sampler goes through: `steps` of them from `highest` to `lowest`, and then 0."""
    return np.append(np.linspace(highest ** (1 / _RHO), lowest ** (1 / _RHO), steps) ** _RHO, 0.0)


def quantize(frame: Array) -> Array:
    """Clip a frame to [-1, 1], and round it to the 256 levels that real frames have."""
    return jnp.round((jnp.clip(frame, -1, 1) + 1) * 127.5) / 127.5 - 1


def churned(y: Array, level: Array, growth: Array, noise: Array) -> tuple[Array, Array]:
    """Add `noise` to a frame so that its noise level grows by the factor 1 + `growth`. Return the frame and level."""
    higher = level * (1 + growth)
    return y + noise * level * jnp.sqrt(growth * (2 + growth)), higher


def descend(denoise: Denoise, y: Array, level: Array, lower: Array, heun: bool) -> Array:
    """Take a noisy frame from the noise level `level` to `lower`, by one step of Euler's or Heun's method."""
    slope = (y - denoise(y, level)) / level
    euler = y + (lower - level) * slope

    def corrected() -> Array:
        return y + (lower - level) * (slope + (euler - denoise(euler, lower)) / lower) / 2

    return jax.lax.cond(lower > 0, corrected, lambda: euler) if heun else euler
