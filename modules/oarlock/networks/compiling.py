"""How the programs that run at every step are compiled."""

from collections.abc import Callable
from typing import Any

import jax

# On a CPU, XLA hands sums to its matrix library too, which is slow at short ones such as a softmax's.
_OPTIONS = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}


def compiled(function: Callable) -> Any:
    """`jax.jit` with the XLA options that are quickest on a CPU for the programs that run at every step."""
    return jax.jit(function, compiler_options=_OPTIONS)
