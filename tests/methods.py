"""Users' methods, networks and agents, with one feature or one mistake each."""

import itertools
import os
import signal
from dataclasses import dataclass, replace
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from oarlock import extend
from oarlock.extend import Loss, Objective, ProximalPolicyOptimization, SoftActorCritic, State, features


class Normed(nn.Module):
    @nn.compact
    def __call__(self, x, training):
        x = nn.BatchNorm(use_running_average=not training, momentum=0.5)(nn.Dense(4, use_bias=False)(x))
        return nn.Dense(1)(nn.tanh(x))[:, 0]


class PredictingRewards:
    """Adds a reward model with running statistics to a method of either kind."""

    def init(self, key, obs):
        return super().init(key, obs) | {"model": Normed().init(key, features(obs), False)}

    def objectives(self):
        return [*super().objectives(), Objective(self.model_loss, trains=("model",))]

    def model_loss(self, params, _, batch):
        reward, statistics = Normed().apply(params["model"], features(batch.obs), True, mutable="batch_stats")
        error = jnp.square(reward - batch.reward)
        return Loss(error, {"model_loss": error}, batch_stats={"model": statistics})


class UnwrappingPPO(PredictingRewards, ProximalPolicyOptimization):
    def model_loss(self, params, _, batch):
        loss = super().model_loss(params, _, batch)
        return loss._replace(batch_stats={"model": loss.batch_stats["model"]["batch_stats"]})


class NormedPPO(PredictingRewards, ProximalPolicyOptimization):
    pass


class NormedSAC(PredictingRewards, SoftActorCritic):
    pass


class Adapting:
    """Pulls a weight towards a noisy goal. The goal rises at each iteration, and is kept as the method's state."""

    goal = 0.0

    def init(self, key, obs):
        return super().init(key, obs) | {"dial": jnp.zeros(())}

    def objectives(self):
        return [*super().objectives(), Objective(self.dial_loss, trains=("dial",))]

    def optimizer_changes(self, weights):
        return {"optimizer": "sgd", "learning_rate": 0.01} if weights == "dial" else {}

    def scheduled_values(self, progress):
        return {"goal": self.goal}

    def dial_loss(self, params, _, batch):
        noise = extend.normal(batch.keys["dial"], 1)[:, 0]
        return Loss(jnp.square(params["dial"] - params["goal"] - noise), {"goal": params["goal"], "noise": noise})

    def after_update(self, metrics):
        self.goal += 1
        return metrics

    def state(self):
        return State({"goal": self.goal}, [])

    def restore(self, state):
        self.goal = state.shared["goal"]


class AdaptingPPO(Adapting, ProximalPolicyOptimization):
    key_streams = ("dial",)


class AdaptingSAC(Adapting, SoftActorCritic):
    key_streams = (*SoftActorCritic.key_streams, "dial")


class Doubling:
    """Doubles the rewards, and logs those that its loss gets."""

    def rewards(self, params, rollout, progress):
        return 2 * rollout.reward

    def objectives(self):
        return [*super().objectives(), Objective(self.watch, trains=())]

    def watch(self, params, _, batch):
        step = batch.next_obs["vector"][:, 0] - batch.obs["vector"][:, 0]
        return Loss(jnp.zeros_like(batch.reward), {"seen_reward": batch.reward, "seen_step": step})


class DoublingPPO(Doubling, ProximalPolicyOptimization):
    pass


class DoublingSAC(Doubling, SoftActorCritic):
    pass


@dataclass
class Mistaken(ProximalPolicyOptimization):
    mistake: str

    def objectives(self):
        trains = {"misspelled": ("acter",), "no_tuple": "actor"}.get(self.mistake, ("actor",))
        return [*super().objectives(), Objective(self.added, trains, every=1 + (self.mistake == "delayed"))]

    def added(self, params, outputs, batch):
        entropy = outputs.distribution.entropy()
        return {
            "averaged": Loss(entropy.mean(), {"mine": entropy}),
            "unsummed": Loss(outputs.actor_features, {}),
            "bare": entropy,
            "wide_metric": Loss(entropy, {"mine": outputs.actor_features}),
            "same_metric": Loss(entropy, {"entropy": entropy}),
            "no_statistics": Loss(entropy, {}, batch_stats={"actor": {}}),
        }.get(self.mistake, Loss(entropy, {}))

    def rewards(self, params, rollout, progress):
        return rollout.reward.ravel() if self.mistake == "flat_rewards" else rollout.reward

    def scheduled_values(self, progress):
        return {"critic": 1.0} if self.mistake == "hiding" else {}

    def after_update(self, metrics):
        return None if self.mistake == "no_return" else metrics

    def state(self):
        return {} if self.mistake == "plain_state" else super().state()


class Untargeted(SoftActorCritic):
    def critic_loss(self, params, targets, batch):
        return targets["actor"]


class Watching:
    """Notes what a debugger would see in a loss."""

    seen: ClassVar[list[float]] = []

    def objectives(self):
        return [*super().objectives(), Objective(self.watch, ("actor",))]

    def watch(self, params, _, batch):
        if not isinstance(batch.reward, jax.core.Tracer):
            self.seen.append(float(batch.reward.sum()))
        return Loss(jnp.zeros_like(batch.reward), {})


class WatchingPPO(Watching, ProximalPolicyOptimization):
    pass


class WatchingSAC(Watching, SoftActorCritic):
    pass


class OneStream(ProximalPolicyOptimization):
    key_streams = "noise"


class Forgetful(ProximalPolicyOptimization):
    def setup(self):
        super().setup()
        self.policy = replace(self.policy, memory=None)


class NormingLayers(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.BatchNorm(use_running_average=False)(features(x) if isinstance(x, dict) else x)


class Unfinished(extend.OffPolicyMethod):
    def setup(self):
        pass


class WithoutPolicy(Unfinished):
    def objectives(self):
        return []


class FlatEncoder(nn.Module):
    def __call__(self, obs):
        return features(obs).ravel()


class DenseEncoder(nn.Module):
    width: int = 5

    @nn.compact
    def __call__(self, obs):
        return nn.tanh(nn.Dense(self.width)(features(obs)))


class Narrow(nn.Module):
    units: int = 3

    @nn.compact
    def __call__(self, x):
        return nn.tanh(nn.Dense(self.units)(x))


@dataclass(frozen=True)
class Peeking(extend.Policy):
    def act(self, params, carry, obs, first, keys, greedy):
        return (features(obs, critic=True).sum(axis=-1, keepdims=True) > 0).astype(int), carry, {}


class PeekingSAC(extend.DiscreteSoftActorCritic):
    def setup(self):
        super().setup()
        self.policy = Peeking()


@dataclass(frozen=True)
class Uniform(extend.Policy):
    actions: extend.ActionShape

    def act(self, params, carry, obs, first, keys, greedy):
        return extend.uniform_actions(keys, self.actions), carry, {}


@dataclass(frozen=True)
class Averaging(extend.Algorithm):
    def learner(self, context):
        return Averager(context)


class Averager(extend.Agent):
    """An agent from scratch, which learns the mean reward from a replay of its own."""

    def __init__(self, context):
        self.policy = Uniform(context.task.actions.shape)
        self.steps_per_turn, self.grad_steps, self.info_fields = 2, 0, {}
        self.replay, self.mean = extend.Replay(context, size=80, rollout_steps=2, gamma=0.9), np.float32(0)

        def gradient(mean, reward, valid):
            return extend.mean_gradients(context.comm, lambda p: ((p["mean"] - reward) ** 2, {}), {"mean": mean}, valid)

        self.gradient = jax.jit(gradient)

    def policy_params(self, progress):
        return self.weights()

    def learn(self, rollout, progress):
        self.replay.add(rollout)
        transitions, valid = self.replay.sample(self.grad_steps, updates=1, batch_size=10)
        self.mean -= 0.2 * np.asarray(self.gradient(self.mean, transitions.reward[0], valid[0])[0]["mean"])[0]
        self.grad_steps += 1
        return {"mean": self.mean}

    def weights(self):
        return {"mean": np.asarray(self.mean)}

    def load_weights(self, weights):
        self.mean = weights["mean"][()]

    def state(self):
        return State(self.weights() | {"grad_steps": self.grad_steps}, []).with_nested("replay", self.replay.state())

    def restore(self, state):
        self.load_weights(state.shared)
        self.grad_steps = state.shared["grad_steps"]
        self.replay.restore(state.nested("replay"))


class Unmeasured(SoftActorCritic):
    def critic_loss(self, params, targets, batch):
        return super().critic_loss(params, targets, batch)._replace(metrics={})


class OnlyCritics(SoftActorCritic):
    def objectives(self):
        return [Objective(self.critic_loss, trains=("critic",))]


class Rebuilding(SoftActorCritic):
    def q_of_batch(self, params, batch):
        return super().q_of_batch(params, batch._replace(obs={"vector": 2 * batch.obs["vector"]}))


@dataclass
class Dying(ProximalPolicyOptimization):
    """One rank is killed between two sums of its third update."""

    rank: int = 0

    def forward(self, *arguments):
        if self.context.comm.rank == self.rank:
            calls = itertools.count()
            jax.debug.callback(lambda: next(calls) == 2 and os.kill(os.getpid(), signal.SIGKILL))
        return super().forward(*arguments)
