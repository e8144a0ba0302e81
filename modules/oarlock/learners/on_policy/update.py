"""An iteration's epochs and minibatches, as one pure function that is compiled once."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from oarlock.core import seeds
from oarlock.core.errors import OarlockError
from oarlock.core.protocols import Communicator
from oarlock.core.types import Array, Loss, Params, Rollout, Tree
from oarlock.learners.batch_norm import job_wide_batch_norm
from oarlock.learners.method import Objective
from oarlock.learners.objectives import total_loss
from oarlock.learners.on_policy import recurrence
from oarlock.learners.on_policy.feed import Feed, Reader, flat_steps, take
from oarlock.learners.on_policy.method import OnPolicyBatch, OnPolicyMethod, Outputs
from oarlock.learners.on_policy.minibatches import MinibatchSampler
from oarlock.networks.memory import RNNState
from oarlock.optim.gradients import accumulated_gradients, pooled_moments, switch_with_sums
from oarlock.optim.groups import Optimizers


class OnPolicyState(NamedTuple):
    """What an optimizer step changes."""

    params: Params
    optimizer_state: dict[str, Tree]


class Inputs(NamedTuple):
    """What stays the same through an iteration's updates. Row `t * columns + c` is step t of column c."""

    rollout: Rollout
    constants: Params  # the normalizer and the method's scheduled values
    rates: dict[str, float]  # the learning rate of each optimizer
    draws: Array  # [epoch, minibatch, segment]: the random numbers that choose the minibatches
    priority_correction: float
    key_data: dict[str, Array]  # [row, 2] for each key stream
    advice: dict[str, Tree]  # [row, ...] for each teacher


class Estimates(NamedTuple):
    """The log-probability, values, advantage and RNN state of each step of the rollout, [row, ...]."""

    log_prob: Array
    value: Array
    next_value: Array
    advantage: Array
    rnn: RNNState  # with a carry for every row


class Data(NamedTuple):
    """All that minibatches are drawn from."""

    inputs: Inputs
    reader: Reader
    old: Estimates  # from before the first update


class Minibatch(NamedTuple):
    """The rows that a minibatch has chosen, and their targets. All shapes [..., row]."""

    rows: Array
    valid: Array  # false for padding, and for absent agents
    weight: Array  # the importance weight, which is 1 without priorities
    advantage: Array
    value_target: Array
    estimated: Estimates  # which the targets were made from


class UpdateReport(NamedTuple):
    """What an iteration's updates report."""

    metrics: dict[str, Array]  # each [epoch, minibatch]
    epoch_ran: Array  # [epoch]; false after an early stop
    explained_variance: Array


class OnPolicyUpdate:
    """Estimates the advantages, and then makes an optimizer step for each minibatch of each epoch."""

    def __init__(
        self,
        method: OnPolicyMethod,
        objectives: list[Objective],
        optimizers: Optimizers,
        minibatches: MinibatchSampler,
        feed: Feed,
    ) -> None:
        self.method, self.settings, self.comm = method, method.settings, method.context.comm
        self.objectives, self.optimizers, self.minibatches, self.feed = objectives, optimizers, minibatches, feed

    def update(self, state: OnPolicyState, inputs: Inputs) -> tuple[OnPolicyState, UpdateReport]:
        """All of an iteration's optimizer steps."""
        reader = self.feed.receive(
            inputs.rollout, functools.partial(self.method.preprocessor.normalize, inputs.constants)
        )
        data = Data(inputs, reader, self.estimate(state.params, inputs, reader))
        explained_variance = self.explained_variance(data)
        # Choosing for all epochs at once takes fewer collectives.
        chosen = None if self.settings.recompute_advantages else self.choose(data, data.old, inputs.draws)

        def epoch(state: OnPolicyState, number: Array) -> tuple[OnPolicyState, dict[str, Array]]:
            if chosen:
                minibatches = take(chosen, number)
            else:
                minibatches = self.choose(data, self.estimate(state.params, inputs, reader), inputs.draws[number])
            return jax.lax.scan(functools.partial(self.step, data, number), state, minibatches)

        epochs = jnp.arange(self.settings.epochs)
        if self.settings.target_kl is None:
            state, metrics = jax.lax.scan(epoch, state, epochs)
            return state, UpdateReport(metrics, jnp.ones_like(epochs, bool), explained_variance)
        state, metrics, epoch_ran = _until_kl_passes(self.comm, self.settings.target_kl, epoch, state, epochs)
        return state, UpdateReport(metrics, epoch_ran, explained_variance)

    def estimate(self, params: Params, inputs: Inputs, reader: Reader) -> Estimates:
        """Run the networks over the whole rollout, and have the method estimate the advantages."""
        rollout, params = inputs.rollout, params | inputs.constants

        def of_obs(obs: Tree, action: Array, rnn: RNNState) -> tuple[Array, Array]:
            outputs = self.method.forward(params, obs, rnn)
            return outputs.distribution.log_prob(action), outputs.value

        rnn, next_rnn = recurrence.unroll(self.method, params, rollout, reader)
        log_prob, value = reader.map(reader.obs, of_obs, flat_steps(rollout.action), rnn)
        next_value = reader.map(reader.next_obs, lambda obs, rnn: self.method.forward(params, obs, rnn).value, next_rnn)
        shape = rollout.reward.shape
        advantage = self.method.advantages(rollout, value.reshape(shape), next_value.reshape(shape))
        return Estimates(log_prob, value, next_value, advantage.ravel(), rnn)

    def explained_variance(self, data: Data) -> Array:
        """The share of the value targets' variance that the critic accounts for, over the whole job's rollout."""
        errors_and_targets = jnp.stack([data.old.advantage, data.old.advantage + data.old.value])
        _, _, variances = pooled_moments(self.comm, errors_and_targets, data.inputs.rollout.valid.ravel())
        error_variance, target_variance = variances.ravel()
        return 1 - error_variance / target_variance

    def choose(self, data: Data, estimates: Estimates, draws: Array) -> Minibatch:
        """The minibatches that `draws` [..., minibatch, segment] stand for."""
        valid = data.inputs.rollout.valid.ravel()
        rows, weight = self.minibatches.choose(draws, estimates.advantage, valid, data.inputs.priority_correction)
        estimated = take(estimates._replace(rnn=RNNState((), estimates.rnn.first)), rows)
        value_target = estimated.advantage + estimated.value
        valid = valid[rows] & self.minibatches.valid
        return self.prepare(Minibatch(rows, valid, weight, estimated.advantage, value_target, estimated))

    def prepare(self, minibatch: Minibatch) -> Minibatch:
        """Standardize the advantages within each of the whole job's minibatches, and weight them."""
        advantage = minibatch.advantage
        if self.settings.normalize_advantages:
            count, mean, variance = pooled_moments(self.comm, advantage, minibatch.valid)
            advantage = jnp.where(count > 1, (advantage - mean) / (jnp.sqrt(variance) + 1e-8), advantage)
        return minibatch._replace(advantage=advantage * minibatch.weight)

    def step(
        self, data: Data, epoch: Array, state: OnPolicyState, minibatch: Minibatch
    ) -> tuple[OnPolicyState, dict[str, Array]]:
        """One optimizer step, along the mean gradient of all ranks' rows."""

        def loss(trained: Params, piece: Minibatch) -> Loss:
            params = self.optimizers.join(state.params, trained) | data.inputs.constants
            batch = self.batch(data, epoch, piece)

            def outputs_and_batch(params: Params) -> tuple[Outputs, OnPolicyBatch]:
                return self.method.forward(params, batch.obs, batch.rnn), batch

            with job_wide_batch_norm(self.comm, piece.valid, self.settings.gradient_accumulation):
                return total_loss(self.objectives, params, outputs_and_batch, len(piece.rows))

        pieces = self.minibatches.split(minibatch)
        gradients = accumulated_gradients(self.comm, loss, self.optimizers.split(state.params), pieces, pieces.valid)
        params, optimizer_state, metrics = self.optimizers.step(*state, gradients, data.inputs.rates)
        return OnPolicyState(params, optimizer_state), metrics

    def batch(self, data: Data, epoch: Array, minibatch: Minibatch) -> OnPolicyBatch:
        """Gather a minibatch's rows. The compiler drops whatever no loss reads."""
        rollout, rows = data.inputs.rollout, minibatch.rows
        old = take(data.old, rows)
        for_epoch = jax.vmap(lambda key: jax.random.fold_in(key, epoch))
        return OnPolicyBatch(
            obs=data.reader.obs(rows),
            action=take(flat_steps(rollout.action), rows),
            reward=take(flat_steps(rollout.reward), rows),
            next_obs=data.reader.next_obs(rows),
            terminated=take(flat_steps(rollout.terminated), rows),
            truncated=take(flat_steps(rollout.truncated), rows),
            old_log_prob=old.log_prob,
            old_value=old.value,
            advantage=minibatch.advantage,
            value_target=minibatch.value_target,
            rnn=recurrence.at_segment_starts(old.rnn, self.minibatches.length),
            keys={name: for_epoch(seeds.as_keys(x)) for name, x in take(data.inputs.key_data, rows).items()},
            advice=take(data.inputs.advice, rows),
        )


def _until_kl_passes(
    comm: Communicator, limit: float, epoch: Callable, state: OnPolicyState, epochs: Array
) -> tuple[OnPolicyState, dict[str, Array], Array]:
    """Run epochs until one's mean KL is over the limit. Return the state, the metrics, and which epochs ran."""
    _, shapes = jax.eval_shape(epoch, state, epochs[0])
    if "kl" not in shapes:
        raise OarlockError("agent.target_kl needs a loss with a metric named kl, and this method has none.")
    no_metrics = jax.tree.map(jnp.zeros_like, shapes)

    def epoch_unless_stopped(carry: tuple[OnPolicyState, Array], number: Array) -> Tree:
        state, goes_on = carry
        skip_or_run = [lambda skipped: skipped, lambda _: epoch(state, number)]
        state, metrics = switch_with_sums(comm, goes_on.astype(int), skip_or_run, (state, no_metrics))
        # The KL came through the allreduce, so all ranks stop together.
        return (state, goes_on & (metrics["kl"].mean() <= limit)), (metrics, goes_on)

    (state, _), (metrics, epoch_ran) = jax.lax.scan(epoch_unless_stopped, (state, jnp.bool_(True)), epochs)
    return state, metrics, epoch_ran
