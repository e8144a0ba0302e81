"""Proximal policy optimization (Schulman et al. 2017). Equation numbers are those of arXiv:1707.06347."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

import jax
import jax.numpy as jnp
from pydantic import Field

from oarlock.core.errors import OarlockError
from oarlock.core.settings import Count, NonNegative, Positive
from oarlock.core.types import Array, Loss, Observation, Params, Rollout, Tree
from oarlock.learners.context import Context
from oarlock.learners.learner import chosen_method
from oarlock.learners.method import Objective
from oarlock.learners.on_policy.learner import OnPolicyLearner
from oarlock.learners.on_policy.method import ActorCriticPolicy, OnPolicyBatch, OnPolicyMethod, Outputs
from oarlock.learners.on_policy.recurrence import has_memory
from oarlock.learners.on_policy.settings import OnPolicySettings
from oarlock.maths.losses import kl_estimate
from oarlock.maths.returns import gae
from oarlock.networks.heads import Actor, Value
from oarlock.networks.memory import Memory, Recurrent, RNNState


@dataclass(frozen=True, kw_only=True)
class PPO(OnPolicySettings):
    """The keys of conf/agent/ppo.yaml."""

    clip: Positive
    value_clip: Positive | None
    value_weight: NonNegative
    entropy_weight: NonNegative
    entropy_floor: Annotated[float, Field(allow_inf_nan=False)] | None
    initial_std: Positive
    memory: Literal["none", "lstm", "gru"]
    memory_size: Annotated[Count, Field(le=8192)]
    critic: dict[str, Any]
    method: OnPolicyMethod | None = None

    fixed_on_resume: ClassVar = (*OnPolicySettings.fixed_on_resume, "memory", "memory_size", "critic.optimizer")

    def learner(self, context: Context) -> OnPolicyLearner:
        method = chosen_method(self.method or ProximalPolicyOptimization(), OnPolicyMethod, self)
        learner = OnPolicyLearner(self, context, method)
        if self.memory != "none" and not has_memory(method):
            raise OarlockError(f"agent.memory={self.memory} has no effect, as the method's policy has no carry.")
        if self.critic and "critic" not in learner.weights():
            raise OarlockError("agent.critic has no effect, as the method has no weights named critic.")
        return learner


@dataclass(frozen=True)
class PPOPolicy(ActorCriticPolicy):
    """An actor and a critic with separate hidden layers. If there is a memory, both read its output too."""

    actor: Actor
    critic: Value
    memory: Memory | None = None

    def initial_carry(self, n: int) -> Tree:
        return self.memory.cell.initial_carry(n) if self.memory else ()

    def forward(self, params: Params, obs: Observation, rnn: RNNState) -> Outputs:
        carry: Tree = ()
        if self.memory:
            obs, carry = self.memory.apply(params["memory"], obs, rnn)
        distribution, actor_features = self.actor.apply_with_features(params["actor"], obs)
        value, critic_features = self.critic.apply_with_features(params["critic"], obs)
        return Outputs(distribution, value, actor_features, critic_features, carry)


class ProximalPolicyOptimization(OnPolicyMethod):
    """PPO's maths (Schulman et al. 2017), with the equation numbers of arXiv:1707.06347.

    Its weights are `actor` and `critic`, with `encoder` and `memory` if the run has those. One objective, `loss`,
    trains them all.
    """

    settings_type = PPO
    settings: PPO
    policy: PPOPolicy

    def setup(self) -> None:
        settings = self.settings
        actor = Actor(settings.actor_torso(), self.context.task.actions.shape, settings.initial_std)
        memory = None if settings.memory == "none" else Memory(Recurrent(settings.memory, settings.memory_size))
        self.policy = PPOPolicy(actor, Value(settings.critic_torso()), memory)
        self.acting_weights = ("encoder", "memory", "actor", "critic")

    def init(self, key: Array, obs: Observation) -> Params:
        params = super().init(key, obs)
        obs = self.encode(params, obs)
        if memory := self.policy.memory:
            rnn = RNNState(self.policy.initial_carry(1), jnp.ones(1, bool))
            (obs, _), params["memory"] = memory.init_with_output(jax.random.fold_in(key, 3), obs, rnn)
        actor_key, critic_key = jax.random.split(key)
        params["actor"] = self.policy.actor.init(actor_key, obs)
        params["critic"] = self.policy.critic.init(critic_key, obs)
        return params

    def objectives(self) -> list[Objective]:
        return [Objective(self.loss, trains=self.acting_weights)]

    def optimizer_changes(self, weights: str) -> Mapping[str, Any]:
        return self.settings.critic if weights == "critic" else {}

    def advantages(self, rollout: Rollout, value: Array, next_value: Array) -> Array:
        """Generalized advantage estimation (eq. 11 and 12). All shapes are [time, column]."""
        gamma, lambda_ = self.settings.gamma, self.settings.gae_lambda
        return gae(rollout.reward, value, next_value, rollout.terminated, rollout.truncated, gamma, lambda_)

    def loss(self, params: Params, outputs: Outputs, batch: OnPolicyBatch) -> Loss:
        """The whole loss (eq. 9, with the sign reversed): policy loss + c1 * value loss - c2 * entropy."""
        settings = self.settings
        log_ratio = outputs.distribution.log_prob(batch.action) - batch.old_log_prob
        ratio = jnp.exp(log_ratio)
        policy_loss = self.policy_loss(ratio, batch.advantage)
        value_loss = self.value_loss(outputs.value, batch.old_value, batch.value_target)
        entropy = outputs.distribution.entropy()
        total = policy_loss + settings.value_weight * value_loss - settings.entropy_weight * entropy
        metrics = {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            "kl": kl_estimate(log_ratio),
            "clip_fraction": jnp.abs(ratio - 1) > settings.clip,
        }
        if settings.entropy_floor is not None:
            metrics["entropy_floor_loss"] = jnp.maximum(0.0, settings.entropy_floor - entropy)
            total += metrics["entropy_floor_loss"]
        return Loss(total, metrics)

    def policy_loss(self, ratio: Array, advantage: Array) -> Array:
        """The clipped surrogate objective (eq. 7), negated. `ratio` is pi(a|s) / pi_old(a|s). All shapes [batch]."""
        clipped_ratio = jnp.clip(ratio, 1 - self.settings.clip, 1 + self.settings.clip)
        return -jnp.minimum(ratio * advantage, clipped_ratio * advantage)

    def value_loss(self, value: Array, old_value: Array, target: Array) -> Array:
        """Half the squared error. Moving further than `agent.value_clip` from the old value gains nothing."""
        error = jnp.square(value - target)
        if limit := self.settings.value_clip:
            clipped_value = old_value + jnp.clip(value - old_value, -limit, limit)
            error = jnp.maximum(error, jnp.square(clipped_value - target))
        return 0.5 * error
