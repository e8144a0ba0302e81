"""PPO with an auxiliary loss: the actor's features, with the action, must predict how the observation changes.

oarlock train env=Pendulum-v1 'agent.method={_target_:auxiliary.PredictivePPO,weight:0.5}'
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
    ProximalPolicyOptimization,
)


@dataclass
class PredictivePPO(ProximalPolicyOptimization):
    weight: float = 1.0  # a field is a config key: agent.method.weight

    def init(self, key: Array, obs: Observation) -> Params:
        params = super().init(key, obs)
        self.predictor: Any = nn.Dense(obs["vector"].shape[-1])
        inputs = jnp.hstack([self.forward(params, obs).actor_features, self.context.task.actions.zeros(1)])
        return params | {"predictor": self.predictor.init(jax.random.fold_in(key, 100), inputs)}

    def objectives(self) -> list[Objective]:
        return [*super().objectives(), Objective(self.prediction_loss, trains=("actor", "predictor"))]

    def prediction_loss(self, params: Params, outputs: Outputs, batch: OnPolicyBatch) -> Loss:
        change = self.predictor.apply(params["predictor"], jnp.hstack([outputs.actor_features, batch.action]))
        error = jnp.square(batch.obs["vector"] + change - batch.next_obs["vector"]).mean(axis=-1)
        return Loss(self.weight * error, {"prediction_loss": error})
