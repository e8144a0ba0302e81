"""An ensemble of action-value networks, computed as one batch, and the ways to combine its members."""

import itertools
from dataclasses import dataclass
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

from oarlock.core.types import Array, Observation, Tree
from oarlock.maths.losses import quantile_huber
from oarlock.networks.heads import features, linear_head

Pooling = Literal["min", "mean", "first"]


class _Member(nn.Module):
    torso: nn.Module
    outputs: int
    dropout: float

    @nn.compact
    def __call__(self, x: Array, keys: Array) -> Array:
        layers = itertools.count()

        def drop(x: Array) -> Array:
            layer = next(layers)
            keep = jax.vmap(
                lambda key: jax.random.bernoulli(jax.random.fold_in(key, layer), 1 - self.dropout, x.shape[1:])
            )
            return jnp.where(keep(keys), x / (1 - self.dropout), 0.0)

        return linear_head(self.outputs, 3**-0.5)(self.torso(x, drop) if self.dropout else self.torso(x))


@dataclass(frozen=True)
class Critics:
    """Values are [member, batch, outputs]: one number, several quantiles, or one number per discrete action."""

    torso: nn.Module
    members: int
    outputs: int
    dropout: float

    def init(self, key: Array, obs: Observation, action: Array | None) -> Tree:
        x = self._inputs(obs, action)
        return jax.vmap(lambda key: self._member().init(key, x, key[None]))(jax.random.split(key, self.members))

    def __call__(self, params: Tree, obs: Observation, action: Array | None, keys: Array) -> Array:
        """`keys` [batch] draw the dropout masks, which differ between members."""
        x = self._inputs(obs, action)

        def member(params: Tree, x: Array, number: Array) -> Array:
            return self._member().apply(params, x, jax.vmap(jax.random.fold_in, (0, None))(keys, number))

        if self.members == 1:  # XLA multiplies plain matrices faster than a batch of one
            return member(jax.tree.map(lambda weight: weight[0], params), x, 0)[None]
        # With one shared input, XLA would transpose the first layer's much larger output.
        return jax.vmap(member)(params, jnp.broadcast_to(x, (self.members, *x.shape)), jnp.arange(self.members))

    def _member(self) -> _Member:
        return _Member(self.torso, self.outputs, self.dropout)

    @staticmethod
    def _inputs(obs: Observation, action: Array | None) -> Array:
        return features(obs) if action is None else jnp.concatenate([features(obs), action], axis=-1)


def pool(values: Array, how: Pooling) -> Array:
    """One opinion from those of the members [member, ...]."""
    return values[0] if how == "first" else values.min(axis=0) if how == "min" else values.mean(axis=0)


def cautious(values: Array, dropped: int) -> Array:
    """What targets are built on, [batch, n]: the lowest value, or the lowest quantiles (TQC, Kuznetsov et al. 2020)."""
    members, batch, quantiles = values.shape
    if quantiles == 1:
        return values.min(axis=0)
    return jnp.sort(values.swapaxes(0, 1).reshape(batch, -1), stable=False)[:, : members * (quantiles - dropped)]


def regression(values: Array, target: Array) -> tuple[Array, dict[str, Array]]:
    """The critics' loss [batch] towards `target` [batch, n], and its statistics."""
    target = jax.lax.stop_gradient(target)
    if values.shape[-1] == 1:
        loss = 0.5 * jnp.square(values - target).mean(axis=(0, 2))
    else:
        loss = quantile_huber(values, target).mean(axis=0)
    return loss, {"critic_loss": loss, "q_mean": values.mean(axis=(0, 2)), "target_mean": target.mean(axis=-1)}
