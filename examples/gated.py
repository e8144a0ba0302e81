"""A network of your own: a Flax module from features to features. The agent adds its heads.

oarlock train env=CartPole-v1 agent.network._target_=gated.Gated +agent.network.width=32
"""

import flax.linen as nn
import jax


class Gated(nn.Module):
    width: int  # the fields are the keys of agent.network, and are checked against these types
    depth: int = 2

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for _ in range(self.depth):
            x = nn.tanh(nn.Dense(self.width)(x)) * nn.sigmoid(nn.Dense(self.width)(x))
        return x
