"""Actions and values for the policy to imitate, besides learning from rewards. Teachers and tree search give them."""

from typing import NamedTuple, Protocol

import jax.numpy as jnp

from oarlock.core.progress import Progress
from oarlock.core.protocols import Policy, Stateful
from oarlock.core.types import Array, Loss, Observation, Params, Rollout, Tree
from oarlock.learners.on_policy.method import ActorCriticPolicy, OnPolicyBatch, Outputs
from oarlock.maths.normalizers import spread
from oarlock.networks.memory import RNNState
from oarlock.networks.preprocessing import PreprocessedPolicy


class Advice(NamedTuple):
    """One adviser's targets for each row of a rollout."""

    actions: Tree  # a `Distribution`, or `Certain` actions
    value: Array  # in the environment's own units of reward
    action_weight: Array
    value_weight: Array


class Adviser(Stateful, Protocol):
    """A source of actions and values for the policy to imitate: a teacher or a tree search."""

    def advise(self, rollout: Rollout, weights: Params, progress: Progress) -> Advice | None:
        """The targets for a rollout, or None once there are no more. `weights` are the learner's own."""


def imitation_loss(params: Params, outputs: Outputs, batch: OnPolicyBatch) -> Loss:
    """The cross-entropy to each adviser's actions, and the squared distance to its values."""
    total, metrics = jnp.zeros_like(outputs.value), {}
    for name, advice in batch.advice.items():
        action_loss = advice.actions.cross_entropy(outputs.distribution)
        value_loss = jnp.square(outputs.value - advice.value)
        total += advice.action_weight * action_loss + advice.value_weight * value_loss
        metrics[f"{name}_action_loss"] = action_loss
        metrics[f"{name}_value_loss"] = value_loss
        metrics[f"{name}_weight"] = advice.action_weight
    return Loss(total, metrics)


def has_critic(policy: Policy) -> bool:
    """Whether `run_actor_critic` can run this policy."""
    return isinstance(policy, PreprocessedPolicy) and isinstance(policy.policy, ActorCriticPolicy)


def run_actor_critic(policy: Policy, weights: Params, obs: Observation, rnn: RNNState) -> Outputs:
    """An on-policy agent's outputs for raw observations, with the value in the environment's units of reward."""
    assert isinstance(policy, PreprocessedPolicy)
    outputs: Outputs = policy.policy.forward(weights, policy.preprocessor(weights, obs), rnn)
    return outputs._replace(value=outputs.value * spread(weights["reward_scale"]))
