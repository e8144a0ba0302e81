"""An iteration's off-policy updates, as one pure function that is compiled once."""

import functools
import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax

from oarlock.core import seeds
from oarlock.core.errors import OarlockError
from oarlock.core.types import Array, Loss, Params, Tree
from oarlock.learners.batch_norm import job_wide_batch_norm
from oarlock.learners.method import Objective
from oarlock.learners.objectives import total_loss
from oarlock.learners.off_policy.experience import Drawn
from oarlock.learners.off_policy.method import OffPolicyBatch, OffPolicyMethod
from oarlock.learners.off_policy.recurrence import Unroller
from oarlock.optim.gradients import accumulated_gradients, switch_with_sums
from oarlock.optim.groups import Optimizers

TD_ERROR = "td_error"  # the metric that gives the rows their priorities
TD_ERRORS = "td_error by row"  # among the metrics of an update with priorities, as [row]


class OffPolicyState(NamedTuple):
    """What an update changes."""

    params: Params
    targets: Params
    optimizer_state: dict[str, Tree]


class Minibatches(NamedTuple):
    """What differs between an iteration's updates. Every array is [update, ...]."""

    drawn: Drawn
    variant: Array  # the index, in `OffPolicyUpdate.variants`, of the losses that take part
    moves_targets: Array


class OffPolicyUpdate:
    """For each minibatch: an optimizer step on the losses that are due, and then a step of the target networks."""

    def __init__(self, method: OffPolicyMethod, objectives: list[Objective], optimizers: Optimizers) -> None:
        self.method, self.objectives, self.optimizers = method, objectives, optimizers
        periods = {objective.every for objective in objectives}
        subsets = (subset for size in range(len(periods) + 1) for subset in itertools.combinations(periods, size))
        # Each set of losses that can be due together is compiled once.
        self.variants = sorted({self._due(math.lcm(*subset)) for subset in subsets})

    def variant_of(self, numbers: np.ndarray) -> np.ndarray:
        """For the updates with these numbers, counted from 1, the index in `variants`."""
        return np.array([self.variants.index(self._due(number)) for number in numbers.tolist()], np.int32)

    def update(
        self, state: OffPolicyState, minibatches: Minibatches, count: Array, constants: Params, rates: dict[str, Array]
    ) -> tuple[OffPolicyState, list[dict[str, Array]]]:
        """Make the first `count` updates, a number that may vary without a new compilation.

        The metrics are by variant, each [update], and hold 0 for the updates of the other variants.
        """

        def step(due: tuple[bool, ...], state: OffPolicyState, index: Array) -> tuple[OffPolicyState, dict[str, Array]]:
            minibatch = jax.tree.map(lambda x: jnp.asarray(x)[index], minibatches)
            return self.step(list(itertools.compress(self.objectives, due)), state, minibatch, constants, rates)

        # With jit, each is traced once, though it is both measured here and called below.
        steps = [jax.jit(functools.partial(step, due), inline=True) for due in self.variants]
        shapes, length = [each.eval_shape(state, count)[1] for each in steps], len(minibatches.variant)
        histories = [{name: jnp.zeros((length, *like.shape)) for name, like in each.items()} for each in shapes]

        def run_variant(variant: int, index: Array, carry: Tree) -> Tree:
            state, histories = carry
            state, metrics = steps[variant](state, index)
            own = {name: history.at[index].set(metrics[name]) for name, history in histories[variant].items()}
            return state, [*histories[:variant], own, *histories[variant + 1 :]]

        def body(index: Array, carry: Tree) -> Tree:
            branches = [functools.partial(run_variant, variant, index) for variant in range(len(steps))]
            state, histories = switch_with_sums(self.method.context.comm, minibatches.variant[index], branches, carry)
            return self.move_targets(state, minibatches.moves_targets[index]), histories

        return jax.lax.fori_loop(0, count, body, (state, histories))

    def step(
        self,
        objectives: list[Objective],
        state: OffPolicyState,
        minibatch: Minibatches,
        constants: Params,
        rates: dict[str, Array],
    ) -> tuple[OffPolicyState, dict[str, Array]]:
        """One optimizer step. All gradients are taken at the same weights, so that one allreduce serves them all."""
        if not objectives:
            return state, {}
        comm, valid, weight = self.method.context.comm, minibatch.drawn.valid, minibatch.drawn.weight
        batch = self.batch(minibatch.drawn, constants)

        def loss(trained: Params, _: None) -> Loss:
            params = self.optimizers.join(state.params, trained) | constants
            with job_wide_batch_norm(comm, valid), _explaining_missing_targets(state):
                return total_loss(objectives, params, lambda _: (state.targets, batch), len(valid))

        trained = self.optimizers.split(state.params, {name for each in objectives for name in each.trains})
        gradients = accumulated_gradients(comm, loss, trained, None, (valid if weight is None else weight)[None])
        params, optimizer_state, metrics = self.optimizers.step(state.params, state.optimizer_state, gradients, rates)
        if weight is not None and TD_ERROR in gradients.by_row:
            metrics[TD_ERRORS] = gradients.by_row[TD_ERROR]
        return OffPolicyState(params, state.targets, optimizer_state), metrics

    def batch(self, drawn: Drawn, constants: Params) -> OffPolicyBatch:
        """One minibatch as the losses take it."""
        method, steps = self.method, drawn.transitions
        normalize = functools.partial(method.preprocessor.normalize, constants)
        obs, next_obs = normalize(steps.obs), normalize(steps.next_obs)
        if drawn.history and (memory := method.settings.action_memory(method.context.task.actions.shape)):
            history = drawn.history._replace(obs=normalize(drawn.history.obs))
            unroller = Unroller(memory, method.preprocessor, history, method.settings.burn_in_steps)
            obs, next_obs = unroller.at_rows(obs), unroller.after_rows(next_obs)
        keys = {name: seeds.as_keys(drawn.key_data[:, number]) for number, name in enumerate(method.key_streams)}
        return OffPolicyBatch(obs, steps.action, steps.reward, steps.discount, next_obs, keys)

    def move_targets(self, state: OffPolicyState, is_due: Array) -> OffPolicyState:
        """Polyak averaging: target = tau * weights + (1 - tau) * target."""
        followed = {name: state.params[name] for name in state.targets}
        targets = optax.incremental_update(followed, state.targets, is_due * self.method.settings.tau)
        return state._replace(targets=cast(Params, targets))

    def _due(self, number: int) -> tuple[bool, ...]:
        return tuple(number % objective.every == 0 for objective in self.objectives)


@contextmanager
def _explaining_missing_targets(state: OffPolicyState) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        for name in (state.params.keys() - state.targets.keys()) & set(error.args):
            raise OarlockError(
                f"A loss finds no {name!r}. If it looks in `targets`, add that name to the method's target_weights."
            ) from error
        raise
