"""The compile cache, which keeps the programs that XLA has compiled for a CPU from one launch to the next.

JAX's own cache leaves out every program that calls back into Python, as our updates and rollouts do, and it does not
write atomically. So during a job, JAX's step from a lowered program to a loaded one is replaced with ours. That step is
private to JAX, which is one reason why pyproject.toml allows a single minor version of it.
"""

import contextlib
import functools
import hashlib
import logging
import os
import platform
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jax._src import cache_key, compiler, xla_bridge
from jax.errors import JaxRuntimeError

from oarlock.core.protocols import Communicator
from oarlock.stores.cache import Cache

log = logging.getLogger(__name__)

_FORMAT = 1  # it is part of each entry's name, so no version reads another's entries
_MAX_BYTES = 256 * 2**20


@contextlib.contextmanager
def caching_programs(comm: Communicator) -> Iterator[None]:
    """Take what the block compiles from the cache, or add it there. Entering is a collective, before JAX starts."""
    job = comm.gather(uuid.uuid4().hex)[0]
    setup = _compiler_setup()
    cache = _open_cache(warn=comm.rank == 0) if setup else None
    if cache is None:
        yield
        return
    team = f"{job}-{zlib.crc32(platform.node().encode())}"
    usual = compiler.compile_or_get_cached

    def load_or_compile(
        backend: Any, module: Any, devices: Any, options: Any, callbacks: Any, device_list: Any, profiler: Any = None
    ) -> Any:
        if backend.platform != "cpu":
            return usual(backend, module, devices, options, callbacks, device_list, profiler)
        name = hashlib.sha256(f"{setup} {cache_key.get(module, devices, options, backend)}".encode()).hexdigest()
        # One of this job's ranks on this node compiles, and the others wait for it. No job waits for another.
        stored = cache.read(name)
        if stored is None:
            with cache.turn(f"{name}-{team}"):
                stored = cache.read(name)
                if stored is None:
                    program = compiler.backend_compile_and_load(backend, module, device_list, options, callbacks)
                    with contextlib.suppress(JaxRuntimeError):  # XLA cannot store every program
                        cache.write(name, zlib.compress(program.serialize(), level=1))
                    return program
        try:  # A program refers to its callbacks by their positions, so it works with those of this launch.
            return backend.deserialize_executable(zlib.decompress(stored), device_list, options, callbacks)
        except JaxRuntimeError:
            return compiler.backend_compile_and_load(backend, module, device_list, options, callbacks)

    compiler.compile_or_get_cached = load_or_compile  # type: ignore[assignment]
    try:
        yield
    finally:
        compiler.compile_or_get_cached = usual
        cache.trim()


@functools.cache
def _compiler_setup() -> str | None:
    """What decides a program's machine code, besides that which JAX's key covers.

    XLA reads its threads and flags once, as it starts. If that was before the process's first job, they are unknown.
    """
    if xla_bridge.backends_are_initialized():
        return None
    return repr((_FORMAT, os.environ.get("PJRT_NPROC"), os.environ.get("XLA_FLAGS"), _processor()))


def _processor() -> list[str]:
    """The processor's model and instruction sets. A cluster's nodes may differ in these, and share a home folder."""
    description = Path("/proc/cpuinfo")
    if not description.exists():
        return [platform.node()]
    fields = ("vendor_id", "cpu family", "model", "flags", "CPU implementer", "CPU part", "Features", "cpu\t")
    return sorted({line for line in description.read_text().splitlines() if line.startswith(fields)})


def _open_cache(warn: bool) -> Cache | None:
    """A variable names the folder, and no key does, so that a stranger's run cannot bring its own machine code."""
    chosen = os.environ.get("OARLOCK_CACHE_DIR", os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    if not chosen:
        return None
    folder = Path(chosen, "oarlock-programs")  # of its own, since trimming removes whatever is in it
    try:
        return Cache(folder.expanduser().absolute(), _MAX_BYTES)
    except (OSError, RuntimeError) as error:  # the second is for a user without a home folder
        if warn:
            log.warning(
                f"Compiled programs are not kept in {folder}: {error}. "
                "Set OARLOCK_CACHE_DIR to a folder of your own, or to nothing."
            )
        return None
