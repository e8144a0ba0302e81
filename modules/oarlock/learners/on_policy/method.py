"""The on-policy seam: what a method gives to the learner, and what its losses are given."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import jax.numpy as jnp

from oarlock.core.protocols import Policy
from oarlock.core.types import Array, Observation, Params, Rollout, Tree
from oarlock.learners.method import Method
from oarlock.learners.on_policy.settings import OnPolicySettings
from oarlock.maths.distributions import Distribution
from oarlock.networks.memory import RNNState


class Outputs(NamedTuple):
    """What one forward pass of an actor-critic gives for a batch of observations."""

    distribution: Distribution
    value: Array  # [batch], in the units of the scaled rewards
    actor_features: Array  # [batch, width]: the actor's last hidden layer
    critic_features: Array  # [batch, width]: the critic's last hidden layer
    carry: Tree  # the memory after each row, or () without one


class OnPolicyBatch(NamedTuple):
    """This rank's rows of one minibatch. Every array is [batch, ...]."""

    obs: Observation  # normalized, but not encoded
    action: Array  # [batch, size]: the indices of discrete choices, and then the continuous numbers
    reward: Array  # as it is learned from: changed by the method, clipped and scaled
    next_obs: Observation  # normalized, but not encoded
    terminated: Array
    truncated: Array
    old_log_prob: Array  # of the action, under the policy that collected it
    old_value: Array  # from before this iteration's updates
    advantage: Array  # standardized over the whole job's minibatch, with agent.normalize_advantages
    value_target: Array  # the advantage as it was estimated, plus the value
    rnn: RNNState  # for a further forward pass on `obs`
    keys: dict[str, Array]  # for each of the method's `key_streams`, a random key per row
    advice: dict[str, Tree]  # the targets of teachers and of tree search, which the learner has a loss for


class ActorCriticPolicy(Policy):
    """A policy with a critic. Its one forward pass serves acting, learning, teaching and tree search."""

    @abstractmethod
    def forward(self, params: Params, obs: Observation, rnn: RNNState) -> Outputs:
        """Run the networks on encoded observations. What a caller does not use is never computed."""

    def act(
        self, params: Params, carry: Tree, obs: Observation, first: Array, keys: Array, greedy: bool
    ) -> tuple[Array, Tree, dict[str, Array]]:
        outputs = self.forward(params, obs, RNNState(carry, first))
        action = outputs.distribution.mode() if greedy else outputs.distribution.sample(keys)
        return action, outputs.carry, {}

    def action_distribution(self, params: Params, carry: Tree, obs: Observation, first: Array) -> Distribution:
        return self.forward(params, obs, RNNState(carry, first)).distribution

    def state_value(self, params: Params, carry: Tree, obs: Observation, first: Array) -> Array:
        return self.forward(params, obs, RNNState(carry, first)).value


@dataclass(eq=False)
class OnPolicyMethod(Method):
    """A method that learns from each rollout for some epochs, and then drops it.

    Each loss is called as `loss(params, outputs, batch)`, with the `Outputs` of the networks for `batch.obs`.
    """

    settings_type: ClassVar[type] = OnPolicySettings

    if TYPE_CHECKING:  # to the dataclass, these would be config keys
        settings: OnPolicySettings = field(init=False)
        policy: ActorCriticPolicy = field(init=False)

    def forward(self, params: Params, obs: Observation, rnn: RNNState | None = None) -> Outputs:
        """Run the encoder and the policy's networks on normalized observations.

        Without `rnn`, a memory takes each row as the first step of an episode.
        """
        rows = len(next(iter(obs.values())))
        rnn = rnn or RNNState(self.policy.initial_carry(rows), jnp.ones(rows, bool))
        return self.policy.forward(params, self.encode(params, obs), rnn)

    @abstractmethod
    def advantages(self, rollout: Rollout, value: Array, next_value: Array) -> Array:
        """The advantage of each step, from the values of its `obs` and its `next_obs`. All are [time, column]."""
