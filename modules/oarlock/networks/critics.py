"""An ensemble of action-value networks, computed as one batch, and the ways to combine its members."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

from oarlock.core.types import Array, Observation, Params, Tree
from oarlock.maths.categorical import Support
from oarlock.networks.heads import Network, features, linear_head

Pooling = Literal["min", "mean", "first"]


class _Member(Network[Array]):
    torso: nn.Module
    outputs: int
    dropout: float
    dueling_actions: int = 0  # if not 0, the outputs are those of so many actions, from dueling streams

    @nn.compact
    def __call__(self, x: Array, keys: Array | None) -> Array:
        dropout = () if keys is None or not self.dropout else (self._dropout(keys),)
        outputs = linear_head(self.outputs, 3**-0.5)(self.torso(x, *dropout))
        if not self.dueling_actions:
            return outputs
        # Q = V + A - mean(A), eq. 9 of Wang et al. 2016. With atoms, it holds for the logits of each.
        advantage = outputs.reshape(len(x), self.dueling_actions, -1)
        hidden = self.torso.copy(name="value_torso")(x, *dropout)
        value = linear_head(advantage.shape[-1], 3**-0.5, "value_head")(hidden)
        return (value[:, None] + advantage - advantage.mean(axis=1, keepdims=True)).reshape(outputs.shape)

    @nn.nowrap
    def _dropout(self, keys: Array) -> Callable[[Array], Array]:
        layers = itertools.count()

        def drop(x: Array) -> Array:
            layer = next(layers)
            keep = jax.vmap(
                lambda key: jax.random.bernoulli(jax.random.fold_in(key, layer), 1 - self.dropout, x.shape[1:])
            )
            return jnp.where(keep(keys), x / (1 - self.dropout), 0.0)

        return drop


@dataclass(frozen=True)
class Critics:
    """An ensemble of action-value networks, whose members are computed as one batch."""

    torso: nn.Module  # the hidden layers of each member
    members: int
    outputs: int  # 1 for a plain value, or the number of quantiles, or the number of discrete actions
    dropout: float = 0.0
    dueling: bool = False  # whether the outputs, one for each action, add up streams for a value and for advantages
    action_scale: float = 1.0  # multiplies the actions before they join the observations

    def init(self, key: Array, obs: Observation, action: Array | None = None) -> Tree:
        """Fresh weights for all members, from an example batch."""
        x = self._inputs(obs, action)
        return jax.vmap(lambda key: self._member().init(key, x, key[None]))(jax.random.split(key, self.members))

    def __call__(self, params: Tree, obs: Observation, action: Array | None = None, keys: Array | None = None) -> Array:
        """The values [member, batch, outputs]. Leave out `action` if there is an output for each action.

        `keys` [batch] draw the dropout masks, which differ between members. Without them, nothing is dropped.
        """
        x = self._inputs(obs, action)

        def member(params: Tree, x: Array, number: Array | int) -> Array:
            own_keys = None if keys is None else jax.vmap(jax.random.fold_in, (0, None))(keys, number)
            return self._member().apply(params, x, own_keys)

        if self.members == 1:  # XLA multiplies plain matrices faster than a batch of one
            return member(jax.tree.map(lambda weight: weight[0], params), x, 0)[None]
        # With one shared input, XLA would transpose the first layer's much larger output.
        return jax.vmap(member)(params, jnp.broadcast_to(x, (self.members, *x.shape)), jnp.arange(self.members))

    def _member(self) -> _Member:
        return _Member(self.torso, self.outputs, self.dropout, self.outputs * self.dueling)

    def _inputs(self, obs: Observation, action: Array | None) -> Array:
        x = features(obs, critic=True)
        return x if action is None else jnp.concatenate([x, self.action_scale * action], axis=-1)


@dataclass(frozen=True)
class CategoricalCritics(Critics):
    """Critics that give a distribution of returns over a `support` for each output. Calling them gives its mean."""

    support: Support = field(kw_only=True)

    def __call__(self, params: Tree, obs: Observation, action: Array | None = None, keys: Array | None = None) -> Array:
        return self.support.mean(jax.nn.softmax(self.logits(params, obs, action, keys)))

    def logits(self, params: Tree, obs: Observation, action: Array | None = None, keys: Array | None = None) -> Array:
        """The atoms' logits [member, batch, outputs, atom]."""
        logits = super().__call__(params, obs, action, keys)
        return logits.reshape(*logits.shape[:-1], self.outputs, self.support.size)

    def lowest_distribution(self, logits: Array) -> Array:
        """The probabilities [..., atom] that the member with the lowest mean gives, from logits [member, ..., atom]."""
        probs = jax.nn.softmax(logits)
        lowest = self.support.mean(probs).argmin(axis=0)
        return jnp.take_along_axis(probs, lowest[None, ..., None], axis=0)[0]

    def _member(self) -> _Member:
        return _Member(self.torso, self.outputs * self.support.size, self.dropout, self.outputs * self.dueling)


@dataclass(frozen=True)
class QFunction:
    """Which critics give a saved model's Q-values. For discrete actions, they must have an output for each action."""

    critics: Critics
    weights: str = "critic"  # the name of their weights

    def __call__(self, params: Params, obs: Observation, action: Array) -> Array:
        """The members' mean Q(s, a) [batch], and with quantiles the mean of those, from encoded observations."""
        if jnp.issubdtype(action.dtype, jnp.integer):
            return jnp.take_along_axis(self.critics(params[self.weights], obs).mean(axis=0), action, axis=-1)[:, 0]
        return self.critics(params[self.weights], obs, action).mean(axis=(0, 2))


def of_action(values: Array, action: Array) -> Array:
    """From `values` [member, batch, action, ...], those [member, batch, ...] of each row's `action` [batch, 1]."""
    chosen = jax.nn.one_hot(action[:, 0], values.shape[2])
    return jnp.sum(values * chosen.reshape(*chosen.shape, *[1] * (values.ndim - 3)), axis=2)


def pool(values: Array, how: Pooling) -> Array:
    """Combine the members' values [member, ...] into one: their minimum, their mean, or the first member's."""
    if how == "first":
        return values[0]
    return values.min(axis=0) if how == "min" else values.mean(axis=0)


def clipped_double_q(values: Array) -> Array:
    """The lowest of the members' values (Fujimoto et al. 2018, eq. 10), from [member, batch, n] to [batch, n]."""
    return values.min(axis=0)


def truncated_quantiles(values: Array, dropped: int) -> Array:
    """All members' quantiles in order, without the highest `dropped` per member (Kuznetsov et al. 2020, eq. 11).

    From [member, batch, quantiles] to [batch, member * (quantiles - dropped)].
    """
    members, batch, quantiles = values.shape
    return jnp.sort(values.swapaxes(0, 1).reshape(batch, -1), stable=False)[:, : members * (quantiles - dropped)]
