"""PPO with random network distillation (Burda et al. 2019), which rewards the agent for reaching unfamiliar states.

A predictor learns to imitate a fixed random network, and its error is the bonus. As in the paper, these two networks
whiten their own input. Unlike the paper, this adds the bonus to the environment's reward, and so has one value head.

oarlock train env=MountainCar-v0 tuned=none total_steps=3e5 agent.method=rnd.DistillingPPO \\
    agent.normalize_observations=false agent.gae_lambda=0.98
"""

from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from oarlock.extend import (
    Array,
    Loss,
    Objective,
    Observation,
    OnPolicyBatch,
    Outputs,
    Params,
    Progress,
    ProximalPolicyOptimization,
    ReturnScaler,
    Rollout,
    State,
    features,
)


@dataclass
class DistillingPPO(ProximalPolicyOptimization):
    bonus_weight: float = 300.0

    def setup(self) -> None:
        super().setup()
        self.embedding: Any = nn.Sequential([nn.Dense(64), nn.relu, nn.Dense(64), nn.relu, nn.Dense(16)])
        self.whitening: Any = nn.BatchNorm(use_bias=False, use_scale=False, epsilon=1e-8)
        self.compiled_novelty = jax.jit(self.novelty)
        self.scale_bonus = ReturnScaler(self.context.comm, self.context.slots, self.settings.gamma)

    def init(self, key: Array, obs: Observation) -> Params:
        params = super().init(key, obs)
        params["whitening"] = self.whitening.init(key, features(obs), use_running_average=True)
        params["random_network"] = self.embedding.init(jax.random.fold_in(key, 100), features(obs))
        params["predictor"] = self.embedding.init(jax.random.fold_in(key, 101), features(obs))
        return params

    def objectives(self) -> list[Objective]:
        """No loss trains the random network, so it stays as it began."""
        return [*super().objectives(), Objective(self.distillation_loss, trains=("predictor",))]

    def novelty(self, params: Params, obs: Observation) -> Array:
        white = self.whitening.apply(params["whitening"], features(obs), use_running_average=True).clip(-5, 5)
        target = self.embedding.apply(params["random_network"], white)
        prediction = self.embedding.apply(params["predictor"], white)
        return jnp.square(prediction - target).mean(axis=-1)

    def distillation_loss(self, params: Params, outputs: Outputs, batch: OnPolicyBatch) -> Loss:
        error = self.novelty(params, batch.next_obs)
        _, moments = self.whitening.apply(params["whitening"], features(batch.next_obs), False, mutable="batch_stats")
        return Loss(error, {"distillation_loss": error}, batch_stats={"whitening": moments})

    def rewards(self, params: Params, rollout: Rollout, progress: Progress) -> Array:
        novelty = self.compiled_novelty(params, self.preprocessor.normalize(params, rollout.next_obs))
        return rollout.reward + self.bonus_weight * self.scale_bonus(rollout._replace(reward=novelty))

    def state(self) -> State:
        return self.scale_bonus.state()

    def restore(self, state: State) -> None:
        self.scale_bonus.restore(state)
