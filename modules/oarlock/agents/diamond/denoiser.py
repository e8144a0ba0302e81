"""The diffusion models of the next frame, and of its full size."""

import math
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from oarlock.agents.diamond.config import DenoiserSettings, DiamondConfig, Sampling
from oarlock.agents.diamond.experience import Window
from oarlock.agents.diamond.frames import as_channels, embedded, frames_of, resized
from oarlock.agents.diamond.trainer import Component
from oarlock.core.types import Array, Loss, Tree
from oarlock.maths import diffusion
from oarlock.maths.distributions import normal, split_keys
from oarlock.networks.heads import Network
from oarlock.networks.unet import Descent, UNet, dense


class Given(NamedTuple):
    """What a diffusion model is conditioned on: other frames, any actions, and the noise level of those frames."""

    frames: Array  # [batch, height, width, the channels of all]
    actions: Array | None  # [time, batch, choice]
    sigma: Array | None = None  # of the noise in those frames


class _DenoisingNetwork(Network[Array]):
    settings: DenoiserSettings
    choices: tuple[int, ...]

    @nn.compact
    def __call__(self, noisy: Array, noise: Array, given: Given) -> Array:
        settings, width = self.settings, self.settings.conditioning
        levels = [noise] if given.sigma is None else [noise, jnp.log(given.sigma) / 4]
        angles = jnp.stack(levels, axis=-1)[..., None] * np.geomspace(0.5, 16, max(1, width // 2 // len(levels)))
        features = jnp.concatenate([jnp.cos(angles), jnp.sin(angles)], axis=-1).reshape(len(noisy), -1)
        if given.actions is not None:
            each = embedded(given.actions, self.choices, math.ceil(width / len(given.actions)))
            features = jnp.concatenate([features, *each], axis=-1)
        condition = dense(width)(nn.silu(dense(width)(features)))
        unet = UNet(Descent(settings.channels, settings.blocks, settings.attention), noisy.shape[-1])
        return unet(jnp.concatenate([noisy, given.frames / diffusion.DATA_STD], axis=-1), condition)


class Denoiser:
    """A conditional diffusion model of one frame, with its training loss and its sampler.

    Noise levels are [batch], and every row has its own key.
    """

    def __init__(self, settings: DenoiserSettings, sampling: Sampling, choices: tuple[int, ...]) -> None:
        self._settings, self._sampling, self._network = settings, sampling, _DenoisingNetwork(settings, choices)

    def initialize(self, key: Array, frame: Array, given: Given) -> Tree:
        level = jnp.ones(len(frame))
        return self._network.init(key, frame, level, self._blurred(given, level, key[None]))

    def loss(self, params: Tree, clean: Array, given: Given, keys: Array) -> tuple[Array, Array]:
        """Noise `clean` at a random level and denoise it. Return the squared error [batch] and the denoised frame."""
        settings, keys = self._settings, split_keys(keys, 4)
        sigma, past_sigma = diffusion.training_sigma(normal(keys[0], 2).T, settings.log_sigma_mean)
        offset = settings.offset_noise * normal(keys[1], clean.shape[-1])[:, None, None]
        noisy = clean + _each(sigma) * _noise(keys[2], clean) + offset
        c, output = self._apply(params, noisy, sigma, self._blurred(given, past_sigma, keys[3]))
        error = jnp.square(output - (clean - c.skip * noisy) / c.out).mean(axis=(1, 2, 3))
        return error, c.denoised(noisy, output)

    def sample(self, params: Tree, like: Array, given: Given, keys: Array) -> Array:
        sampling, keys = self._sampling, split_keys(keys, self._sampling.steps + 2)
        given = self._blurred(given, jnp.full(len(like), self._settings.past_noise or 0.0), keys[0])
        levels = diffusion.noise_levels(sampling.steps, *sampling.sigma_range).astype(np.float32)
        in_range = (sampling.churn_range[0] <= levels[:-1]) & (levels[:-1] <= sampling.churn_range[1])
        growths = in_range * np.float32(min(sampling.churn / sampling.steps, math.sqrt(2) - 1))

        def denoise(noisy: Array, level: Array) -> Array:
            c, output = self._apply(params, noisy, jnp.full(len(noisy), level), given)
            return c.denoised(noisy, output)

        def step(y: Array, inputs: Tree) -> tuple[Array, None]:
            level, lower, growth, keys = inputs
            if sampling.churn:
                y, level = diffusion.churned(y, level, growth, sampling.churn_noise * _noise(keys, y))
            return diffusion.descend(denoise, y, level, lower, sampling.method == "heun"), None

        start = sampling.initial_std * _noise(keys[1], like)
        return jax.lax.scan(step, start, (levels[:-1], levels[1:], growths, keys[2:]))[0]

    def _apply(self, params: Tree, noisy: Array, sigma: Array, given: Given) -> tuple[diffusion.Preconditioning, Array]:
        c = diffusion.precondition(_each(sigma), self._settings.offset_noise)
        return c, self._network.apply(params, c.input * noisy, c.noise.ravel(), given)

    def _blurred(self, given: Given, sigma: Array, keys: Array) -> Given:
        if self._settings.past_noise is None:
            return given
        return Given(given.frames + _each(sigma) * _noise(keys, given.frames), given.actions, sigma)


def _each(per_row: Array) -> Array:
    return per_row[:, None, None, None]


def _noise(keys: Array, like: Array) -> Array:
    # Without the barrier, XLA draws the noise again for each of its uses.
    return jax.lax.optimization_barrier(normal(keys, math.prod(like.shape[1:])).reshape(like.shape))


class NextFrame(Component):
    """The world model's diffusion model of the next frame, given the past frames and actions.

    In training it predicts a few frames in turn, each from its own guesses at those before.
    """

    lead: int

    def __init__(self, settings: DiamondConfig, choices: tuple[int, ...]) -> None:
        self.lead = settings.past_frames - 1
        self.steps = settings.past_frames + settings.autoregressive_steps
        self._size, self._denoiser = settings.frame_size, Denoiser(settings.denoiser, settings.sampler, choices)

    def initialize(self, key: Array, window: Window) -> Tree:
        frames, past = frames_of(window, self._size), self.lead + 1
        return self._denoiser.initialize(key, frames[0], Given(as_channels(frames[:past]), window.action[:past]))

    def loss(self, params: Tree, batch: tuple[Window, Array]) -> Loss:
        (window, keys), past = batch, self.lead + 1
        frames, predictions = frames_of(window, self._size), self.steps - self.lead

        def predict(recent: Array, inputs: Tree) -> tuple[Array, Array]:
            clean, actions, keys = inputs
            error, denoised = self._denoiser.loss(params, clean, Given(as_channels(recent), actions), keys)
            return jnp.concatenate([recent[1:], jax.lax.stop_gradient(denoised)[None]]), error

        actions = jnp.stack([window.action[start : start + past] for start in range(predictions)])
        _, errors = jax.lax.scan(predict, frames[:past], (frames[past:], actions, split_keys(keys, predictions)))
        errors = errors.ravel()
        return Loss(errors, {"denoiser_loss": errors})

    def sample(self, params: Tree, frames: Array, actions: Array, keys: Array) -> Array:
        """Sample the next frame, given the past frames and actions [time, batch, ...]."""
        return self._denoiser.sample(params, frames[0], Given(as_channels(frames), actions), keys)


class FullSize(Component):
    """The upsampler: a frame at its full size, from the full one before it and its own small form."""

    lead, steps = 0, 1
    reads_full_size = True

    def __init__(self, settings: DiamondConfig) -> None:
        self._size, self._denoiser = settings.frame_size, Denoiser(settings.upsampler, settings.sampler, ())

    def initialize(self, key: Array, window: Window) -> Tree:
        before = frames_of(window, None)[0]
        return self._denoiser.initialize(key, before, self._given(before, before))

    def loss(self, params: Tree, batch: tuple[Window, Array]) -> Loss:
        before, after = frames_of(batch[0], None)
        error = self._denoiser.loss(params, after, self._given(before, resized(after, self._size)), batch[1])[0]
        return Loss(error, {"upsampler_loss": error})

    def sample(self, params: Tree, before: Array, small: Array, keys: Array) -> Array:
        return self._denoiser.sample(params, before, self._given(before, small), keys)

    def _given(self, before: Array, small: Array) -> Given:
        return Given(jnp.concatenate([before, resized(small, before.shape[1:3], "cubic")], axis=-1), None)
