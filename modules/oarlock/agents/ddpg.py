"""Deep deterministic policy gradient (Lillicrap et al. 2016). TD3 (Fujimoto et al. 2018) is a setting of it.

Equation numbers are those of arXiv:1509.02971, and for TD3 those of arXiv:1802.09477.
"""

import math
from dataclasses import dataclass
from typing import Annotated, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import Field

from oarlock.agents.off_policy import OffPolicy, critic_metrics, require_bounded_box
from oarlock.core.protocols import Policy
from oarlock.core.settings import NonNegative, Share
from oarlock.core.types import Array, Loss, Observation, Params, Tree
from oarlock.learners.context import Context
from oarlock.learners.method import Objective
from oarlock.learners.off_policy.method import OffPolicyBatch, OffPolicyMethod
from oarlock.maths.distributions import normal, split_keys, uniform_actions
from oarlock.maths.losses import quantile_huber
from oarlock.networks.critics import QFunction, clipped_double_q, pool, truncated_quantiles
from oarlock.networks.heads import DeterministicActor


@dataclass(frozen=True, kw_only=True)
class DDPG(OffPolicy):
    """The keys of conf/agent/ddpg.yaml."""

    noise_std: NonNegative
    noise_correlation: Annotated[float, Field(ge=0, lt=1)]
    random_actions: Share
    action_penalty: NonNegative
    target_actor: bool
    target_noise_std: NonNegative
    target_noise_clip: NonNegative

    fixed_on_resume: ClassVar = (*OffPolicy.fixed_on_resume, "target_actor")

    def default_method(self, context: Context) -> OffPolicyMethod:
        return DeepDeterministicPolicyGradient()


@dataclass(frozen=True)
class DDPGPolicy(Policy):
    """The actor's action plus noise (eq. 7), or now and then a uniformly random action.

    The carry is the last noise. With correlation, the noise is an Ornstein-Uhlenbeck process of unit variance.
    """

    actor: DeterministicActor
    noise_std: float
    noise_correlation: float
    random_actions: float

    def initial_carry(self, n: int) -> Tree:
        return np.zeros((n, self.actor.actions.size), np.float32)

    def act(
        self, params: Params, carry: Tree, obs: Observation, first: Array, keys: Array, greedy: bool
    ) -> tuple[Array, Tree, dict[str, Array]]:
        action = self.actor.apply(params["actor"], obs)
        if greedy:
            return action, carry, {}
        noise_keys, coin_keys, random_keys = split_keys(keys, 3)
        fresh_noise, rho = normal(noise_keys, self.actor.actions.size), self.noise_correlation
        noise = jnp.where(first[:, None], fresh_noise, rho * carry + math.sqrt(1 - rho**2) * fresh_noise)
        action = jnp.clip(action + self.noise_std * noise, -1, 1)
        at_random = params.get("warming_up", False) | (jax.vmap(jax.random.uniform)(coin_keys) < self.random_actions)
        return jnp.where(at_random[:, None], uniform_actions(random_keys, self.actor.actions), action), noise, {}


class DeepDeterministicPolicyGradient(OffPolicyMethod):
    """The maths of DDPG and TD3, with the equation numbers of arXiv:1509.02971 and of arXiv:1802.09477.

    Its networks are `self.actor`, a `DeterministicActor`, and `self.critics`, a `Critics`. `critic_loss` trains the
    weights `critic` and any encoder and memory, and `actor_loss` trains the weights `actor`.
    """

    settings_type = DDPG
    settings: DDPG
    # A stream's place in this tuple decides its numbers, and these are the places that SAC's streams have.
    key_streams = ("next_action", "next_value", "value", "new_action", "new_value")
    acting_weights = ("actor",)

    def setup(self) -> None:
        require_bounded_box(self.context)
        settings = self.settings
        self.actor = DeterministicActor(settings.actor_torso(), self.context.task.actions.shape)
        self.critics = self.make_critics(settings.quantiles)
        self.policy = DDPGPolicy(self.actor, settings.noise_std, settings.noise_correlation, settings.random_actions)
        self.target_weights = ("critic", "actor") if settings.target_actor else ("critic",)

    def init(self, key: Array, obs: Observation) -> Params:
        params = super().init(key, obs)
        obs = self.encode(params, obs)
        actor_key, critic_key = jax.random.split(key)
        params["actor"] = self.actor.init(actor_key, obs)
        params["critic"] = self.critics.init(critic_key, obs, self.context.task.actions.zeros(1))
        return params

    def objectives(self) -> list[Objective]:
        return [
            Objective(self.critic_loss, trains=("critic", "encoder", "memory")),  # as in Yarats et al. 2019
            Objective(self.actor_loss, trains=("actor",), every=self.settings.policy_delay),
        ]

    def q_function(self) -> QFunction:
        return QFunction(self.critics)

    def critic_loss(self, params: Params, targets: Params, batch: OffPolicyBatch) -> Loss:
        """The error of Q(s, a) towards y = r + gamma * Q_target(s', a') (eq. 4 and 5), as the mean over the critics."""
        next_value = self.next_value(params, targets, batch)
        target = self.as_target(batch.reward[:, None] + batch.discount[:, None] * next_value)
        q = self.critics(params["critic"], self.encode(params, batch.obs), batch.action, batch.keys["value"])
        loss = self.td_loss(q, target).mean(axis=(0, 2))
        return Loss(loss, critic_metrics(loss, q, target))

    def next_value(self, params: Params, targets: Params, batch: OffPolicyBatch) -> Array:
        """Q_target(s', a') as [batch, n], with TD3's smoothed a' (its eq. 14) and its lowest critic (its eq. 10).

        n is 1, or with `agent.quantiles` the number of quantiles that are kept.
        """
        settings, next_obs = self.settings, self.encode(targets, batch.next_obs)
        action = self.actor.apply(targets["actor"] if settings.target_actor else params["actor"], next_obs)
        if settings.target_noise_std:
            noise = settings.target_noise_std * normal(batch.keys["next_action"], action.shape[-1])
            noise = jnp.clip(noise, -settings.target_noise_clip, settings.target_noise_clip)
            action = jnp.clip(action + noise, -1, 1)
        q = self.critics(targets["critic"], next_obs, action, batch.keys["next_value"])
        return truncated_quantiles(q, settings.dropped_quantiles) if settings.quantiles > 1 else clipped_double_q(q)

    def td_loss(self, q: Array, target: Array) -> Array:
        """The loss of each value in `q` [critic, batch, 1] for its `target` [batch, 1]: half the squared error.

        With `agent.quantiles`, the last axes hold quantiles, and the loss is that of quantile regression.
        """
        return quantile_huber(q, target) if self.settings.quantiles > 1 else 0.5 * jnp.square(q - target)

    def actor_loss(self, params: Params, targets: Params, batch: OffPolicyBatch) -> Loss:
        """-Q(s, mu(s)), whose gradient is the deterministic policy gradient (eq. 6), plus the action penalty."""
        obs = self.encode(params, batch.obs)
        action = self.actor.apply(params["actor"], obs)
        q = self.critics(params["critic"], obs, action, batch.keys["new_value"])
        value = pool(q.mean(axis=-1), self.settings.actor_follows)
        loss = -value + self.settings.action_penalty * jnp.square(action).mean(axis=-1)
        return Loss(loss, {"actor_loss": loss})
