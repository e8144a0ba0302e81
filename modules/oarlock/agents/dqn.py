"""Deep Q-networks (Mnih et al. 2015), with the parts that Rainbow (Hessel et al. 2018) combines as settings.

Equation numbers are those of arXiv:1710.02298.
"""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, ClassVar

import jax
import jax.numpy as jnp
import optax
from jax.lax import stop_gradient
from pydantic import Field

from oarlock.agents.off_policy import OffPolicy, critic_metrics, require_one_choice
from oarlock.core.errors import OarlockError
from oarlock.core.progress import Progress
from oarlock.core.protocols import Policy
from oarlock.core.settings import Count, Positive, Share
from oarlock.core.types import MASK, ActionShape, Array, Loss, Observation, Params, Tree
from oarlock.learners.context import Context
from oarlock.learners.method import Objective
from oarlock.learners.off_policy.method import OffPolicyBatch, OffPolicyMethod
from oarlock.maths.categorical import Support
from oarlock.maths.distributions import split_keys, uniform_actions
from oarlock.networks.critics import CategoricalCritics, Critics, QFunction, clipped_double_q, of_action


@dataclass(frozen=True, kw_only=True)
class DQN(OffPolicy):
    """The keys of conf/agent/dqn.yaml."""

    initial_epsilon: Share
    final_epsilon: Share
    exploration_fraction: Share
    double_q: bool
    dueling: bool
    huber_delta: Positive | None
    atoms: Annotated[Count, Field(le=1000)]
    atom_range: tuple[float, float]

    fixed_on_resume: ClassVar = (*OffPolicy.fixed_on_resume, "dueling", "atoms", "atom_range")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.atom_range[0] >= self.atom_range[1]:
            raise OarlockError(f"agent.atom_range={list(self.atom_range)} must be [lowest,highest].")
        if self.quantiles > 1:
            raise OarlockError("DQN has no quantiles. For a distribution of returns, set agent.atoms.")
        if self.method and isinstance(self.method, CategoricalDeepQLearning) != (self.atoms > 1):
            raise OarlockError(
                "agent.atoms must be above 1 if agent.method builds on CategoricalDeepQLearning, and 1 if it does not. "
                f"It is {self.atoms}."
            )

    def default_method(self, context: Context) -> OffPolicyMethod:
        return CategoricalDeepQLearning() if self.atoms > 1 else DeepQLearning()


def greedy_action(q: Array, obs: Observation) -> Array:
    """The legal action [batch, 1] with the highest mean of the values `q` [critic, batch, action]."""
    q = q.mean(axis=0)
    return jnp.argmax(jnp.where(obs[MASK] != 0, q, -jnp.inf) if MASK in obs else q, axis=-1, keepdims=True)


@dataclass(frozen=True)
class EpsilonGreedyPolicy(Policy):
    """Takes the legal action with the highest value, or with the probability epsilon a uniformly random one."""

    critics: Critics
    epsilon: float  # outside of training, whose schedule gives its own

    def act(
        self, params: Params, carry: Tree, obs: Observation, first: Array, keys: Array, greedy: bool
    ) -> tuple[Array, Tree, dict[str, Array]]:
        action = greedy_action(self.critics(params["critic"], obs), obs)
        if greedy:
            return action, carry, {}
        coin_keys, random_keys = split_keys(keys, 2)
        epsilon = jnp.where(params.get("warming_up", False), 1.0, params.get("epsilon", self.epsilon))
        random = uniform_actions(random_keys, ActionShape(1, (self.critics.outputs,)), obs.get(MASK))
        return jnp.where(jax.vmap(jax.random.uniform)(coin_keys)[:, None] < epsilon, random, action), carry, {}


class DeepQLearning(OffPolicyMethod):
    """DQN's maths (Mnih et al. 2015), with the equation numbers of arXiv:1710.02298.

    `self.critics` is a `Critics` with an output for each action. Its one loss, `critic_loss`, trains the weights
    `critic` and any encoder and memory. Its key streams are `next_action`, `next_value` and `value`.
    """

    settings_type = DQN
    settings: DQN
    key_streams = ("next_action", "next_value", "value")
    acting_weights = ("critic",)
    target_weights = ("critic",)

    def setup(self) -> None:
        critics = self.make_critics(require_one_choice(self.context))
        self.critics = dataclasses.replace(critics, dueling=self.settings.dueling)
        self.policy = EpsilonGreedyPolicy(self.critics, self.settings.final_epsilon)

    def init(self, key: Array, obs: Observation) -> Params:
        params = super().init(key, obs)
        return params | {"critic": self.critics.init(key, self.encode(params, obs))}

    def objectives(self) -> list[Objective]:
        return [Objective(self.critic_loss, trains=("critic", "encoder", "memory"))]

    def scheduled_values(self, progress: Progress) -> Mapping[str, float]:
        """Epsilon, which falls linearly over the first `agent.exploration_fraction` of the run."""
        first, last, span = (
            self.settings.initial_epsilon,
            self.settings.final_epsilon,
            self.settings.exploration_fraction,
        )
        return {"epsilon": first + (last - first) * progress.fraction / span if progress.fraction < span else last}

    def q_function(self) -> QFunction:
        return QFunction(self.critics)

    def critic_loss(self, params: Params, targets: Params, batch: OffPolicyBatch) -> Loss:
        """The error of Q(s, a) towards y = r + gamma * Q_target(s', a') (eq. 1), as the mean over the critics."""
        next_q = self.critics(targets["critic"], self.encode(targets, batch.next_obs), keys=batch.keys["next_value"])
        next_value = clipped_double_q(of_action(next_q, self.next_action(params, next_q, batch)))
        target = self.as_target(batch.reward + batch.discount * next_value)[:, None]

        q = self.critics(params["critic"], self.encode(params, batch.obs), keys=batch.keys["value"])
        q = of_action(q, batch.action)[..., None]
        loss = self.td_loss(q, target).mean(axis=(0, 2))
        return Loss(loss, critic_metrics(loss, q, target) | {"epsilon": params["epsilon"]})

    def next_action(self, params: Params, target_q: Array, batch: OffPolicyBatch) -> Array:
        """The best legal a' [batch, 1], by the target critics' values `target_q` [critic, batch, action].

        With `agent.double_q` the trained critics choose it, and so do not inherit the targets' luck (van Hasselt et al.
        2016).
        """
        if not self.settings.double_q:
            return greedy_action(target_q, batch.next_obs)
        q = self.critics(params["critic"], self.encode(params, batch.next_obs), keys=batch.keys["next_action"])
        return greedy_action(stop_gradient(q), batch.next_obs)

    def td_loss(self, q: Array, target: Array) -> Array:
        """The loss of each value in `q` [critic, batch, 1] for its `target` [batch, 1].

        It is half the squared error, and grows only linearly beyond `agent.huber_delta`.
        """
        delta = self.settings.huber_delta
        return optax.huber_loss(q - target, delta=delta) if delta else 0.5 * jnp.square(q - target)


class CategoricalDeepQLearning(DeepQLearning):
    """DQN whose critics learn a distribution of returns over `agent.atoms` atoms (Bellemare et al. 2017).

    Calling `self.critics` gives the distributions' means. The loss does not use `td_loss`.
    """

    critics: CategoricalCritics

    def make_critics(self, outputs: int) -> CategoricalCritics:
        """An ensemble of `agent.critics` networks, with a distribution over the atoms for each of `outputs`."""
        settings, support = self.settings, Support(*self.settings.atom_range, self.settings.atoms)
        torso = settings.critic_torso()
        return CategoricalCritics(torso, settings.critics, outputs, settings.critic_dropout, support=support)

    def critic_loss(self, params: Params, targets: Params, batch: OffPolicyBatch) -> Loss:
        """The KL divergence from the next state's distribution, after a Bellman step has moved its atoms (eq. 3).

        It is also each row's `td_error`, and so its priority.
        """
        critics, support = self.critics, self.critics.support
        next_logits = critics.logits(
            targets["critic"], self.encode(targets, batch.next_obs), keys=batch.keys["next_value"]
        )
        next_action = self.next_action(params, support.mean(jax.nn.softmax(next_logits)), batch)
        next_probs = critics.lowest_distribution(of_action(next_logits, next_action))
        returns = self.as_target(batch.reward[:, None] + batch.discount[:, None] * support.atoms)
        target = support.project(returns, stop_gradient(next_probs))

        logits = critics.logits(params["critic"], self.encode(params, batch.obs), keys=batch.keys["value"])
        log_probs = jax.nn.log_softmax(of_action(logits, batch.action))
        loss = optax.kl_divergence(log_probs, target).mean(axis=0)
        metrics = critic_metrics(loss, support.mean(jnp.exp(log_probs))[..., None], support.mean(target)[:, None])
        return Loss(loss, metrics | {"td_error": loss, "epsilon": params["epsilon"]})
