"""The hidden layers of an actor or critic."""

from typing import Annotated, Any, Literal

import flax.linen as nn
import jax.numpy as jnp
from pydantic import Field

from oarlock.core.errors import OarlockError
from oarlock.core.settings import Count
from oarlock.core.types import Array

_INITS = {
    "orthogonal": nn.initializers.orthogonal(2**0.5),
    "uniform": nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform"),
}


class Torso(nn.Module):
    """A multilayer perceptron, or SimBa (Lee et al. 2024) with one residual block for each entry of `hidden`."""

    kind: Literal["mlp", "simba"]
    hidden: tuple[Annotated[Count, Field(le=65_536)], ...]
    activation: Literal["tanh", "relu", "elu", "gelu", "silu"]
    initializer: Literal["orthogonal", "uniform"]
    layer_norm: bool

    def __post_init__(self) -> None:
        if self.kind == "simba" and len(set(self.hidden)) != 1:
            raise OarlockError(f"agent.network.hidden={list(self.hidden)}: SimBa's blocks must all have one width.")
        super().__post_init__()

    @nn.compact
    def __call__(self, x: Array, dropout: Any = lambda x: x) -> Array:
        activation = jnp.tanh if self.activation == "tanh" else getattr(nn, self.activation)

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
        return x
