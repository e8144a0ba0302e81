"""Soft actor-critic (Haarnoja et al. 2018), and its form for discrete actions (Christodoulou 2019).

DroQ and TQC are settings of the critics.
"""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from oarlock.agents.context import Context
from oarlock.agents.off_policy.learner import OffPolicyLearner
from oarlock.agents.off_policy.method import Keys
from oarlock.agents.off_policy.settings import OffPolicy, require_bounded_box
from oarlock.core.errors import OarlockError
from oarlock.core.settings import Positive
from oarlock.core.types import MASK, ActionShape, Array, Loss, Observation, Tree
from oarlock.maths import normalizers
from oarlock.maths.distributions import uniform_actions
from oarlock.networks.critics import cautious, pool, regression
from oarlock.networks.heads import Actor, SquashedActor
from oarlock.replay.sampling import Transitions


@dataclass(frozen=True)
class SAC(OffPolicy):
    temperature: Positive
    learn_temperature: bool
    target_entropy: float | None

    def learner(self, context: Context) -> OffPolicyLearner:
        actions = context.task.actions.shape
        if len(actions.choices) == actions.size == 1 and self.quantiles == 1:
            return OffPolicyLearner(self, context, DiscreteSoftActorCritic(self, actions))
        if len(actions.choices) == actions.size == 1 and context.agent_name == "sac":
            raise OarlockError(f"SAC drives the actions {context.task.actions.space} only with agent.quantiles=1.")
        require_bounded_box(context)
        return OffPolicyLearner(self, context, SoftActorCritic(self, actions))


@dataclass(frozen=True)
class SACPolicy:
    actor: Any
    observation_clip: float
    raw_observation_clip: float | None

    def initial_carry(self, n: int) -> Tree:
        return ()

    def act(
        self, params: Tree, carry: Tree, obs: Observation, first: Array, keys: Array, greedy: bool
    ) -> tuple[Array, Tree, dict[str, Array]]:
        obs = normalizers.normalize(params["normalizer"], obs, self.observation_clip, self.raw_observation_clip)
        distribution = self.actor.apply(params["actor"], obs)
        if greedy:
            return distribution.mode(), carry, {}
        random = uniform_actions(keys, self.actor.actions, obs.get(MASK))
        return jnp.where(params.get("warming_up", False), random, distribution.sample(keys)), carry, {}


class _Soft:
    """The temperature, alpha, which prices entropy and is learned so that the entropy meets a target."""

    with_targets: tuple[str, ...] = ("critic",)

    def __init__(self, settings: SAC, actor: Any, outputs: int, usual_entropy: float) -> None:
        self.settings, self.actor, self.critics = settings, actor, settings.make_critics(outputs)
        self.policy = SACPolicy(actor, settings.observation_clip, settings.raw_observation_clip)
        self.target_entropy = usual_entropy if settings.target_entropy is None else settings.target_entropy

    def initialize(self, key: Array, obs: Observation) -> dict[str, Tree]:
        actor_key, critic_key = jax.random.split(key)
        size, choices = self.actor.actions
        critic = self.critics.init(critic_key, obs, None if choices else jnp.zeros((1, size)))
        params = {"actor": self.actor.init(actor_key, obs), "critic": critic}
        if self.settings.learn_temperature:
            params["temperature"] = {"log_alpha": jnp.float32(math.log(self.settings.temperature))}
        return params

    def alpha(self, params: Tree) -> Array:
        if self.settings.learn_temperature:
            return jnp.exp(params["temperature"]["log_alpha"])
        return self.settings.temperature

    def with_temperature_loss(self, params: Tree, value: Array, entropy: Array, target: Array) -> Loss:
        """From the value and entropy [batch] of the actor's own choices."""
        alpha = self.alpha(params)
        actor_loss = -value - stop_gradient(alpha) * entropy
        temperature_loss = alpha * stop_gradient(entropy - target)
        statistics = {"actor_loss": actor_loss, "entropy": entropy, "alpha": jnp.full_like(entropy, alpha)}
        if self.settings.learn_temperature:
            return actor_loss + temperature_loss, statistics | {"temperature_loss": temperature_loss}
        return actor_loss, statistics


class SoftActorCritic(_Soft):
    def __init__(self, settings: SAC, actions: ActionShape) -> None:
        super().__init__(settings, SquashedActor(settings.network.clone(), actions), settings.quantiles, -actions.size)

    def critic_loss(self, params: Tree, targets: Tree, batch: Transitions, keys: Keys) -> Loss:
        action, log_prob = self.actor.apply(params["actor"], batch.next_obs).sample_with_log_prob(keys.next_action)
        next_values = self.critics(targets["critic"], batch.next_obs, action, keys.next_value)
        soft_value = cautious(next_values, self.settings.dropped_quantiles) - self.alpha(params) * log_prob[:, None]
        values = self.critics(params["critic"], batch.obs, batch.action, keys.value)
        return regression(values, self.settings.target(batch, soft_value))

    def actor_loss(self, params: Tree, batch: Transitions, keys: Keys) -> Loss:
        action, log_prob = self.actor.apply(params["actor"], batch.obs).sample_with_log_prob(keys.new_action)
        values = self.critics(stop_gradient(params["critic"]), batch.obs, action, keys.new_value)
        value = pool(values.mean(axis=-1), self.settings.actor_follows)
        return self.with_temperature_loss(params, value, -log_prob, self.target_entropy)


class DiscreteSoftActorCritic(_Soft):
    """The critics value every action at once, so expectations are sums and nothing is sampled."""

    def __init__(self, settings: SAC, actions: ActionShape) -> None:
        (choices,) = actions.choices
        super().__init__(settings, Actor(settings.network.clone(), actions), choices, 0.5 * math.log(choices))

    def critic_loss(self, params: Tree, targets: Tree, batch: Transitions, keys: Keys) -> Loss:
        policy = self.actor.apply(params["actor"], batch.next_obs)
        next_values = self.critics(targets["critic"], batch.next_obs, None, keys.next_value).min(axis=0)
        soft_value = policy.expect(next_values) + self.alpha(params) * policy.entropy()
        values = self.critics(params["critic"], batch.obs, None, keys.value)
        taken = jnp.sum(values * jax.nn.one_hot(batch.action[:, 0], values.shape[-1]), axis=-1, keepdims=True)
        return regression(taken, self.settings.target(batch, soft_value[:, None]))

    def actor_loss(self, params: Tree, batch: Transitions, keys: Keys) -> Loss:
        policy = self.actor.apply(params["actor"], batch.obs)
        values = self.critics(stop_gradient(params["critic"]), batch.obs, None, keys.value)
        value = policy.expect(pool(values, self.settings.actor_follows))
        target: Array = self.target_entropy
        if MASK in batch.obs:  # the same share of the most that the legal actions allow
            legal = jnp.maximum(batch.obs[MASK].sum(axis=-1), 1)
            target = target * jnp.log(legal) / math.log(max(2, values.shape[-1]))
        return self.with_temperature_loss(params, value, policy.entropy(), target)
