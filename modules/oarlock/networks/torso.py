"""The hidden layers of an actor or critic."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from pydantic import Field

from oarlock.core.errors import OarlockError
from oarlock.core.settings import TARGET, Count, build, describe, field_names, locate
from oarlock.core.types import Array

_INITS = {
    "orthogonal": nn.initializers.orthogonal(2**0.5),
    "uniform": nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform"),
}
_ACTIVATIONS = {"tanh": jnp.tanh, "relu": nn.relu, "elu": nn.elu, "gelu": nn.gelu, "silu": nn.silu}


class Torso(nn.Module):
    """The hidden layers that `agent.network` describes by default, from features [batch, n] to features.

    They are a multilayer perceptron, or SimBa (Lee et al. 2024) with one residual block for each entry of `hidden`.
    The kind `sphere` is a perceptron that rescales each layer's features to a root mean square of 1.
    """

    kind: Literal["mlp", "simba", "sphere"]
    hidden: tuple[Annotated[Count, Field(le=65_536)], ...]
    activation: Literal["tanh", "relu", "elu", "gelu", "silu"]
    initializer: Literal["orthogonal", "uniform"]
    layer_norm: bool

    def __post_init__(self) -> None:
        if self.kind == "simba" and len(set(self.hidden)) != 1:
            raise OarlockError(
                f"hidden={list(self.hidden)} is not valid for a network of kind=simba: "
                "SimBa's blocks must all have one width."
            )
        super().__post_init__()

    @nn.compact
    def __call__(self, x: Array, dropout: Callable[[Array], Array] = lambda x: x) -> Array:
        activation = _ACTIVATIONS[self.activation]

        def dense(width: int, x: Array) -> Array:
            return nn.Dense(width, kernel_init=_INITS[self.initializer])(x)

        if self.kind == "simba":
            x = dense(self.hidden[0], x)
            for width in self.hidden:
                x = x + dense(width, activation(dropout(dense(4 * width, nn.LayerNorm()(x)))))
            return nn.LayerNorm()(x)
        for width in self.hidden:
            x = dropout(dense(width, x))
            x = activation(nn.LayerNorm()(x) if self.layer_norm else x)
            if self.kind == "sphere":
                x = _on_sphere(x)
        return x


def _on_sphere(x: Array) -> Array:
    return x * jax.lax.rsqrt(jnp.square(x).mean(axis=-1, keepdims=True) + 1e-6)


def changed(network: nn.Module, changes: Mapping[str, Any], key: str) -> nn.Module:
    """A copy of a network with the `changes` that are not null. Another class takes the fields that it also has."""
    changes = {name: value for name, value in changes.items() if value is not None}
    kind = locate(changes[TARGET], f"{key}.{TARGET}") if TARGET in changes else type(network)
    inherited = {name: value for name, value in describe(network).items() if name in (TARGET, *field_names(kind))}
    return build(inherited | changes, key) if changes else network.clone()
