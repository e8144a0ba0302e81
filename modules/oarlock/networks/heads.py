"""Actors and critics: an observation goes through a torso and a linear head."""

import math

import flax.linen as nn
import jax.numpy as jnp

from oarlock.core.types import ActionShape, Array, Observation
from oarlock.maths.distributions import Categoricals, Gaussian, SquashedGaussian


def features(obs: Observation) -> Array:
    """An observation's parts side by side, with images flattened and scaled to [0, 1]."""
    parts = [x.reshape(*x.shape[:-3], -1) / 255.0 if x.dtype == jnp.uint8 else x for _, x in sorted(obs.items())]
    return jnp.concatenate(parts, axis=-1)


def linear_head(outputs: int, scale: float) -> nn.Dense:
    return nn.Dense(outputs, kernel_init=nn.initializers.variance_scaling(scale**2, "fan_in", "uniform"), name="head")


class Actor(nn.Module):
    """Categorical choices, or a Gaussian whose spread is learned but does not depend on the observation."""

    torso: nn.Module
    actions: ActionShape
    initial_std: float = 1.0

    @nn.compact
    def __call__(self, obs: Observation) -> Gaussian | Categoricals:
        x = self.torso(features(obs))
        size, choices = self.actions
        if choices:
            return Categoricals.from_logits(linear_head(size * max(choices), 0.01)(x), choices)
        log_std = self.param("log_std", nn.initializers.constant(math.log(self.initial_std)), (size,), jnp.float32)
        return Gaussian(linear_head(size, 0.01)(x), log_std)


class SquashedActor(nn.Module):
    torso: nn.Module
    actions: ActionShape

    @nn.compact
    def __call__(self, obs: Observation) -> SquashedGaussian:
        mean, log_std = jnp.split(linear_head(2 * self.actions.size, 0.1)(self.torso(features(obs))), 2, axis=-1)
        return SquashedGaussian(Gaussian(mean, jnp.clip(log_std, -20, 2)))


class DeterministicActor(nn.Module):
    torso: nn.Module
    actions: ActionShape

    @nn.compact
    def __call__(self, obs: Observation) -> Array:
        return jnp.tanh(linear_head(self.actions.size, 0.1)(self.torso(features(obs))))


class Value(nn.Module):
    torso: nn.Module

    @nn.compact
    def __call__(self, obs: Observation) -> Array:
        return linear_head(1, 1.0)(self.torso(features(obs)))[..., 0]
