"""PPO's networks, its loss, and a turn's updates as one pure function."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from oarlock.agents.context import Context
from oarlock.agents.on_policy.advice import Advice
from oarlock.agents.on_policy.feed import Feed, Reader, take
from oarlock.agents.on_policy.minibatches import Minibatches
from oarlock.agents.on_policy.optimizers import Optimizers
from oarlock.agents.on_policy.settings import OnPolicy
from oarlock.core.types import Array, Metrics, Observation, Rollout, Tree
from oarlock.maths import losses, returns
from oarlock.networks.encoders import Vision
from oarlock.networks.heads import Actor, Value
from oarlock.networks.memory import Memory, Past, Recurrent
from oarlock.networks.optimizer import accumulated_gradients, pooled_moments


class Samples(NamedTuple):
    """The steps as they were collected, [row, ...]."""

    action: Array
    log_prob: Array
    value: Array
    past: Past | None  # with a carry for every row
    advice: dict[str, Advice]


class Batch(NamedTuple):
    """Minibatches, [..., row]."""

    rows: Array
    valid: Array
    advantage: Array
    target: Array
    weight: Array | None  # with priorities
    trace: returns.Trace | None  # with V-trace


class Updates:
    def __init__(self, settings: OnPolicy, context: Context) -> None:
        self.settings, self._comm, example = settings, context.comm, context.task.observations.zeros(1)
        sizes = (
            settings.rollout_steps,
            settings.segment_steps if settings.needs_segments else 1,
            settings.minibatch_size,
        )
        self.batches = Minibatches(
            context.slots, context.seed, *sizes, settings.gradient_accumulation, settings.priority_exponent
        )
        self.feed = Feed(example, settings.observation_clip, settings.rollouts_on_host)
        self.vision = Vision(settings.encoder, example)
        self.memory = None if settings.memory == "none" else Memory(Recurrent(settings.memory, settings.memory_size))
        self.actor = Actor(settings.network.clone(), context.task.actions.shape, settings.initial_std)
        self.critic = Value(settings.network.clone())

    def initialize(self, key: Array) -> Tree:
        params, example = self.vision.initialize(key)
        if self.memory:
            past = Past(self.memory.cell.initial_carry(1), np.ones(1, bool))
            (example, _), params["memory"] = self.memory.init_with_output(jax.random.fold_in(key, 3), example, past)
        actor_key, critic_key = jax.random.split(key)
        return params | {
            "actor": self.actor.init(actor_key, example),
            "critic": self.critic.init(critic_key, example),
        }

    def _networks(self, params: Tree, obs: Observation, past: Past | None, length: int = 1) -> tuple[Tree, Array]:
        """The distribution of actions, and the value, for rows that form segments of `length`."""
        obs = self.vision(params, obs)
        if self.memory and past:
            obs = self.memory.apply(params["memory"], obs, Past(past.carry[: len(past.carry) // length], past.first))[0]
        return self.actor.apply(params["actor"], obs), self.critic.apply(params["critic"], obs)

    def _loss(self, params: Tree, obs: Observation, old: Samples, batch: Batch) -> tuple[Array, dict[str, Array]]:
        settings = self.settings
        distribution, value = self._networks(params, obs, old.past, self.batches.length)
        log_ratio = distribution.log_prob(old.action) - old.log_prob
        ratio = jnp.exp(log_ratio)

        policy_loss = losses.clipped_surrogate(ratio, batch.advantage, settings.clip)
        value_loss = losses.clipped_value_error(value, old.value, batch.target, settings.value_clip)
        entropy = distribution.entropy()
        loss = policy_loss + settings.value_weight * value_loss - settings.entropy_weight * entropy
        statistics = {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            "kl": losses.kl_estimate(log_ratio),
            "clip_fraction": jnp.abs(ratio - 1) > settings.clip,
        }
        if settings.entropy_floor is not None:
            statistics["entropy_floor_loss"] = losses.entropy_floor(entropy, settings.entropy_floor)
            loss += statistics["entropy_floor_loss"]
        for name, advice in old.advice.items():
            imitation, terms = advice.loss(distribution, value)
            loss, statistics = loss + imitation, statistics | {f"{name}_{key}": x for key, x in terms.items()}
        return loss, statistics

    def _recall(self, params: Tree, rollout: Rollout, reader: Reader) -> tuple[Past | None, Past | None]:
        """What the memory holds when it meets each step's observation, and when it meets the next."""
        if not self.memory:
            return None, None
        obs, first = reader.map("obs", lambda obs: self.vision(params, obs)), rollout.first.ravel()
        after: Array = self.memory.apply(params["memory"], obs, Past(rollout.carry, first))[1]
        before = jnp.concatenate([rollout.carry, after[: -len(rollout.carry)]])
        return Past(before, first), Past(after, jnp.zeros_like(first))

    def _estimate(self, params: Tree, rollout: Rollout, reader: Reader) -> tuple[Samples, returns.Trace]:
        """The steps as these parameters see them, and their advantages, all flattened."""

        def judge(obs: Observation, action: Array, past: Past | None) -> Samples:
            distribution, value = self._networks(params, obs, past)
            return Samples(action, distribution.log_prob(action), value, past, {})

        before, after = self._recall(params, rollout, reader)
        samples = reader.map("obs", judge, jax.lax.collapse(rollout.action, 0, 2), before)
        next_value = reader.map("next_obs", lambda obs, past: self._networks(params, obs, past)[1], after)
        values = samples.value.reshape(rollout.reward.shape), next_value.reshape(rollout.reward.shape)
        ended = rollout.terminated, rollout.truncated
        trace = returns.trace(rollout.reward, *values, *ended, self.settings.gamma, self.settings.gae_lambda)
        return samples, jax.tree.map(jnp.ravel, trace)

    def _weighted(self, batch: Batch) -> Batch:
        """Advantages are standardized within each of the whole job's minibatches, with two collectives for all."""
        advantage = batch.advantage
        if self.settings.normalize_advantages:
            count, mean, variance = pooled_moments(self._comm, advantage, batch.valid)
            advantage = jnp.where(count > 1, (advantage - mean) / (jnp.sqrt(variance) + 1e-8), advantage)
        return batch._replace(advantage=advantage if batch.weight is None else advantage * batch.weight)

    def _corrected(self, params: Tree, batch: Batch, samples: Samples, reader: Reader) -> Batch:
        """One minibatch, with V-trace's advantages for the policy as it is now."""
        settings, length = self.settings, self.batches.length

        def ratio(rows: Array) -> Array:
            old = take(samples, rows)
            distribution = self._networks(params, reader.read("obs", rows), old.past, length)[0]
            return jnp.exp(distribution.log_prob(old.action) - old.log_prob)

        ratios = self.batches.join(jax.lax.map(ratio, self.batches.split(batch.rows)))
        trace, ratios = jax.tree.map(lambda x: x.reshape(length, -1), (batch.trace, ratios))
        advantage = returns.vtrace(trace, ratios, settings.vtrace_rho_clip, settings.vtrace_c_clip)
        return self._weighted(batch._replace(advantage=advantage.ravel()))

    def update(
        self,
        optimizers: Optimizers,
        state: Tree,
        moments: Tree,
        rollout: Rollout,
        advice: Tree,
        draws: Array,
        correction: Array,
        rates: Tree,
    ) -> Tree:
        """All of a turn's epochs and minibatches. The state is the parameters, and that of the optimizers."""
        settings, comm = self.settings, self._comm
        reader, valid = self.feed.receive(rollout, moments), rollout.valid.ravel()
        samples, trace = self._estimate(state[0], rollout, reader)
        samples = samples._replace(advice=advice)
        variance = pooled_moments(comm, jnp.stack([trace.advantage, trace.advantage + samples.value]), valid)[2][:, 0]

        def prepare(draws: Array, estimated: Samples, trace: returns.Trace) -> Batch:
            rows, weight = self.batches.choose(draws, trace.advantage, valid, correction)
            targets = trace.advantage[rows], (trace.advantage + estimated.value)[rows]
            batch = Batch(rows, valid[rows] & self.batches.valid, *targets, weight, None)
            return batch._replace(trace=take(trace, rows)) if settings.vtrace else self._weighted(batch)

        def loss(groups: Tree, piece: Batch) -> tuple[Array, dict[str, Array]]:
            return self._loss(optimizers.join(groups), reader.read("obs", piece.rows), take(samples, piece.rows), piece)

        def minibatch(state: Tree, batch: Batch) -> tuple[Tree, Metrics]:
            pieces = self.batches.split(self._corrected(state[0], batch, samples, reader) if settings.vtrace else batch)
            gradients, statistics = accumulated_gradients(comm, loss, optimizers.split(state[0]), pieces, pieces.valid)
            params, optimizer_state, of_gradients = optimizers.step(state[0], state[1], gradients, rates)
            return (params, optimizer_state), statistics | of_gradients

        def epoch(state: Tree, draws: Array, batches: Batch | None) -> tuple[Tree, Metrics]:
            return jax.lax.scan(minibatch, state, batches or prepare(draws, *self._estimate(state[0], rollout, reader)))

        def epoch_unless_stopped(carry: Tree, inputs: Tree) -> tuple[Tree, Tree]:
            state, go_on = carry
            if settings.target_kl is None:
                state, statistics = epoch(state, *inputs)
                return (state, go_on), (statistics, go_on)
            nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(epoch, state, *inputs)[1])
            state, statistics = jax.lax.cond(go_on, lambda: epoch(state, *inputs), lambda: (state, nothing))
            # The KL came through the allreduce, so all ranks stop together.
            return (state, go_on & (statistics["kl"].mean() <= settings.target_kl)), (statistics, go_on)

        fixed = None if settings.recompute_advantages else prepare(draws, samples, trace)
        (state, _), outcome = jax.lax.scan(epoch_unless_stopped, (state, True), (draws, fixed))
        return state, (*outcome, 1 - variance[0] / variance[1])
