"""Sums inside compiled code that every rank makes in the order in which they were written.

A compiler may reorder or drop calls that do not depend on each other, and it decides that from the shapes, which
differ between ranks with unequal shares of the environments. Barriers and side effects do not stop XLA from doing so,
but data does. So each sum takes a token from the sum before it, and passes it on.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import jax
import numpy as np
from jax.experimental import io_callback

from oarlock.core.types import Array
from oarlock.native.loading import compiled_call

try:
    from jax.experimental.buffer_callback import buffer_callback
except ImportError:  # it is experimental, and a copy in host memory serves too
    buffer_callback = None  # type: ignore[assignment]

Allreduce = Callable[[np.ndarray, np.ndarray], None]  # writes the sum of all ranks' first array into the second

_is_ordered_by_caller = ContextVar("_is_ordered_by_caller", default=False)


class OrderedSum:
    """Calls an allreduce from compiled code. The token is a JAX reference, which JAX threads through loops itself."""

    def __init__(self, allreduce: Allreduce, native: Any = None) -> None:
        """`native`, the helper's `Collectives`, makes the sums of float32 on a CPU. The token is its handle."""
        self._allreduce, self._native = allreduce, native
        with jax.core.eval_context():  # this may be made during a trace, which the token must outlive
            self._token = jax.new_ref(jax.device_put(np.uint32(native.handle if native else 0)))

    def __call__(self, local: Array) -> Array:
        is_cpu = jax.default_backend() == "cpu"
        if is_cpu and self._native and local.dtype == np.float32:
            return self.natively(local)
        return self.in_place(local) if is_cpu and buffer_callback is not None else self.through_host(local)

    def natively(self, local: Array) -> Array:
        """Sum without Python, whose part would take several times as long as a small sum."""
        token = self._token[...]
        return self._pass_on(*compiled_call("sum", _shapes(local, token), has_side_effect=True)(local, token))

    def in_place(self, local: Array) -> Array:
        """Sum in XLA's own buffers, which on a CPU needs no copy."""

        def add(_: Any, results: Any, local: Any, token: Any) -> None:
            self._allreduce(np.asarray(local), np.asarray(results[0]))
            np.asarray(results[1])[...] = np.asarray(token)

        token = self._token[...]
        return self._pass_on(*buffer_callback(add, _shapes(local, token), has_side_effect=True)(local, token))

    def through_host(self, local: Array) -> Array:
        """Sum a copy in host memory, so that MPI need not know of GPUs."""

        def add(local: Any, token: Any) -> tuple[np.ndarray, np.ndarray]:
            total = np.empty(local.shape, local.dtype)
            self._allreduce(np.asarray(local, order="C"), total)
            return total, np.asarray(token)

        token = self._token[...]
        return self._pass_on(*io_callback(add, _shapes(local, token), local, token))

    def _pass_on(self, total: Array, token: Array) -> Array:
        if not _is_ordered_by_caller.get():
            pass_on(self._token, token)
        return total

    def wait(self) -> None:
        """Return once all the sums that were started have been made. A GPU runs behind the Python that drives it."""
        jax.effects_barrier()


@contextmanager
def ordered_by_caller() -> Iterator[None]:
    """Within this block, sums leave their token alone, since each one's data follows from the sum before it."""
    before = _is_ordered_by_caller.set(True)
    try:
        yield
    finally:
        _is_ordered_by_caller.reset(before)


def pass_on(reference: Any, token: Array) -> None:
    """Leave a sum's token in the reference from which the next sum takes it."""
    try:
        reference[...] = token
    except Exception as error:
        # JAX writes to no reference within vmap. There a sum follows the earlier ones, and precedes its own uses.
        if "vmapped" not in str(error):
            raise


def _shapes(*arrays: Array) -> tuple[jax.ShapeDtypeStruct, ...]:
    return tuple(jax.ShapeDtypeStruct(array.shape, array.dtype) for array in arrays)
