"""Compiled programs whose sums over the ranks go from device to device, and never through the host.

JAX runs a collective only in a program whose arrays span all the devices. So each rank passes its own arrays as if
they were copies that all ranks hold, and takes its own copy of the results. Their shapes may differ between ranks.
"""

import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from oarlock.core.types import Array, Tree
from oarlock.ranks.devices import on_device
from oarlock.ranks.ordering import pass_on

_RANKS = "ranks"
_WAIT_FOR_THE_CAUSE = 5  # seconds


class DeviceSum:
    """The sums of one program, as it is traced. As in `OrderedSum`, a token keeps them in their written order."""

    def __init__(self) -> None:
        self._token = jax.new_ref(jnp.zeros(1))
        self.sizes: list[int] = []

    def __call__(self, local: Array) -> Array:
        self.sizes.append(local.size)
        total = jax.lax.psum(jnp.concatenate([local.ravel(), self._token[...].astype(local.dtype)]), _RANKS)
        pass_on(self._token, total[-1:].astype(jnp.float32))
        return total[:-1].reshape(local.shape)


being_traced: ContextVar[DeviceSum | None] = ContextVar("being_traced", default=None)


class DeviceProgram:
    """A compiled function, within which `comm.sum` is a collective of the devices. Calling it is a collective."""

    def __init__(self, function: Callable, jit: Callable[[Callable], Any], agree: Callable[[str], None]) -> None:
        """`agree(deed)` returns once all ranks are about to do the same, and ends the job if they are not."""
        self._function, self._agree = function, agree
        mesh = Mesh(np.array([jax.local_devices(rank)[0] for rank in range(jax.process_count())]), _RANKS)
        self._copies = NamedSharding(mesh, PartitionSpec())
        whole = self._copies.spec
        self._jitted = jit(jax.shard_map(self._with_sums, mesh=mesh, in_specs=whole, out_specs=whole, check_vma=False))
        self._programs: dict[Any, tuple[Any, list[int]]] = {}  # by their arguments' types, with their sums' sizes
        self._sizes: list[int] = []

    def __call__(self, *arguments: Tree) -> Tree:
        leaves, structure = jax.tree.flatten(on_device(arguments))
        arguments = jax.tree.unflatten(structure, map(self._as_copy, leaves))
        if (kind := (structure, *map(jax.typeof, leaves))) not in self._programs:
            self._programs[kind] = self._jitted.lower(*arguments).compile(), self._sizes
        program, sizes = self._programs[kind]
        # A device's collective hears of no failure, so the ranks meet here, where they do.
        self._agree(f"runs a program with sums of {sizes} numbers")
        try:
            results = jax.block_until_ready(program(*arguments))
        except (jax.errors.JaxRuntimeError, ValueError):
            time.sleep(_WAIT_FOR_THE_CAUSE)  # if another rank has died, its report is the one to show
            raise
        return jax.tree.map(lambda x: x.addressable_data(0), results)

    def lower(self, *arguments: Tree) -> Any:
        return self._jitted.lower(*arguments)

    def eval_shape(self, *arguments: Tree) -> Tree:
        return self._jitted.eval_shape(*arguments)

    def _with_sums(self, *arguments: Tree) -> Tree:
        sums = DeviceSum()
        before = being_traced.set(sums)
        try:
            return self._function(*arguments)
        finally:
            being_traced.reset(before)
            self._sizes = sums.sizes

    def _as_copy(self, own: jax.Array) -> jax.Array:
        return jax.make_array_from_single_device_arrays(own.shape, self._copies, [own])
