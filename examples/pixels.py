"""An encoder of your own: a Flax module from an observation's parts to one array of features, which all networks share.

oarlock train env=oarlock/Catch-v0 total_steps=3e4 'agent.encoder={_target_:pixels.SmallCNN,channels:8}'
"""

import flax.linen as nn

from oarlock.extend import Array, Observation, conv


class SmallCNN(nn.Module):
    channels: int = 16  # a field is a config key: agent.encoder.channels
    width: int = 64

    @nn.compact
    def __call__(self, obs: Observation) -> Array:
        x = obs["image"]  # [batch, height, width, channels], scaled to [0, 1]
        for _ in range(2):
            x = nn.relu(conv(self.channels, size=3, pad=1)(x))  # nn.Conv works too, but trains more slowly on a CPU
        return nn.relu(nn.Dense(self.width)(x.reshape(len(x), -1)))
