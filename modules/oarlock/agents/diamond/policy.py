"""The actor-critic: its network, how it acts, and its loss."""

from dataclasses import dataclass
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from oarlock.agents.diamond.config import DiamondConfig
from oarlock.agents.diamond.frames import flattened, rows, scaled
from oarlock.core.protocols import Policy
from oarlock.core.settings import Count
from oarlock.core.types import ActionShape, Array, Loss, Observation, Tree
from oarlock.maths.distributions import Categoricals, split_keys, uniform_actions
from oarlock.maths.returns import lambda_returns
from oarlock.networks.heads import Network
from oarlock.networks.memory import Recurrent, RNNState
from oarlock.networks.unet import conv3, dense, group_norm, with_channels


class ActorCritic(Network[tuple[Categoricals, Array, Array]]):
    """DIAMOND's actor-critic network: residual convolutions, an LSTM, and linear heads for the policy and the value."""

    channels: tuple[Count, ...]
    pooling: bool
    centered: bool
    cell: Recurrent
    actions: ActionShape

    @nn.compact
    def __call__(self, frame: Array, rnn: RNNState) -> tuple[Categoricals, Array, Array]:
        """The distribution of actions, the value, and the carry after each row."""
        x, choices = conv3(self.channels[0])(frame), self.actions.choices
        for channels in self.channels:
            x = with_channels(x, channels) + conv3(channels)(nn.silu(group_norm(x)))
            height, width = x.shape[1] // 2, x.shape[2] // 2
            if self.pooling and height and width:
                x = x[:, : 2 * height, : 2 * width].reshape(-1, height, 2, width, 2, channels).max(axis=(2, 4))
        carries = self.cell(flattened(x, self.centered), rnn)
        heads = dense(1 + len(choices) * max(choices), zero=True)(carries[:, : self.cell.size])
        return Categoricals.from_logits(heads[:, 1:], choices), heads[:, 0], carries


@dataclass(frozen=True)
class DiamondPolicy(Policy):
    """Samples from the actor-critic, or while collecting, now and then a uniformly random action."""

    network: ActorCritic
    frame_size: tuple[int, int] | None

    def initial_carry(self, n: int) -> Tree:
        return self.network.cell.initial_carry(n)

    def act(
        self, params: Tree, carry: Tree, obs: Observation, first: Array, keys: Array, greedy: bool
    ) -> tuple[Array, Tree, dict[str, Array]]:
        distribution, _, carry = self._outputs(params, carry, obs, first)
        if greedy:
            return distribution.mode(), carry, {}
        keys = split_keys(keys, 3)
        explores = jax.vmap(jax.random.uniform)(keys[0])[:, None] < params.get("epsilon", 0.0)
        return (
            jnp.where(explores, uniform_actions(keys[1], self.network.actions), distribution.sample(keys[2])),
            carry,
            {},
        )

    def forward(self, params: Tree, frame: Array, rnn: RNNState) -> Tree:
        return self.network.apply(params, frame, rnn)

    def action_distribution(self, params: Tree, carry: Tree, obs: Observation, first: Array) -> Categoricals:
        return self._outputs(params, carry, obs, first)[0]

    def state_value(self, params: Tree, carry: Tree, obs: Observation, first: Array) -> Array:
        return self._outputs(params, carry, obs, first)[1]

    def _outputs(self, params: Tree, carry: Tree, obs: Observation, first: Array) -> Tree:
        (frame,) = obs.values()
        return self.forward(params["actor"], scaled(frame, self.frame_size), RNNState(carry, first))


class Trajectory(NamedTuple):
    """Real or imagined steps [time, batch, ...]."""

    carry: Tree  # before the first
    first: Array
    frame: Array
    action: Array
    next_frame: Array
    reward: Array
    terminated: Array
    truncated: Array


def actor_critic_loss(settings: DiamondConfig, policy: DiamondPolicy, params: Tree, steps: Trajectory) -> Loss:
    """REINFORCE with the value as its baseline, on lambda returns of the rewards' signs."""
    distribution, value, carries = policy.forward(params, rows(steps.frame), RNNState(steps.carry, rows(steps.first)))
    fixed, going_on = jax.lax.stop_gradient((params, RNNState(carries, jnp.zeros(len(carries), bool))))
    next_value = policy.forward(fixed, rows(steps.next_frame), going_on)[1].reshape(steps.reward.shape)
    ended, discounts = (steps.terminated, steps.truncated), (settings.gamma, settings.return_lambda)
    target = lambda_returns(jnp.sign(steps.reward), next_value, *ended, *discounts).ravel()

    policy_loss = -distribution.log_prob(rows(steps.action)) * jax.lax.stop_gradient(target - value)
    value_loss, entropy = jnp.square(value - target), distribution.entropy()
    statistics = {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy, "lambda_return": target}
    return Loss(policy_loss + value_loss - settings.entropy_weight * entropy, statistics)
