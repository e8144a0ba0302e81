"""Loads the helper, and calls its objects from compiled code."""

import functools
import importlib
import logging
from typing import Any

from oarlock.core.protocols import Communicator
from oarlock.native.naming import module_name

log = logging.getLogger(__name__)

MISSING = "The native helper is missing, so training is slower. See Installing, in docs/training.md."


@functools.cache
def helper() -> Any:
    """The module that module.cc defines, or None if it has not been built or does not load here."""
    try:
        return importlib.import_module(f"oarlock.native.{module_name()}")
    except ImportError as error:
        if not isinstance(error, ModuleNotFoundError):  # as when this node's C++ library is older than the builder's
            log.warning(f"The native helper does not load: {error}")
        return None


def all_have_helper(comm: Communicator) -> bool:
    """A collective: whether the helper loads on every rank."""
    return all(comm.gather(helper() is not None))


def compiled_call(name: str, results: Any, has_side_effect: bool) -> Any:
    """A JAX function that calls the helper's handler of this `name` on a CPU, and returns arrays like `results`."""
    import jax

    _register(name)
    return jax.ffi.ffi_call(f"oarlock_{name}", results, has_side_effect=has_side_effect)


@functools.cache
def _register(name: str) -> None:
    import jax

    jax.ffi.register_ffi_target(f"oarlock_{name}", helper().handlers[name], platform="cpu")
