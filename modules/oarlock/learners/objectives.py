"""A method's losses as one sum, in which each reaches only the weights that it trains."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from oarlock.core.errors import OarlockError, suggest
from oarlock.core.types import Array, Loss, Params, Tree
from oarlock.learners.batch_norm import explaining_running_statistics
from oarlock.learners.method import Objective
from oarlock.optim.groups import BATCH_STATS, has_batch_stats

_OPTIONAL_WEIGHTS = ("encoder", "memory")


def existing_weights(names: Sequence[str], params: Params, what: str) -> tuple[str, ...]:
    """The `names` that the run has weights for. `what` says where they come from, in case one is a mistake."""
    if isinstance(names, str):
        raise OarlockError(f"{what} must be a tuple of names, as in ({names!r},).")
    for name in names:
        if name not in (*params, *_OPTIONAL_WEIGHTS):
            raise OarlockError(f"{what} names the weights {name}, which init does not make. {suggest(name, params)}")
    return tuple(name for name in names if name in params)


def checked(objectives: Sequence[Objective], params: Params) -> list[Objective]:
    """A method's objectives, each with just those of its weights that exist."""
    if not objectives:
        raise OarlockError("The method's objectives() is empty, so it has nothing to learn.")
    for objective in objectives:
        if not (isinstance(objective.every, int) and objective.every >= 1):
            raise OarlockError(f"An Objective has every={objective.every}, where it needs a whole number from 1.")
    return [each._replace(trains=existing_weights(each.trains, params, "An Objective")) for each in objectives]


def total_loss(
    objectives: Sequence[Objective], params: Params, inputs: Callable[[Params], tuple[Any, Any]], rows: int
) -> Loss:
    """The sum of the losses. Each takes its view of `params`, and then the two arguments `inputs(view)`.

    In a view, gradients reach only the weights that the objective trains. Objectives that train the same weights share
    their view and their inputs, and so a forward pass that is among those.
    """
    arguments: dict[frozenset[str], tuple[Params, Any, Any]] = {}
    total: Array | None = None
    metrics: dict[str, Array] = {}
    batch_stats: dict[str, Tree] = {}
    for objective in objectives:
        trains = frozenset(objective.trains)
        if trains not in arguments:
            view = {name: x if name in trains else jax.lax.stop_gradient(x) for name, x in params.items()}
            arguments[trains] = (view, *inputs(view))
        with explaining_running_statistics():
            loss = _checked_loss(objective.loss(*arguments[trains]), rows)
        for name in loss.metrics.keys() & metrics.keys():
            raise OarlockError(f"Two of the method's losses have a metric named {name}. Rename one.")
        for name, statistics in loss.batch_stats.items():
            _require_batch_stats_of(params, name, statistics)
        total = loss.value if total is None else total + loss.value
        metrics |= loss.metrics
        batch_stats |= loss.batch_stats
    assert total is not None
    return Loss(total, metrics, batch_stats)


def _checked_loss(loss: object, rows: int) -> Loss:
    """A loss that was averaged by hand would count padding, and would depend on the number of ranks."""
    if not isinstance(loss, Loss):
        raise OarlockError(f"A loss must return oarlock.extend.Loss(value, metrics), not a {type(loss).__name__}.")
    if jnp.shape(loss.value) != (rows,):
        has_rows = jnp.shape(loss.value)[:1] == (rows,)
        advice = "Sum or drop its other axes." if has_rows else "Leave the mean over the batch to the learner."
        raise OarlockError(
            f"A loss must have one value for each of the batch's {rows} rows, and the one with the metrics "
            f"{list(loss.metrics)} has the shape {jnp.shape(loss.value)}. {advice}"
        )
    for name, metric in loss.metrics.items():
        if jnp.shape(metric) not in ((), (rows,)):
            raise OarlockError(
                f"The metric {name} has the shape {jnp.shape(metric)}. It must be one number, or one for each of the "
                f"batch's {rows} rows."
            )
    return loss


def _require_batch_stats_of(params: Params, name: str, statistics: Tree) -> None:
    if not has_batch_stats(params.get(name)):
        raise OarlockError(f"A Loss has batch_stats for {name}, and init makes no running statistics of that name.")
    if not (isinstance(statistics, Mapping) and set(statistics) == {BATCH_STATS}):
        raise OarlockError(
            f'A Loss\'s batch_stats for {name} must be the whole second result of apply(..., mutable="batch_stats").'
        )
