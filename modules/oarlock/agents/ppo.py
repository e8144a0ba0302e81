"""Proximal policy optimization (Schulman et al. 2017)."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from oarlock.agents.context import Context
from oarlock.agents.feed import Feed, Reader, nearest_divisor, take
from oarlock.core import seeds
from oarlock.core.progress import Progress
from oarlock.core.protocols import Communicator
from oarlock.core.settings import Count, NonNegative, Positive, Share
from oarlock.core.types import Array, Metrics, Observation, Rollout, State, Tree
from oarlock.maths import losses, normalizers
from oarlock.maths.returns import gae
from oarlock.networks.compiling import compiled
from oarlock.networks.encoders import EncoderKind, Vision
from oarlock.networks.heads import Actor, Value
from oarlock.networks.optimizer import Adam, Schedule, mean_gradients, scheduled, sum_over_ranks

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PPO:
    rollout_steps: Count
    minibatch_size: Count
    epochs: Count
    gamma: Share
    gae_lambda: Share
    clip: Positive
    value_clip: Positive | None
    value_weight: NonNegative
    entropy_weight: NonNegative
    target_kl: Positive | None
    normalize_advantages: bool
    recompute_advantages: bool
    scale_rewards: bool
    reward_clip: Positive | None
    initial_std: Positive
    normalize_observations: bool
    observation_clip: Positive
    learning_rate: NonNegative
    schedule: Schedule
    max_grad_norm: Positive | None
    weight_decay: NonNegative
    adam_epsilon: Positive
    rollouts_on_host: bool
    encoder: EncoderKind
    network: nn.Module

    fixed_on_resume: ClassVar = ("normalize_observations", "encoder")

    def learner(self, context: Context) -> "PPOLearner":
        return PPOLearner(self, context)


@dataclass(frozen=True)
class PPOPolicy:
    actor: Actor
    observation_clip: float

    def initial_carry(self, n: int) -> Tree:
        return ()

    def act(
        self, params: Tree, carry: Tree, obs: Observation, first: Array, keys: Array, greedy: bool
    ) -> tuple[Array, Tree, dict[str, Array]]:
        obs = normalizers.normalize(params["normalizer"], obs, self.observation_clip)
        distribution: Tree = self.actor.apply(params["actor"], obs)
        return distribution.mode() if greedy else distribution.sample(keys), carry, {}


class Samples(NamedTuple):
    action: Array
    log_prob: Array
    value: Array


class PPOLearner:
    def __init__(self, settings: PPO, context: Context) -> None:
        self.settings, self.context = settings, context
        self.steps_per_turn = settings.rollout_steps
        self.grad_steps = 0
        self.info_fields: Mapping[str, tuple[int, ...]] = {}

        example, slots = context.task.observations.zeros(1), context.slots
        batch_size = settings.rollout_steps * slots.count
        row_bytes = 4 * sum(x.nbytes for x in example.values()) + 32 * settings.epochs
        context.require_memory(row_bytes * settings.rollout_steps, "A turn's data", "agent.rollout_steps or env.count")
        minibatch_size = nearest_divisor(batch_size, settings.minibatch_size)
        if minibatch_size != settings.minibatch_size:
            log.info(
                f"agent.minibatch_size is adjusted from {settings.minibatch_size} to {minibatch_size}, "
                f"which divides a turn's {batch_size} steps."
            )
        self._rows = slots.deal(0, batch_size // minibatch_size, minibatch_size)

        self._vision = Vision(settings.encoder, example)
        self._actor = Actor(settings.network.clone(), context.task.actions.shape, settings.initial_std)
        self.policy = self._vision.policy(PPOPolicy(self._actor, settings.observation_clip))
        self._critic = Value(settings.network.clone())
        self._adam = Adam(settings.adam_epsilon, settings.max_grad_norm, settings.weight_decay)
        self._params = context.fresh_weights(self._initialize)
        self._adam_state = self._adam.init(self._params)
        self._moments = normalizers.observation_moments(example) if settings.normalize_observations else {}
        self._scaler = normalizers.ReturnScaler(context.comm, len(slots), settings.gamma)
        self._feed = Feed(example, settings.observation_clip, settings.rollouts_on_host)
        self._compiled_update = compiled(self._update)

    def policy_params(self, progress: Progress) -> Tree:
        return {name: part for name, part in self._params.items() if name != "critic"} | {"normalizer": self._moments}

    def learn(self, rollout: Rollout, progress: Progress) -> Metrics:
        if clip := self.settings.reward_clip:
            rollout = rollout._replace(reward=rollout.reward.clip(-clip, clip))
        if self.settings.scale_rewards:
            rollout = rollout._replace(reward=self._scaler(rollout))
        rate = scheduled(self.settings.learning_rate, self.settings.schedule, progress.fraction)
        inputs = self._moments, self._feed.send(rollout), self._shuffle(progress.turns), rate
        self._params, self._adam_state, outcome = self._compiled_update(self._params, self._adam_state, *inputs)
        statistics, epoch_ran, explained_variance = jax.device_get(outcome)
        self.grad_steps += int(epoch_ran.sum()) * len(self._rows.valid)
        # Only now, so that the update saw the observations just as the acting policy did.
        self._moments = normalizers.observe(self.context.comm, self._moments, rollout)
        per_step = {name: values[epoch_ran].ravel() for name, values in statistics.items()}
        return per_step | {"explained_variance": explained_variance, "learning_rate": rate}

    def _initialize(self, key: Array) -> Tree:
        encoder, example = self._vision.initialize(key)
        actor_key, critic_key = jax.random.split(key)
        return encoder | {
            "actor": self._actor.init(actor_key, example),
            "critic": self._critic.init(critic_key, example),
        }

    def _shuffle(self, turn: int) -> np.ndarray:
        """Indices into the flattened rollout, [epoch, minibatch, row]. Each slot shuffles its own steps."""
        slots, steps = self.context.slots, self.steps_per_turn
        counter = turn * self.settings.epochs + np.arange(self.settings.epochs)[:, None, None]
        order = seeds.bits(self.context.seed, "shuffle", counter, slots.ids[:, None], np.arange(steps)).argsort()
        time = order[:, self._rows.column, self._rows.number // slots.count]
        return (time * len(slots) + self._rows.column).astype(np.int32)

    def _networks(self, params: Tree, obs: Observation) -> tuple[Tree, Array]:
        """The distribution of actions, and the value."""
        obs = self._vision(params, obs)
        return self._actor.apply(params["actor"], obs), self._critic.apply(params["critic"], obs)

    def _loss(
        self, params: Tree, obs: Observation, old: Samples, advantage: Array, target: Array
    ) -> tuple[Array, dict[str, Array]]:
        settings = self.settings
        distribution, value = self._networks(params, obs)
        log_ratio = distribution.log_prob(old.action) - old.log_prob
        ratio = jnp.exp(log_ratio)

        policy_loss = losses.clipped_surrogate(ratio, advantage, settings.clip)
        value_loss = losses.clipped_value_error(value, old.value, target, settings.value_clip)
        entropy = distribution.entropy()
        return policy_loss + settings.value_weight * value_loss - settings.entropy_weight * entropy, {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            "kl": losses.kl_estimate(log_ratio),
            "clip_fraction": jnp.abs(ratio - 1) > settings.clip,
        }

    def _estimate(self, params: Tree, rollout: Rollout, reader: Reader) -> tuple[Samples, Array, Array]:
        """The steps as these parameters see them, their advantages and their value targets, all flattened."""

        def judge(obs: Observation, action: Array) -> Samples:
            distribution, value = self._networks(params, obs)
            return Samples(action, distribution.log_prob(action), value)

        samples = reader.map("obs", judge, jax.lax.collapse(rollout.action, 0, 2))
        next_value = reader.map("next_obs", lambda obs: self._networks(params, obs)[1])
        values = samples.value.reshape(rollout.reward.shape), next_value.reshape(rollout.reward.shape)
        ended = rollout.terminated, rollout.truncated
        advantage = gae(rollout.reward, *values, *ended, self.settings.gamma, self.settings.gae_lambda).ravel()
        return samples, advantage, advantage + samples.value

    def _standardized(self, advantage: Array, valid: Array) -> Array:
        """Within each of the whole job's minibatches [..., row], with one collective for all of them."""
        if not self.settings.normalize_advantages:
            return advantage
        count, mean, variance = _pooled_moments(self.context.comm, advantage, valid & self._rows.valid)
        return jnp.where(count > 1, (advantage - mean) / (jnp.sqrt(variance) + 1e-8), advantage)

    def _update(self, params: Tree, adam: Tree, moments: Tree, rollout: Rollout, rows: Array, rate: Array) -> Tree:
        """All of a turn's epochs and minibatches."""
        settings, reader = self.settings, self._feed.receive(rollout, moments)
        samples, advantage, target = self._estimate(params, rollout, reader)
        valid = rollout.valid.ravel()
        variance = _pooled_moments(self.context.comm, jnp.stack([advantage, target]), valid)[2][:, 0]
        # The barrier puts that collective before all others, which otherwise would not depend on it.
        params, advantage, variance = jax.lax.optimization_barrier((params, advantage, variance))
        fixed = None if settings.recompute_advantages else self._standardized(advantage[rows], valid[rows])

        def minibatch(state: Tree, batch: Tree) -> tuple[Tree, Metrics]:
            rows, valid, advantage, target = batch
            batch = reader.read("obs", rows), take(samples, rows), advantage, target
            gradients, statistics = mean_gradients(
                self.context.comm, lambda p: self._loss(p["all"], *batch), {"all": state[0]}, valid
            )
            params, adam, norm = self._adam.step(state[0], state[1], gradients["all"], rate)
            return (params, adam), statistics | {"grad_norm": norm}

        def epoch(state: Tree, rows: Array, advantages: Array | None) -> tuple[Tree, Metrics]:
            targets = target
            if advantages is None:
                _, advantages, targets = self._estimate(state[0], rollout, reader)
                advantages = self._standardized(advantages[rows], valid[rows])
            return jax.lax.scan(minibatch, state, (rows, valid[rows] & self._rows.valid, advantages, targets[rows]))

        def epoch_unless_stopped(carry: Tree, batch: Tree) -> tuple[Tree, Tree]:
            state, go_on = carry
            if settings.target_kl is None:
                state, statistics = epoch(state, *batch)
                return (state, go_on), (statistics, go_on)
            nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(epoch, state, *batch)[1])
            state, statistics = jax.lax.cond(go_on, lambda: epoch(state, *batch), lambda: (state, nothing))
            # The KL came through the allreduce, so all ranks stop together.
            return (state, go_on & (statistics["kl"].mean() <= settings.target_kl)), (statistics, go_on)

        ((params, adam), _), outcome = jax.lax.scan(epoch_unless_stopped, ((params, adam), True), (rows, fixed))
        return params, adam, (*outcome, 1 - variance[0] / variance[1])

    def weights(self) -> dict[str, Tree]:
        return self._params | {"normalizer": self._moments, "reward_scale": self._scaler.moments}

    def load_weights(self, weights: dict[str, Tree]) -> None:
        weights = self.weights() | weights
        self._params = jax.device_put({name: weights[name] for name in self._params})
        self._moments, self._scaler.moments = weights["normalizer"], weights["reward_scale"]

    def state(self) -> State:
        shared = {"weights": self.weights(), "adam": self._adam_state, "grad_steps": self.grad_steps}
        return State(shared, [{"return": value} for value in self._scaler.running.tolist()])

    def restore(self, state: State) -> None:
        self.load_weights(state.shared["weights"])
        self._adam_state, self.grad_steps = jax.device_put(state.shared["adam"]), state.shared["grad_steps"]
        self._scaler.running = np.array([slot["return"] for slot in state.slots])


def _pooled_moments(comm: Communicator, x: Array, valid: Array) -> tuple[Array, Array, Array]:
    """Count, mean and variance [..., 1] of the valid entries along the last axis, over all ranks."""
    terms = jnp.where(valid, jnp.stack([jnp.ones_like(x), x, jnp.square(x)]), 0.0)
    count, total, squares = sum_over_ranks(comm, terms.sum(axis=-1, keepdims=True))
    mean = total / jnp.maximum(count, 1.0)
    return count, mean, jnp.maximum(squares / jnp.maximum(count, 1.0) - jnp.square(mean), 0.0)
