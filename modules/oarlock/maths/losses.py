"""Loss terms, one value per sample."""

import jax.numpy as jnp

from oarlock.core.types import Array


def kl_estimate(log_ratio: Array) -> Array:
    """An unbiased, non-negative estimate of KL(old, new) from log(new / old) at samples of the old policy."""
    return jnp.exp(log_ratio) - 1 - log_ratio


def quantile_huber(quantiles: Array, samples: Array) -> Array:
    """The quantile regression loss (Dabney et al. 2018, eq. 10) of `quantiles` [..., batch, m] on `samples` [batch, n].

    It has the shape of `quantiles`: each one's loss is its mean over the samples.
    """
    levels = (jnp.arange(quantiles.shape[-1]) + 0.5) / quantiles.shape[-1]
    error = samples[:, None, :] - quantiles[..., None]
    huber = jnp.where(jnp.abs(error) <= 1, 0.5 * jnp.square(error), jnp.abs(error) - 0.5)
    return jnp.mean(jnp.abs(levels[:, None] - (error < 0)) * huber, axis=-1)
