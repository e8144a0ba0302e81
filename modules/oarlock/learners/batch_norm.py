"""Flax's BatchNorm over the whole job's minibatch.

By itself it would see only one rank's rows, with their padding, and the result would depend on the number of ranks.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import flax.errors
import flax.linen as nn
import jax
import jax.numpy as jnp

from oarlock.core.errors import OarlockError
from oarlock.core.protocols import Communicator
from oarlock.core.types import Array
from oarlock.optim.gradients import differentiable_sum
from oarlock.optim.groups import BATCH_STATS


@contextmanager
def explaining_running_statistics() -> Iterator[None]:
    """Within this block, a module that may not update its running statistics raises an error that says what to do."""
    try:
        yield
    except flax.errors.ModifyScopeVariableError as error:
        raise OarlockError(
            "A module tried to update running statistics where it may not. agent.encoder and agent.network cannot have "
            'any, so use LayerNorm there. In a method\'s loss, apply the module with mutable="batch_stats".'
        ) from error


def job_wide_batch_norm(comm: Communicator, valid: Array, pieces: int = 1) -> AbstractContextManager:
    """Within this block, a `flax.linen.BatchNorm` in training mode normalizes by the `valid` rows of all ranks."""

    def intercept(call: Callable, args: tuple, kwargs: dict[str, Any], context: Any) -> Any:
        layer = context.module
        if not (isinstance(layer, nn.BatchNorm) and context.method_name == "__call__"):
            return call(*args, **kwargs)
        given = dict(zip(("x", "use_running_average"), args, strict=False)) | kwargs
        if nn.merge_param("use_running_average", layer.use_running_average, given.get("use_running_average")):
            return call(*args, **kwargs)
        if pieces > 1:
            raise OarlockError("BatchNorm needs a whole minibatch at once, so agent.gradient_accumulation must be 1.")
        if layer.axis != -1 or given.get("mask") is not None or len(given["x"]) % len(valid):
            raise OarlockError(
                "In a loss, BatchNorm takes the rows of the batch on its first axis, once or several times over, and "
                "features on its last. It takes no mask."
            )
        return _normalized(layer, given["x"], comm, valid)

    return nn.intercept_methods(intercept)


def _normalized(layer: nn.BatchNorm, x: Array, comm: Communicator, valid: Array) -> Array:
    counts = jnp.tile(valid, len(x) // len(valid)).reshape(-1, *[1] * (x.ndim - 1))

    def job_wide_mean(terms: Array) -> Array:
        sums = jnp.where(counts, jnp.stack([terms, jnp.ones_like(terms)]), 0.0).sum(axis=range(1, x.ndim))
        total, count = differentiable_sum(comm, sums)
        return total / jnp.maximum(count, 1.0)

    mean = job_wide_mean(x)
    variance = job_wide_mean(jnp.square(x - mean))
    for name, new in (("mean", mean), ("var", variance)):
        old: Array = layer.get_variable(BATCH_STATS, name)
        layer.put_variable(BATCH_STATS, name, layer.momentum * old + (1 - layer.momentum) * new)
    scale, bias = layer.get_variable("params", "scale", 1.0), layer.get_variable("params", "bias", 0.0)
    return (x - mean) * jax.lax.rsqrt(variance + layer.epsilon) * scale + bias
