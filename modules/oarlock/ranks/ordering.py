"""Sums inside compiled code that every rank makes in the order in which they were written.

A compiler may reorder or drop calls that do not depend on each other, and it decides that from the shapes, which
differ between ranks with unequal shares of the environments. Barriers and side effects do not stop XLA from doing so,
but data does. So each sum takes a counter from the sum before it, and passes it on.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import io_callback
from jax.experimental.buffer_callback import buffer_callback

from oarlock.core.types import Array

Allreduce = Callable[[np.ndarray, np.ndarray], None]  # writes the sum of all ranks' first array into the second


class OrderedSum:
    """Calls `allreduce` from compiled code. The counter is a JAX reference, which JAX threads through loops itself."""

    def __init__(self, allreduce: Allreduce) -> None:
        self._allreduce = allreduce
        with jax.core.eval_context():  # this may be made during a trace, which the counter must outlive
            self._counter = jax.new_ref(jax.device_put(np.uint32(0)))

    def __call__(self, local: Array) -> Array:
        return self.in_place(local) if jax.default_backend() == "cpu" else self.through_host(local)

    def in_place(self, local: Array) -> Array:
        """Sum in XLA's own buffers, which on a CPU needs no copy."""

        def add(_: Any, results: Any, local: Any, count: Any) -> None:
            self._allreduce(np.asarray(local), np.asarray(results[0]))
            np.asarray(results[1])[...] = np.asarray(count) + 1

        count = self._counter[...]
        return self._pass_on(*buffer_callback(add, _shapes(local, count), has_side_effect=True)(local, count))

    def through_host(self, local: Array) -> Array:
        """Sum a copy in host memory, so that MPI need not know of GPUs."""

        def add(local: Any, count: Any) -> tuple[np.ndarray, np.ndarray]:
            total = np.empty(local.shape, local.dtype)
            self._allreduce(np.asarray(local, order="C"), total)
            return total, np.asarray(count) + np.uint32(1)

        count = self._counter[...]
        return self._pass_on(*io_callback(add, _shapes(local, count), local, count))

    def _pass_on(self, total: Array, count: Array) -> Array:
        try:
            self._counter[...] = count
        except Exception as error:
            # JAX writes to no reference within vmap. There a sum follows the earlier ones, and precedes its own uses.
            if "vmapped" not in str(error):
                raise
        return total

    def wait(self) -> None:
        """Return once all the sums that were started have been made. A GPU runs behind the Python that drives it."""
        jax.effects_barrier()


def _shapes(*arrays: Array) -> tuple[jax.ShapeDtypeStruct, ...]:
    return tuple(jax.ShapeDtypeStruct(array.shape, array.dtype) for array in arrays)
