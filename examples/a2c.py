"""A whole agent of your own: advantage actor-critic (Mnih et al. 2016). Its settings are in conf/agent/a2c.yaml.

mpirun -n 2 oarlock train --config-dir conf agent=a2c env=CartPole-v1 total_steps=2e5
"""

from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax

from oarlock.extend import Actor, Adam, Context, Progress, Rollout, State, Value, gae, mean_gradients


@dataclass(frozen=True)
class A2C:
    rollout_steps: int
    gamma: float
    gae_lambda: float
    entropy_weight: float
    learning_rate: float
    network: nn.Module

    def learner(self, context: Context) -> "Learner":
        return Learner(self, context)


@dataclass(frozen=True)
class Policy:
    """Rollouts, evaluation, videos, saved models and export all act through this."""

    actor: Actor

    def initial_carry(self, n: int) -> Any:
        return ()

    def act(self, params: Any, carry: Any, obs: Any, first: Any, keys: Any, greedy: bool) -> Any:
        distribution: Any = self.actor.apply(params["actor"], obs)
        return distribution.mode() if greedy else distribution.sample(keys), carry, {}


class Learner:
    def __init__(self, settings: A2C, context: Context) -> None:
        self.settings, self.comm = settings, context.comm
        self.steps_per_turn, self.grad_steps, self.info_fields = settings.rollout_steps, 0, dict[str, Any]()
        self.policy = Policy(Actor(settings.network.clone(), context.task.actions.shape))
        self.critic, example = Value(settings.network.clone()), context.task.observations.zeros(1)

        def initialize(key: jax.Array) -> Any:
            one, other = jax.random.split(key)
            return {"actor": self.policy.actor.init(one, example), "critic": self.critic.init(other, example)}

        self.params = context.fresh_weights(initialize)
        self.adam = Adam(epsilon=1e-5, max_grad_norm=0.5, weight_decay=0.0)
        self.moments = self.adam.init(self.params)
        self.compiled_update = jax.jit(self.update)

    def policy_params(self, progress: Progress) -> Any:
        return self.params

    def learn(self, rollout: Rollout, progress: Progress) -> dict[str, Any]:
        rate = self.settings.learning_rate * (1 - progress.fraction)
        self.params, self.moments, metrics = self.compiled_update(self.params, self.moments, rollout, rate)
        self.grad_steps += 1
        return dict(metrics)

    def update(self, params: Any, moments: Any, rollout: Rollout, rate: float) -> Any:
        settings, ended = self.settings, (rollout.terminated, rollout.truncated)
        value, next_value = (self.critic.apply(params["critic"], obs) for obs in (rollout.obs, rollout.next_obs))
        advantage = gae(rollout.reward, value, next_value, *ended, settings.gamma, settings.gae_lambda)

        def loss(trained: Any) -> Any:
            """One value for each of this rank's steps. mean_gradients averages them over the whole job."""
            distribution: Any = self.policy.actor.apply(trained["all"]["actor"], rollout.obs)
            policy_loss = -(distribution.log_prob(rollout.action) * advantage).ravel()
            value_loss = (self.critic.apply(trained["all"]["critic"], rollout.obs) - (advantage + value)).ravel() ** 2
            total = policy_loss + 0.25 * value_loss - settings.entropy_weight * distribution.entropy().ravel()
            return total, {"policy_loss": policy_loss, "value_loss": value_loss}

        gradients, metrics = mean_gradients(self.comm, loss, {"all": params}, rollout.valid.ravel())
        params, moments, norm = self.adam.step(params, moments, gradients["all"], rate)
        return params, moments, metrics | {"grad_norm": norm}

    def weights(self) -> dict[str, Any]:
        return dict(self.params)

    def load_weights(self, weights: dict[str, Any]) -> None:
        self.params = self.params | weights

    def state(self) -> State:
        return State(shared={"params": self.params, "moments": self.moments, "grad_steps": self.grad_steps}, slots=[])

    def restore(self, state: State) -> None:
        self.params, self.moments, self.grad_steps = map(state.shared.get, ("params", "moments", "grad_steps"))
