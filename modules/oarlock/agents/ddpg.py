"""Deep deterministic policy gradient (Lillicrap et al. 2016). TD3 (Fujimoto et al. 2018) is a setting of it."""

import math
from dataclasses import dataclass
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from pydantic import Field

from oarlock.agents.context import Context
from oarlock.agents.off_policy.learner import OffPolicyLearner
from oarlock.agents.off_policy.method import Keys
from oarlock.agents.off_policy.settings import OffPolicy, require_bounded_box
from oarlock.core.settings import NonNegative, Share
from oarlock.core.types import ActionShape, Array, Loss, Observation, Tree
from oarlock.maths import normalizers
from oarlock.maths.distributions import normal, split_keys, uniform_actions
from oarlock.networks.critics import cautious, pool, regression
from oarlock.networks.heads import DeterministicActor
from oarlock.replay.sampling import Transitions


@dataclass(frozen=True)
class DDPG(OffPolicy):
    noise_std: NonNegative
    noise_correlation: Annotated[float, Field(ge=0, lt=1)]
    random_actions: Share
    action_penalty: NonNegative
    target_actor: bool
    target_noise_std: NonNegative
    target_noise_clip: NonNegative

    def learner(self, context: Context) -> OffPolicyLearner:
        require_bounded_box(context)
        return OffPolicyLearner(self, context, DeterministicActorCritic(self, context.task.actions.shape))


@dataclass(frozen=True)
class DDPGPolicy:
    """The carry is the last noise. With correlation, it is an Ornstein-Uhlenbeck process of unit variance."""

    actor: DeterministicActor
    observation_clip: float
    raw_observation_clip: float | None
    noise_std: float
    noise_correlation: float
    random_actions: float

    def initial_carry(self, n: int) -> Tree:
        return np.zeros((n, self.actor.actions.size), np.float32)

    def act(
        self, params: Tree, carry: Tree, obs: Observation, first: Array, keys: Array, greedy: bool
    ) -> tuple[Array, Tree, dict[str, Array]]:
        obs = normalizers.normalize(params["normalizer"], obs, self.observation_clip, self.raw_observation_clip)
        action: Array = self.actor.apply(params["actor"], obs)
        if greedy:
            return action, carry, {}
        noise_keys, coin_keys, random_keys = split_keys(keys, 3)
        noise, rho = normal(noise_keys, self.actor.actions.size), self.noise_correlation
        noise = jnp.where(first[:, None], noise, rho * carry + math.sqrt(1 - rho**2) * noise)
        action = jnp.clip(action + self.noise_std * noise, -1, 1)
        at_random = params.get("warming_up", False) | (jax.vmap(jax.random.uniform)(coin_keys) < self.random_actions)
        return jnp.where(at_random[:, None], uniform_actions(random_keys, self.actor.actions), action), noise, {}


class DeterministicActorCritic:
    def __init__(self, settings: DDPG, actions: ActionShape) -> None:
        self.settings, self.critics = settings, settings.make_critics(settings.quantiles)
        self.actor = DeterministicActor(settings.network.clone(), actions)
        self.with_targets: tuple[str, ...] = ("critic", "actor") if settings.target_actor else ("critic",)
        exploration = settings.noise_std, settings.noise_correlation, settings.random_actions
        self.policy = DDPGPolicy(self.actor, settings.observation_clip, settings.raw_observation_clip, *exploration)

    def initialize(self, key: Array, obs: Observation) -> dict[str, Tree]:
        actor_key, critic_key = jax.random.split(key)
        action = jnp.zeros((1, self.actor.actions.size))
        return {"actor": self.actor.init(actor_key, obs), "critic": self.critics.init(critic_key, obs, action)}

    def critic_loss(self, params: Tree, targets: Tree, batch: Transitions, keys: Keys) -> Loss:
        settings = self.settings
        action: Array = self.actor.apply(targets.get("actor", params["actor"]), batch.next_obs)
        if settings.target_noise_std:
            noise = settings.target_noise_std * normal(keys.next_action, action.shape[-1])
            action = jnp.clip(action + jnp.clip(noise, -settings.target_noise_clip, settings.target_noise_clip), -1, 1)
        next_values = self.critics(targets["critic"], batch.next_obs, action, keys.next_value)
        values = self.critics(params["critic"], batch.obs, batch.action, keys.value)
        return regression(values, settings.target(batch, cautious(next_values, settings.dropped_quantiles)))

    def actor_loss(self, params: Tree, batch: Transitions, keys: Keys) -> Loss:
        action: Array = self.actor.apply(params["actor"], batch.obs)
        values = self.critics(stop_gradient(params["critic"]), batch.obs, action, keys.new_value)
        loss = -pool(values.mean(axis=-1), self.settings.actor_follows)
        loss += self.settings.action_penalty * jnp.square(action).mean(axis=-1)
        return loss, {"actor_loss": loss}
