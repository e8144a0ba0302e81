"""Soft actor-critic (Haarnoja et al. 2018), and its form for discrete actions (Christodoulou 2019).

Equation numbers are those of arXiv:1812.05905 and of arXiv:1910.07207. DroQ and TQC are settings of the critics.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient
from pydantic import Field

from oarlock.agents.off_policy import OffPolicy, critic_metrics, require_bounded_box
from oarlock.core.errors import OarlockError
from oarlock.core.protocols import Policy
from oarlock.core.settings import Count, NonNegative, Positive
from oarlock.core.types import MASK, Array, Loss, Observation, Params, Tree
from oarlock.learners.context import Context
from oarlock.learners.method import Objective
from oarlock.learners.off_policy.method import OffPolicyBatch, OffPolicyMethod
from oarlock.maths.categorical import Support
from oarlock.maths.distributions import Categoricals, Distribution, SquashedGaussian, uniform_actions
from oarlock.maths.held_noise import HeldNoise
from oarlock.maths.losses import quantile_huber
from oarlock.networks.critics import (
    CategoricalCritics,
    QFunction,
    clipped_double_q,
    of_action,
    pool,
    truncated_quantiles,
)
from oarlock.networks.heads import Actor, SquashedActor


@dataclass(frozen=True, kw_only=True)
class SAC(OffPolicy):
    """The keys of conf/agent/sac.yaml."""

    temperature: Positive
    learn_temperature: bool
    target_entropy: float | None
    temperature_learning_rate: NonNegative | None = None
    target_entropy_scale: NonNegative = 1.0
    atoms: Annotated[Count, Field(le=1000)] = 1
    atom_range: tuple[float, float] = (-5.0, 5.0)
    noise_hold_steps: Annotated[Count, Field(le=1000)] = 1
    backup_entropy: bool = True

    fixed_on_resume: ClassVar = (
        *OffPolicy.fixed_on_resume,
        "learn_temperature",
        "atoms",
        "atom_range",
        "noise_hold_steps",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.atom_range[0] >= self.atom_range[1]:
            raise OarlockError(f"agent.atom_range={list(self.atom_range)} must be [lowest,highest].")
        if self.atoms > 1 and self.quantiles > 1:
            raise OarlockError("A critic has atoms or quantiles, not both. Set agent.atoms=1 or agent.quantiles=1.")
        if self.method and isinstance(self.method, CategoricalSoftActorCritic) != (self.atoms > 1):
            raise OarlockError(
                "agent.atoms must be above 1 if agent.method builds on CategoricalSoftActorCritic, and 1 if it does "
                f"not. It is {self.atoms}."
            )

    def default_method(self, context: Context) -> OffPolicyMethod:
        actions = context.task.actions
        is_one_choice = len(actions.shape.choices) == actions.shape.size == 1
        if is_one_choice and self.quantiles > 1 and context.agent_name == "sac":
            raise OarlockError(f"SAC drives the actions {actions.space} only with agent.quantiles=1.")
        if self.atoms > 1:
            return CategoricalDiscreteSoftActorCritic() if is_one_choice else CategoricalSoftActorCritic()
        return DiscreteSoftActorCritic() if is_one_choice and self.quantiles == 1 else SoftActorCritic()


@dataclass(frozen=True)
class SACPolicy(Policy):
    """Samples from the actor's distribution, or uniformly during warm-up."""

    actor: SquashedActor | Actor

    def act(
        self, params: Params, carry: Tree, obs: Observation, first: Array, keys: Array, greedy: bool
    ) -> tuple[Array, Tree, dict[str, Array]]:
        distribution = self.actor.apply(params["actor"], obs)
        if greedy:
            return distribution.mode(), carry, {}
        random = uniform_actions(keys, self.actor.actions, obs.get(MASK))
        return jnp.where(params.get("warming_up", False), random, distribution.sample(keys)), carry, {}

    def action_distribution(
        self, params: Params, carry: Tree, obs: Observation, first: Array
    ) -> Distribution | SquashedGaussian:
        return self.actor.apply(params["actor"], obs)


@dataclass(frozen=True)
class HeldNoisePolicy(Policy):
    """Samples from the actor's distribution, with noise that is kept for up to `longest` steps."""

    actor: SquashedActor
    longest: int

    def initial_carry(self, n: int) -> Tree:
        return HeldNoise.none(n, self.actor.actions.size)._asdict()

    def act(
        self, params: Params, carry: Tree, obs: Observation, first: Array, keys: Array, greedy: bool
    ) -> tuple[Array, Tree, dict[str, Array]]:
        distribution = self.actor.apply(params["actor"], obs)
        if greedy:
            return distribution.mode(), carry, {}
        held = HeldNoise(**carry).advance(keys, first, self.longest)
        action, _ = distribution.from_noise(held.noise)
        random = uniform_actions(keys, self.actor.actions)
        return jnp.where(params.get("warming_up", False), random, action), held._asdict(), {}

    def action_distribution(self, params: Params, carry: Tree, obs: Observation, first: Array) -> SquashedGaussian:
        return self.actor.apply(params["actor"], obs)


class SoftActorCritic(OffPolicyMethod):
    """SAC's maths for continuous actions (Haarnoja et al. 2018), with the equation numbers of arXiv:1812.05905.

    Its networks are `self.actor`, a `SquashedActor`, and `self.critics`, a `Critics`. Its weights are `actor`, `critic`
    and `temperature`. `critic_loss` trains the critics and any encoder and memory, and `actor_loss` trains the rest.
    Its key streams are `next_action`, `next_value`, `value`, `new_action` and `new_value`.
    """

    settings_type = SAC
    settings: SAC
    key_streams = ("next_action", "next_value", "value", "new_action", "new_value")
    acting_weights = ("actor",)
    target_weights = ("critic",)

    def setup(self) -> None:
        actions = self.context.task.actions.shape
        if self.settings.method and len(actions.choices) == actions.size == 1:
            raise OarlockError("For Discrete actions, agent.method must build on DiscreteSoftActorCritic.")
        require_bounded_box(self.context)
        self.actor = SquashedActor(self.settings.actor_torso(), actions)
        self.critics = self.make_critics(self.settings.quantiles)
        hold = self.settings.noise_hold_steps
        self.policy = HeldNoisePolicy(self.actor, hold) if hold > 1 else SACPolicy(self.actor)

    def init(self, key: Array, obs: Observation) -> Params:
        params = super().init(key, obs)
        obs, actions = self.encode(params, obs), self.context.task.actions
        actor_key, critic_key = jax.random.split(key)
        params["actor"] = self.actor.init(actor_key, obs)
        params["critic"] = self.critics.init(critic_key, obs, None if actions.shape.choices else actions.zeros(1))
        if self.settings.learn_temperature:
            params["temperature"] = {"log_alpha": jnp.float32(math.log(self.settings.temperature))}
        return params

    def objectives(self) -> list[Objective]:
        temperature = ("temperature",) if self.settings.learn_temperature else ()
        return [
            Objective(self.critic_loss, trains=("critic", "encoder", "memory")),  # as in Yarats et al. 2019
            Objective(self.actor_loss, trains=("actor", *temperature), every=self.settings.policy_delay),
        ]

    def optimizer_changes(self, weights: str) -> Mapping[str, Any]:
        if weights == "temperature" and self.settings.temperature_learning_rate is not None:
            return {"learning_rate": self.settings.temperature_learning_rate}
        return super().optimizer_changes(weights)

    def q_function(self) -> QFunction:
        return QFunction(self.critics)

    def alpha(self, params: Params) -> Array:
        """The temperature, which is the price of entropy in units of reward."""
        if self.settings.learn_temperature:
            return jnp.exp(params["temperature"]["log_alpha"])
        return jnp.float32(self.settings.temperature)

    def backup_alpha(self, params: Params) -> Array:
        """The temperature in the critics' targets, which is 0 without `agent.backup_entropy`."""
        return self.alpha(params) if self.settings.backup_entropy else jnp.float32(0)

    def critic_loss(self, params: Params, targets: Params, batch: OffPolicyBatch) -> Loss:
        """The soft Bellman residual (eq. 5), as the mean over the critics."""
        next_value = self.next_soft_value(params, targets, batch)
        target = self.as_target(batch.reward[:, None] + batch.discount[:, None] * next_value)
        q = self.q_of_batch(params, batch)
        loss = self.td_loss(q, target).mean(axis=(0, 2))
        return Loss(loss, critic_metrics(loss, q, target))

    def next_soft_value(self, params: Params, targets: Params, batch: OffPolicyBatch) -> Array:
        """V(s') = Q_target(s', a') - alpha * log pi(a'|s') for an a' that the actor draws (eq. 3), as [batch, n].

        n is 1, or with `agent.quantiles` the number of quantiles that are kept.
        """
        next_obs = self.encode(targets, batch.next_obs)
        action, log_prob = self.actor.apply(params["actor"], next_obs).sample_with_log_prob(batch.keys["next_action"])
        q = self.critics(targets["critic"], next_obs, action, batch.keys["next_value"])
        if self.settings.quantiles > 1:
            return (
                truncated_quantiles(q, self.settings.dropped_quantiles) - self.backup_alpha(params) * log_prob[:, None]
            )
        return clipped_double_q(q) - self.backup_alpha(params) * log_prob[:, None]

    def q_of_batch(self, params: Params, batch: OffPolicyBatch) -> Array:
        """Q(s, a) for the stored actions, as [critic, batch, quantiles]."""
        return self.critics(params["critic"], self.encode(params, batch.obs), batch.action, batch.keys["value"])

    def td_loss(self, q: Array, target: Array) -> Array:
        """The loss of each value in `q` [critic, batch, 1] for its `target` [batch, 1]: half the squared error.

        With `agent.quantiles`, the last axes hold quantiles, and the loss is that of quantile regression.
        """
        return quantile_huber(q, target) if self.settings.quantiles > 1 else 0.5 * jnp.square(q - target)

    def actor_loss(self, params: Params, targets: Params, batch: OffPolicyBatch) -> Loss:
        """alpha * log pi(a|s) - Q(s, a) for an a that the actor draws (eq. 9), plus the temperature's loss."""
        value, entropy = self.value_and_entropy(params, batch)
        alpha = self.alpha(params)
        loss = -value - stop_gradient(alpha) * entropy
        metrics = {"actor_loss": loss, "entropy": entropy, "alpha": alpha}
        if not self.settings.learn_temperature:
            return Loss(loss, metrics)
        temperature_loss = self.temperature_loss(alpha, stop_gradient(entropy), self.target_entropy(batch))
        return Loss(loss + temperature_loss, metrics | {"temperature_loss": temperature_loss})

    def value_and_entropy(self, params: Params, batch: OffPolicyBatch) -> tuple[Array, Array]:
        """Estimates [batch] of the value of the actor's own actions and of its entropy, from one sample each."""
        obs = self.encode(params, batch.obs)
        action, log_prob = self.actor.apply(params["actor"], obs).sample_with_log_prob(batch.keys["new_action"])
        q = self.critics(params["critic"], obs, action, batch.keys["new_value"])
        return pool(q.mean(axis=-1), self.settings.actor_follows), -log_prob

    def temperature_loss(self, alpha: Array, entropy: Array, target_entropy: Array | float) -> Array:
        """Lowers the temperature while the entropy is above its target, and raises it while below (eq. 18)."""
        return alpha * (entropy - target_entropy)

    def target_entropy(self, batch: OffPolicyBatch) -> Array | float:
        """`agent.target_entropy`, or else `agent.target_entropy_scale` times minus the number of action dimensions."""
        chosen, dimensions = self.settings.target_entropy, self.context.task.actions.shape.size
        return -self.settings.target_entropy_scale * dimensions if chosen is None else chosen


class DiscreteSoftActorCritic(SoftActorCritic):
    """SAC's maths for one Discrete action (Christodoulou 2019), with the equation numbers of arXiv:1910.07207.

    `self.actor` is an `Actor`, and the critics value every action at once, so expectations are exact sums.
    """

    def setup(self) -> None:
        actions = self.context.task.actions
        if not len(actions.shape.choices) == actions.shape.size == self.settings.quantiles == 1:
            raise OarlockError(
                f"Discrete SAC needs agent.quantiles=1 and one Discrete action, and has {actions.space}."
            )
        (self.choices,) = actions.shape.choices
        self.actor: Any = Actor(self.settings.actor_torso(), actions.shape)
        self.critics = self.make_critics(self.choices)
        self.policy = SACPolicy(self.actor)

    def next_soft_value(self, params: Params, targets: Params, batch: OffPolicyBatch) -> Array:
        """V(s') = sum over a' of pi(a'|s') * (Q_target(s', a') - alpha * log pi(a'|s')) (eq. 10), as [batch, 1]."""
        next_obs = self.encode(targets, batch.next_obs)
        pi: Categoricals = self.actor.apply(params["actor"], next_obs)
        q = clipped_double_q(self.critics(targets["critic"], next_obs, keys=batch.keys["next_value"]))
        return (pi.expect(q) + self.backup_alpha(params) * pi.entropy())[:, None]

    def q_of_batch(self, params: Params, batch: OffPolicyBatch) -> Array:
        q = self.critics(params["critic"], self.encode(params, batch.obs), keys=batch.keys["value"])
        return of_action(q, batch.action)[..., None]

    def value_and_entropy(self, params: Params, batch: OffPolicyBatch) -> tuple[Array, Array]:
        """The mean value of the actions under the actor's distribution, and its entropy, for eq. 12. Both [batch]."""
        obs = self.encode(params, batch.obs)
        pi: Categoricals = self.actor.apply(params["actor"], obs)
        q = self.critics(params["critic"], obs, keys=batch.keys["value"])
        return pi.expect(pool(q, self.settings.actor_follows)), pi.entropy()

    def target_entropy(self, batch: OffPolicyBatch) -> Array | float:
        """`agent.target_entropy`, or half of the maximum entropy. Under a mask it shrinks as that maximum does."""
        chosen = self.settings.target_entropy
        target = 0.5 * math.log(self.choices) if chosen is None else chosen
        if MASK not in batch.obs:
            return target
        legal_actions = jnp.maximum(batch.obs[MASK].sum(axis=-1), 1)
        return target * jnp.log(legal_actions) / math.log(max(2, self.choices))


class CategoricalSoftActorCritic(SoftActorCritic):
    """SAC whose critics learn a distribution of returns over `agent.atoms` atoms (Bellemare et al. 2017).

    Calling `self.critics` gives the distributions' means, so the actor's loss is unchanged. The critics' loss uses
    `next_distribution` and `logits_of_batch` in place of `next_soft_value`, `q_of_batch` and `td_loss`.
    """

    critics: CategoricalCritics

    def make_critics(self, outputs: int) -> CategoricalCritics:
        """An ensemble of `agent.critics` networks, with a distribution over the atoms for each of `outputs`."""
        settings, support = self.settings, Support(*self.settings.atom_range, self.settings.atoms)
        torso, dropout, scale = settings.critic_torso(), settings.critic_dropout, settings.critic_action_scale
        return CategoricalCritics(torso, settings.critics, outputs, dropout, action_scale=scale, support=support)

    def critic_loss(self, params: Params, targets: Params, batch: OffPolicyBatch) -> Loss:
        """The cross-entropy with the next state's distribution, after a soft Bellman step has moved its atoms."""
        support = self.critics.support
        next_probs, next_entropy = self.next_distribution(params, targets, batch)
        next_values = support.atoms + self.backup_alpha(params) * next_entropy[:, None]
        returns = self.as_target(batch.reward[:, None] + batch.discount[:, None] * next_values)
        target = support.project(returns, stop_gradient(next_probs))

        log_probs = jax.nn.log_softmax(self.logits_of_batch(params, batch))
        loss = -jnp.sum(target * log_probs, axis=-1).mean(axis=0)
        q = support.mean(jnp.exp(log_probs))
        return Loss(loss, critic_metrics(loss, q[..., None], support.mean(target)[:, None]))

    def next_distribution(self, params: Params, targets: Params, batch: OffPolicyBatch) -> tuple[Array, Array]:
        """For an a' that the actor draws: the lower target critic's probabilities [batch, atom], and -log pi(a'|s')."""
        next_obs = self.encode(targets, batch.next_obs)
        action, log_prob = self.actor.apply(params["actor"], next_obs).sample_with_log_prob(batch.keys["next_action"])
        logits = self.critics.logits(targets["critic"], next_obs, action, batch.keys["next_value"])
        return self.critics.lowest_distribution(logits[:, :, 0]), -log_prob

    def logits_of_batch(self, params: Params, batch: OffPolicyBatch) -> Array:
        """The atoms' logits for the stored actions, as [critic, batch, atom]."""
        obs = self.encode(params, batch.obs)
        return self.critics.logits(params["critic"], obs, batch.action, batch.keys["value"])[:, :, 0]


class CategoricalDiscreteSoftActorCritic(CategoricalSoftActorCritic, DiscreteSoftActorCritic):
    """SAC for one Discrete action, with a distribution of returns for each action."""

    def next_distribution(self, params: Params, targets: Params, batch: OffPolicyBatch) -> tuple[Array, Array]:
        """The lower target critic's probabilities [batch, atom], mixed over the actor's actions, and its entropy."""
        next_obs = self.encode(targets, batch.next_obs)
        pi: Categoricals = self.actor.apply(params["actor"], next_obs)
        logits = self.critics.logits(targets["critic"], next_obs, keys=batch.keys["next_value"])
        mixture = jax.vmap(pi.expect, in_axes=-1, out_axes=-1)(self.critics.lowest_distribution(logits))
        return mixture, pi.entropy()

    def logits_of_batch(self, params: Params, batch: OffPolicyBatch) -> Array:
        logits = self.critics.logits(params["critic"], self.encode(params, batch.obs), keys=batch.keys["value"])
        return of_action(logits, batch.action)
