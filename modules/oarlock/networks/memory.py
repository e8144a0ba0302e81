"""Recurrent layers."""

from typing import Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from oarlock.core.types import Array, Observation, Tree
from oarlock.networks.heads import Network, features

_INIT = nn.initializers.variance_scaling(1.0, "fan_in", "uniform")


class RNNState(NamedTuple):
    """What a recurrent network starts from, for n sequences whose rows are in the order of time.

    Row t * n + i is step t of sequence i. If there are as many rows as sequences, each row is one step of its own.
    """

    carry: Tree  # [n, width], or () for a policy without a memory
    first: Array  # [rows]; an episode begins there, so the carry is forgotten


class Recurrent(nn.Module):
    """An LSTM or a GRU. Its carry is one array, which begins with its output.

    Flax's cells would multiply each step's input on its own, where one product can serve all steps.
    """

    kind: Literal["lstm", "gru"]
    size: int

    def initial_carry(self, n: int) -> Array:
        return np.zeros((n, self.size * (2 if self.kind == "lstm" else 1)), np.float32)

    @nn.compact
    def __call__(self, x: Array, rnn: RNNState) -> Array:
        """The carry after each row."""
        gates, cell = (4, _lstm) if self.kind == "lstm" else (3, _gru)
        kernel = self.param("kernel", _INIT, (self.size, gates * self.size), jnp.float32)

        def step(carry: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
            of_input, first = inputs
            carry = jnp.where(first[:, None], 0.0, carry)
            carry = cell(of_input, carry[:, : self.size] @ kernel, carry)
            return carry, carry

        inputs, n = (nn.Dense(gates * self.size, kernel_init=_INIT)(x), rnn.first), len(rnn.carry)
        if len(x) == n:
            carry, _ = step(rnn.carry, inputs)
            return carry
        by_time = jax.tree.map(lambda rows: rows.reshape(-1, n, *rows.shape[1:]), inputs)
        _, carries = jax.lax.scan(step, rnn.carry, by_time)
        return carries.reshape(len(x), -1)


def _lstm(of_input: Array, of_hidden: Array, carry: Array) -> Array:
    input_gate, forget_gate, cell_gate, output_gate = jnp.split(of_input + of_hidden, 4, axis=-1)
    _, cell = jnp.split(carry, 2, axis=-1)
    cell = nn.sigmoid(forget_gate + 1) * cell + nn.sigmoid(input_gate) * jnp.tanh(cell_gate)
    return jnp.concatenate([nn.sigmoid(output_gate) * jnp.tanh(cell), cell], axis=-1)


def _gru(of_input: Array, of_hidden: Array, hidden: Array) -> Array:
    input_reset, input_update, input_candidate = jnp.split(of_input, 3, axis=-1)
    hidden_reset, hidden_update, hidden_candidate = jnp.split(of_hidden, 3, axis=-1)
    reset_gate = nn.sigmoid(input_reset + hidden_reset)
    update_gate = nn.sigmoid(input_update + hidden_update + 1)
    candidate = jnp.tanh(input_candidate + reset_gate * hidden_candidate)
    return update_gate * hidden + (1 - update_gate) * candidate


class Memory(Network[tuple[Observation, Array]]):
    """A recurrent layer that adds its output to an observation, as the part `memory`."""

    cell: Recurrent

    @nn.compact
    def __call__(self, obs: Observation, rnn: RNNState) -> tuple[Observation, Array]:
        """The observations with that part added, and the carry after each row."""
        x = nn.relu(nn.Dense(self.cell.size, kernel_init=nn.initializers.he_uniform())(features(obs)))
        carries = self.cell(x, rnn)
        return obs | {"memory": carries[:, : self.cell.size]}, carries
