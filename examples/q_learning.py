"""A new off-policy agent with no actor: double DQN (van Hasselt et al. 2016). conf/agent/q_learning.yaml names it.

oarlock train --config-dir conf agent=q_learning env=CartPole-v1 total_steps=3e4
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import optax

from oarlock import OarlockError
from oarlock.extend import (
    ActionShape,
    Array,
    Critics,
    Loss,
    Objective,
    Observation,
    OffPolicyBatch,
    OffPolicyMethod,
    Params,
    Policy,
    Progress,
    QFunction,
    Tree,
    split_keys,
    uniform_actions,
)


def best_action(values: Array, obs: Observation) -> Array:
    """The legal action [batch, 1] with the highest of the values [batch, action]."""
    return jnp.where(obs.get("action_mask", 1), values, -jnp.inf).argmax(axis=-1, keepdims=True)


@dataclass(frozen=True)
class EpsilonGreedy(Policy):
    """Rollouts, evaluation, videos, saved models and export all act through this."""

    q: Critics
    actions: ActionShape

    def act(
        self, params: Params, carry: Tree, obs: Observation, first: Array, keys: Array, greedy: bool
    ) -> tuple[Array, Tree, dict[str, Array]]:
        best = best_action(self.q(params["q"], obs)[0], obs)
        if greedy:
            return best, carry, {}
        coin_keys, action_keys = split_keys(keys, 2)
        coin = jax.vmap(jax.random.uniform)(coin_keys)
        explores = params.get("warming_up", False) | (coin < params.get("epsilon", 0))
        random = uniform_actions(action_keys, self.actions, obs.get("action_mask"))
        return jnp.where(explores[:, None], random, best), carry, {}


@dataclass
class DoubleDQN(OffPolicyMethod):
    final_epsilon: float = 0.05
    exploration_share: float = 0.2  # of the run, over which epsilon falls from 1

    acting_weights = ("q",)
    target_weights = ("q",)

    def setup(self) -> None:
        actions = self.context.task.actions.shape
        if not len(actions.choices) == actions.size == 1:
            raise OarlockError("Q-learning needs an environment with Discrete actions.")
        self.q = self.make_critics(outputs=actions.choices[0])
        self.policy = EpsilonGreedy(self.q, actions)

    def init(self, key: Array, obs: Observation) -> Params:
        params = super().init(key, obs)
        return params | {"q": self.q.init(key, self.encode(params, obs))}

    def objectives(self) -> list[Objective]:
        return [Objective(self.td_loss, trains=("q", "encoder"))]

    def q_function(self) -> QFunction:
        return QFunction(self.q, weights="q")

    def scheduled_values(self, progress: Progress) -> dict[str, float]:
        return {"epsilon": max(self.final_epsilon, 1 - progress.fraction / self.exploration_share)}

    def td_loss(self, params: Params, targets: Params, batch: OffPolicyBatch) -> Loss:
        next_action = best_action(self.values(params, batch.next_obs), batch.next_obs)
        next_value = jnp.take_along_axis(self.values(targets, batch.next_obs), next_action, axis=-1)[:, 0]
        q = jnp.take_along_axis(self.values(params, batch.obs), batch.action, axis=-1)[:, 0]
        loss = optax.huber_loss(q - self.as_target(batch.reward + batch.discount * next_value))
        return Loss(loss, {"td_loss": loss, "q_mean": q})

    def values(self, params: Params, obs: Observation) -> Array:
        """The value of each action, [batch, action]. The ensemble has just one member."""
        return self.q(params["q"], self.encode(params, obs))[0]
