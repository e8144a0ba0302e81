"""A whole agent of your own: advantage actor-critic (Mnih et al. 2016). Its settings are in conf/agent/a2c.yaml.

mpirun -n 2 oarlock train --config-dir conf agent=a2c env=CartPole-v1 total_steps=2e5
"""

from dataclasses import dataclass

import flax.linen as nn
import jax

from oarlock import extend
from oarlock.extend import Actor, Adam, Array, Context, Metrics, Params, Progress, Rollout, State, Tree, Value


@dataclass(frozen=True)
class A2C(extend.Algorithm):
    rollout_steps: int
    gamma: float
    gae_lambda: float
    entropy_weight: float
    learning_rate: float
    network: nn.Module

    def learner(self, context: Context) -> "Learner":
        return Learner(self, context)


@dataclass(frozen=True)
class Policy(extend.Policy):
    """Rollouts, evaluation, videos, saved models and export all act through this."""

    actor: Actor

    def act(self, params: Params, carry: Tree, obs: Tree, first: Array, keys: Array, greedy: bool) -> Tree:
        distribution = self.actor.apply(params["actor"], obs)
        return distribution.mode() if greedy else distribution.sample(keys), carry, {}


class Learner(extend.Agent):
    def __init__(self, settings: A2C, context: Context) -> None:
        self.settings, self.comm = settings, context.comm
        self.steps_per_turn, self.grad_steps, self.info_fields = settings.rollout_steps, 0, {}
        self.actor = Actor(settings.network.clone(), context.task.actions.shape)
        self.critic = Value(settings.network.clone())
        self.policy = Policy(self.actor)

        def initialize(key: Array) -> Params:
            (actor_key, critic_key), example = jax.random.split(key), context.task.observations.zeros(1)
            return {"actor": self.actor.init(actor_key, example), "critic": self.critic.init(critic_key, example)}

        self.params: Params = context.fresh_weights(initialize)
        self.adam = Adam(epsilon=1e-5, max_grad_norm=0.5, weight_decay=0.0)
        self.moments = self.adam.init(self.params)
        self.compiled_update = jax.jit(self.update)

    def policy_params(self, progress: Progress) -> Params:
        return self.params

    def learn(self, rollout: Rollout, progress: Progress) -> Metrics:
        rate = self.settings.learning_rate * (1 - progress.fraction)
        self.params, self.moments, metrics = self.compiled_update(self.params, self.moments, rollout, rate)
        self.grad_steps += 1
        return metrics

    def update(self, params: Params, moments: Tree, rollout: Rollout, rate: float) -> tuple[Params, Tree, Metrics]:
        settings, ended = self.settings, (rollout.terminated, rollout.truncated)
        value, next_value = (self.critic.apply(params["critic"], obs) for obs in (rollout.obs, rollout.next_obs))
        advantage = extend.gae(rollout.reward, value, next_value, *ended, settings.gamma, settings.gae_lambda)

        def loss(trained: Params) -> tuple[Array, dict[str, Array]]:
            """One value for each of this rank's steps. mean_gradients averages them over the whole job."""
            distribution = self.actor.apply(trained["all"]["actor"], rollout.obs)
            policy_loss = -(distribution.log_prob(rollout.action) * advantage).ravel()
            value_loss = (self.critic.apply(trained["all"]["critic"], rollout.obs) - (advantage + value)).ravel() ** 2
            total = policy_loss + 0.25 * value_loss - settings.entropy_weight * distribution.entropy().ravel()
            return total, {"policy_loss": policy_loss, "value_loss": value_loss}

        gradients, metrics = extend.mean_gradients(self.comm, loss, {"all": params}, rollout.valid.ravel())
        params, moments, norm = self.adam.step(params, moments, gradients["all"], rate)
        return params, moments, metrics | {"grad_norm": norm}

    def weights(self) -> Params:
        return dict(self.params)

    def load_weights(self, weights: Params) -> None:
        self.params = self.params | weights

    def state(self) -> State:
        return State(shared={"params": self.params, "moments": self.moments, "grad_steps": self.grad_steps}, slots=[])

    def restore(self, state: State) -> None:
        self.params, self.moments, self.grad_steps = map(state.shared.get, ("params", "moments", "grad_steps"))
