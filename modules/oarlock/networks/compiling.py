"""How the programs that run at every step are compiled."""

import functools
from collections.abc import Callable
from typing import Any, cast

import jax

from oarlock.core.protocols import Communicator, DeviceCommunicator
from oarlock.native import invariant

# XLA would erase `optimization_barrier` before it fuses, and then draw the same random numbers again for each use.
_KEEP_BARRIERS = {"xla_disable_hlo_passes": "cse_barrier_expander"}
# XLA hands sums to its matrix library too, which is slow at short ones such as a softmax's.
_LIBRARY_FOR_PRODUCTS_ONLY = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}


def compiled(function: Callable, has_long_sums: bool = False) -> Any:
    """`jax.jit` with the XLA options that are quickest on a CPU for the programs that run at every step."""
    if jax.default_backend() != "cpu":
        return jax.jit(function)
    uses_library = has_long_sums and not invariant.in_use.value
    options = _KEEP_BARRIERS if uses_library else _KEEP_BARRIERS | _LIBRARY_FOR_PRODUCTS_ONLY
    return jax.jit(function, compiler_options={name: x for name, x in options.items() if _is_known(name, x)})


def compiled_with_sums(comm: Communicator, function: Callable, has_long_sums: bool = False) -> Any:
    """`compiled`, for a function that all ranks call together and that has `comm.sum` in it."""
    jit = functools.partial(compiled, has_long_sums=has_long_sums)
    return cast(DeviceCommunicator, comm).device_program(function, jit) if comm.sums_on_devices else jit(function)


@functools.cache
def _is_known(option: str, value: str) -> bool:
    """Whether XLA still has an option. Those that it drops only cost speed."""
    if jax.__version_info__ < (0, 13):  # as tested, and a trial would take time
        return True
    try:
        jax.jit(lambda: 0, compiler_options={option: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True
