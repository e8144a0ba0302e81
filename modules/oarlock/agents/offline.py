"""Learning from a dataset alone: behaviour cloning, and implicit Q-learning (Kostrikov et al. 2022).

Equation numbers are those of arXiv:2110.06169.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient
from pydantic import Field

from oarlock.agents.off_policy import OffPolicy, critic_metrics, require_one_choice
from oarlock.core.errors import OarlockError
from oarlock.core.protocols import Policy
from oarlock.core.settings import NonNegative, Positive
from oarlock.core.types import Array, Loss, Observation, Params, Tree
from oarlock.learners.context import Context
from oarlock.learners.method import Objective
from oarlock.learners.off_policy.learner import OffPolicyLearner
from oarlock.learners.off_policy.method import OffPolicyBatch, OffPolicyMethod
from oarlock.maths.distributions import Distribution
from oarlock.networks.critics import QFunction, clipped_double_q, of_action
from oarlock.networks.heads import Actor, Value


@dataclass(frozen=True, kw_only=True)
class BC(OffPolicy):
    """The keys of conf/agent/bc.yaml. With another `method`, it is any agent that learns from `env.dataset` alone."""

    learns_from_datasets: ClassVar = True

    def learner(self, context: Context) -> OffPolicyLearner:
        if self.demonstrations or not context.task.dataset:
            raise OarlockError(
                f"agent={context.agent_name} learns from env.dataset alone, and takes no agent.demonstrations. "
                "Record a dataset with: oarlock dataset MODEL --episodes N -o FOLDER."
            )
        return super().learner(context)

    def default_method(self, context: Context) -> OffPolicyMethod:
        return BehaviourCloning()


@dataclass(frozen=True, kw_only=True)
class IQL(BC):
    """The keys of conf/agent/iql.yaml."""

    expectile: Annotated[float, Field(gt=0, lt=1)]
    inverse_temperature: NonNegative
    max_weight: Positive

    def default_method(self, context: Context) -> OffPolicyMethod:
        return ImplicitQLearning()


@dataclass(frozen=True)
class ActorPolicy(Policy):
    """Draws from an actor's distribution, or takes its mode."""

    actor: Actor

    def act(
        self, params: Params, carry: Tree, obs: Observation, first: Array, keys: Array, greedy: bool
    ) -> tuple[Array, Tree, dict[str, Array]]:
        distribution = self.action_distribution(params, carry, obs, first)
        return distribution.mode() if greedy else distribution.sample(keys), carry, {}

    def action_distribution(self, params: Params, carry: Tree, obs: Observation, first: Array) -> Distribution:
        return self.actor.apply(params["actor"], obs)


class BehaviourCloning(OffPolicyMethod):
    """Makes the dataset's actions as likely as possible under `self.actor`, an `Actor` with the weights `actor`."""

    settings_type: ClassVar[type] = BC
    settings: BC
    acting_weights = ("actor",)

    def setup(self) -> None:
        self.actor = Actor(self.settings.actor_torso(), self.context.task.actions.shape)
        self.policy = ActorPolicy(self.actor)

    def init(self, key: Array, obs: Observation) -> Params:
        params = super().init(key, obs)
        return params | {"actor": self.actor.init(key, self.encode(params, obs))}

    def objectives(self) -> list[Objective]:
        return [Objective(self.actor_loss, trains=("actor", "encoder", "memory"))]

    def actor_loss(self, params: Params, targets: Params, batch: OffPolicyBatch) -> Loss:
        """-log pi(a|s), times the action's weight."""
        log_prob = self.actor.apply(params["actor"], self.encode(params, batch.obs)).log_prob(batch.action)
        loss = -stop_gradient(self.action_weight(params, targets, batch)) * log_prob
        return Loss(loss, {"actor_loss": loss, "log_prob": log_prob})

    def action_weight(self, params: Params, targets: Params, batch: OffPolicyBatch) -> Array | float:
        """How much each row's action [batch] counts. Here all count alike."""
        return 1.0


class ImplicitQLearning(BehaviourCloning):
    """IQL's maths (Kostrikov et al. 2022), with the equation numbers of arXiv:2110.06169.

    It clones the actions that have a high advantage, and never values an action that the dataset lacks. Its further
    networks are `self.critics`, a `Critics`, and `self.value`, a `Value`, with the weights `critic` and `value`.
    """

    settings_type = IQL
    settings: IQL
    key_streams = ("value", "target_value")
    target_weights = ("critic",)

    def setup(self) -> None:
        super().setup()
        if self.settings.quantiles > 1:
            raise OarlockError("IQL has no quantiles. Set agent.quantiles=1.")
        self.is_discrete = bool(self.context.task.actions.shape.choices)
        self.critics = self.make_critics(require_one_choice(self.context) if self.is_discrete else 1)
        self.value = Value(self.settings.critic_torso())

    def init(self, key: Array, obs: Observation) -> Params:
        params = super().init(key, obs)
        obs, action = self.encode(params, obs), None if self.is_discrete else self.context.task.actions.zeros(1)
        critic_key, value_key = jax.random.split(key)
        return params | {"critic": self.critics.init(critic_key, obs, action), "value": self.value.init(value_key, obs)}

    def objectives(self) -> list[Objective]:
        return [
            Objective(self.value_loss, trains=("value",)),
            Objective(self.critic_loss, trains=("critic", "encoder", "memory")),
            Objective(self.actor_loss, trains=("actor",), every=self.settings.policy_delay),
        ]

    def optimizer_changes(self, weights: str) -> Mapping[str, Any]:
        """As in the paper, the actor's rate follows a cosine where the others' is constant."""
        anneals = weights == "actor" and self.settings.schedule == "constant"
        return {**super().optimizer_changes(weights), **({"schedule": "cosine"} if anneals else {})}

    def q_function(self) -> QFunction:
        return QFunction(self.critics)

    def q_of_batch(self, params: Params, batch: OffPolicyBatch, keys: Array) -> Array:
        """Q(s, a) for the stored actions, as [critic, batch]."""
        obs = self.encode(params, batch.obs)
        if self.is_discrete:
            return of_action(self.critics(params["critic"], obs, keys=keys), batch.action)
        return self.critics(params["critic"], obs, batch.action, keys)[..., 0]

    def advantage(self, params: Params, targets: Params, batch: OffPolicyBatch) -> Array:
        """Q_target(s, a) - V(s) for the stored actions, as [batch]."""
        q = clipped_double_q(self.q_of_batch(targets, batch, batch.keys["target_value"]))
        return q - self.value.apply(params["value"], self.encode(params, batch.obs))

    def value_loss(self, params: Params, targets: Params, batch: OffPolicyBatch) -> Loss:
        """Expectile regression (eq. 5), which draws V(s) towards the values of the better actions in the dataset."""
        advantage = self.advantage(params, targets, batch)
        loss = jnp.abs(self.settings.expectile - (advantage < 0)) * jnp.square(advantage)
        return Loss(loss, {"value_loss": loss, "advantage": advantage})

    def critic_loss(self, params: Params, targets: Params, batch: OffPolicyBatch) -> Loss:
        """The squared error of Q(s, a) towards r + gamma * V(s') (eq. 6), as the mean over the critics."""
        next_value = self.value.apply(params["value"], self.encode(params, batch.next_obs))
        target = self.as_target(batch.reward + batch.discount * next_value)
        q = self.q_of_batch(params, batch, batch.keys["value"])
        loss = jnp.square(q - target).mean(axis=0)
        return Loss(loss, critic_metrics(loss, q[..., None], target[:, None]))

    def action_weight(self, params: Params, targets: Params, batch: OffPolicyBatch) -> Array:
        """exp(beta * advantage) (eq. 7), up to `agent.max_weight`."""
        weight = jnp.exp(self.settings.inverse_temperature * self.advantage(params, targets, batch))
        return jnp.minimum(weight, self.settings.max_weight)
