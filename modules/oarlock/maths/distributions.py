"""Action distributions. Actions are [batch, size]; every row has its own key, so its draw ignores the batch."""

import math
from typing import NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np

from oarlock.core.types import ActionShape, Array

_HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)
_NEARLY_1 = 1 - 1e-6


class Distribution(Protocol):
    """A distribution over actions for each row of a batch."""

    def sample(self, keys: Array) -> Array:
        """Draw actions [batch, size], each with its own row's key."""

    def mode(self) -> Array:
        """The greedy actions [batch, size]."""

    def log_prob(self, action: Array) -> Array:
        """The log-probability [batch] of each row's action."""

    def entropy(self) -> Array:
        """The entropy [batch], in nats."""

    def cross_entropy(self, other: Self) -> Array:
        """The mean [batch] of `-other.log_prob` over this distribution. Less `entropy()`, it is the KL divergence."""

    def batched(self) -> Self:
        """The same distribution, with parameters that the rows share repeated for each row."""


def normal(keys: Array, size: int) -> Array:
    """Standard normal noise [batch, size] from keys [batch]."""
    return jax.vmap(lambda key: jax.random.normal(key, (size,)))(keys)


def normal_for_reuse(keys: Array, size: int) -> Array:
    """The same numbers as `normal`, in less time where they have several uses.

    Without the barriers, XLA would draw them again for each use, and transform them one short row at a time.
    """
    barrier = jax.lax.optimization_barrier
    uniform = jax.vmap(lambda key: jax.random.uniform(key, (size,), minval=jnp.nextafter(-1.0, 0.0)))(keys)
    return barrier(math.sqrt(2) * jax.lax.erf_inv(barrier(uniform.reshape(-1)))).reshape(uniform.shape)


def split_keys(keys: Array, n: int) -> Array:
    """Split each of the keys [batch] into `n`, giving [n, batch]."""
    return jax.vmap(lambda key: jax.random.split(key, n), out_axes=1)(keys)


def uniform_actions(keys: Array, actions: ActionShape, mask: Array | None = None) -> Array:
    """Uniformly random actions [batch, size] from keys [batch], among those that `mask` allows."""
    if mask is not None:
        logits = jnp.zeros((len(keys), actions.size * max(actions.choices)))
        return Categoricals.from_logits(logits, actions.choices, mask).sample(keys)
    if actions.choices:
        return jax.vmap(lambda key: jax.random.randint(key, (actions.size,), 0, jnp.array(actions.choices)))(keys)
    return jax.vmap(lambda key: jax.random.uniform(key, (actions.size,), minval=-1))(keys)


class Gaussian(NamedTuple):
    """A `Distribution` of independent normal variables."""

    mean: Array  # [batch, size]
    log_std: Array  # [size] or [batch, size]

    def sample(self, keys: Array) -> Array:
        return self.mean + jnp.exp(self.log_std) * normal(keys, self.mean.shape[-1])

    def mode(self) -> Array:
        return self.mean

    def log_prob(self, action: Array) -> Array:
        z = (action - self.mean) * jnp.exp(-self.log_std)
        return jnp.sum(-0.5 * jnp.square(z) - self.log_std - _HALF_LOG_2PI, axis=-1)

    def entropy(self) -> Array:
        return jnp.broadcast_to(jnp.sum(self.log_std + 0.5 + _HALF_LOG_2PI, axis=-1), self.mean.shape[:-1])

    def cross_entropy(self, other: "Gaussian") -> Array:
        return -other.log_prob(self.mean) + 0.5 * jnp.sum(jnp.exp(2 * (self.log_std - other.log_std)), axis=-1)

    def batched(self) -> "Gaussian":
        return Gaussian(self.mean, jnp.broadcast_to(self.log_std, self.mean.shape))


class SquashedGaussian(NamedTuple):
    """The tanh of a Gaussian, which keeps actions within [-1, 1]."""

    inner: Gaussian

    def sample(self, keys: Array) -> Array:
        """Draw actions [batch, size], each with its own row's key."""
        return jnp.tanh(self.inner.sample(keys))

    def mode(self) -> Array:
        """The greedy actions [batch, size]."""
        return jnp.tanh(self.inner.mean)

    def sample_with_log_prob(self, keys: Array) -> tuple[Array, Array]:
        """Draw actions that gradients can pass through, with their log-probabilities [batch]."""
        return self.from_noise(normal_for_reuse(keys, self.inner.mean.shape[-1]))

    def from_noise(self, noise: Array) -> tuple[Array, Array]:
        """The actions that standard normal `noise` stands for, and their log-probabilities."""
        u = self.inner.mean + jnp.exp(self.inner.log_std) * noise
        log_slope = _log_slope_of_tanh(u)
        return jnp.tanh(u), jnp.sum(-0.5 * jnp.square(noise) - self.inner.log_std - _HALF_LOG_2PI - log_slope, axis=-1)

    def log_prob(self, action: Array) -> Array:
        """The log-probability [batch] of each row's action. One on a bound counts as just within it."""
        u = jnp.arctanh(jnp.clip(action, -_NEARLY_1, _NEARLY_1))
        return self.inner.log_prob(u) - _log_slope_of_tanh(u).sum(axis=-1)

    def entropy(self) -> Array:
        """The entropy [batch], in nats. It has no closed form, so this integrates numerically, which is slow."""
        noise = np.linspace(-6, 6, 241)
        weights = np.exp(-0.5 * np.square(noise))
        u = self.inner.mean[..., None] + jnp.exp(self.inner.log_std)[..., None] * noise
        return self.inner.entropy() + jnp.sum(_log_slope_of_tanh(u) * weights / weights.sum(), axis=(-2, -1))


def _log_slope_of_tanh(u: Array) -> Array:
    """log(1 - tanh(u)^2), which would underflow as it stands. On a CPU, log is vectorized and softplus is not."""
    return 2 * (math.log(2) - jnp.abs(u) - jnp.log(1 + jnp.exp(-2 * jnp.abs(u))))


class Categoricals(NamedTuple):
    """A `Distribution` of independent discrete choices."""

    log_probs: Array  # [batch, size, most choices]

    @classmethod
    def from_logits(cls, logits: Array, choices: tuple[int, ...], mask: Array | None = None) -> "Categoricals":
        """Make the distribution from logits [batch, len(choices) * max(choices)].

        The spare logits of shorter choices are ignored. `mask` [batch, sum(choices)] is 0 for what cannot be drawn.
        """
        logits = logits.reshape(*logits.shape[:-1], len(choices), max(choices))
        if min(choices) < max(choices):
            logits = jnp.where(jnp.arange(max(choices)) < jnp.array(choices)[:, None], logits, -1e9)
        if mask is not None:
            at = np.minimum(np.cumsum((0, *choices[:-1]))[:, None] + np.arange(max(choices)), sum(choices) - 1)
            logits = jnp.where(mask[..., at] != 0, logits, -1e9)
        return cls(jax.nn.log_softmax(logits))

    def sample(self, keys: Array) -> Array:
        return jax.vmap(jax.random.categorical)(keys, self.log_probs)

    def mode(self) -> Array:
        return jnp.argmax(self.log_probs, axis=-1)

    def log_prob(self, action: Array) -> Array:
        return jnp.sum(self.log_probs * jax.nn.one_hot(action, self.log_probs.shape[-1]), axis=(-2, -1))

    def entropy(self) -> Array:
        return self.cross_entropy(self)

    def cross_entropy(self, other: "Categoricals") -> Array:
        return -jnp.sum(jnp.exp(self.log_probs) * other.log_probs, axis=(-2, -1))

    def batched(self) -> "Categoricals":
        return self

    def expect(self, values: Array) -> Array:
        """The mean [batch] of `values` [batch, choices] under a single choice."""
        return jnp.sum(jnp.exp(self.log_probs[..., 0, :]) * values, axis=-1)


class Mixed(NamedTuple):
    """A `Distribution` of discrete choices, followed by continuous entries that are independent of them."""

    choices: Categoricals
    numbers: Gaussian

    def sample(self, keys: Array) -> Array:
        halves = split_keys(keys, 2)
        return jnp.hstack([self.choices.sample(halves[0]), self.numbers.sample(halves[1])], dtype=jnp.float32)

    def mode(self) -> Array:
        return jnp.concatenate([self.choices.mode().astype(jnp.float32), self.numbers.mode()], axis=-1)

    def log_prob(self, action: Array) -> Array:
        indices, numbers = jnp.split(action, [self.choices.log_probs.shape[-2]], axis=-1)
        return self.choices.log_prob(indices.astype(jnp.int32)) + self.numbers.log_prob(numbers)

    def entropy(self) -> Array:
        return self.choices.entropy() + self.numbers.entropy()

    def cross_entropy(self, other: "Mixed") -> Array:
        return self.choices.cross_entropy(other.choices) + self.numbers.cross_entropy(other.numbers)

    def batched(self) -> "Mixed":
        return Mixed(self.choices, self.numbers.batched())


class Certain(NamedTuple):
    """All the probability on one action, for a teacher that has no distribution."""

    action: Array

    def cross_entropy(self, other: Distribution) -> Array:
        return -other.log_prob(self.action)
