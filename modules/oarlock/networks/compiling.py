"""How the programs that run at every step are compiled."""

from collections.abc import Callable
from typing import Any

import jax

# XLA would erase `optimization_barrier` before it fuses, and then draw the same random numbers again for each use.
_KEEP_BARRIERS = {"xla_disable_hlo_passes": "cse_barrier_expander"}
# XLA hands sums to its matrix library too, which is slow at short ones such as a softmax's.
_LIBRARY_FOR_PRODUCTS_ONLY = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}


def compiled(function: Callable, has_long_sums: bool = False) -> Any:
    """`jax.jit` with the XLA options that are quickest on a CPU for the programs that run at every step."""
    options = _KEEP_BARRIERS if jax.default_backend() == "cpu" else {}
    return jax.jit(function, compiler_options=options if has_long_sums else options | _LIBRARY_FOR_PRODUCTS_ONLY)
