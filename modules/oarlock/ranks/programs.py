"""The compile cache, which keeps the programs that XLA has compiled for a CPU from one launch to the next.

JAX's own cache does not write atomically, lets every rank compile the same program, and leaves out any that calls back
into Python. So during a job, JAX's step from a lowered program to a loaded one is replaced with ours. That step is
private to JAX, so with a version of JAX that is newer than those tested, there is no cache.
"""

import contextlib
import functools
import hashlib
import inspect
import logging
import os
import platform
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
from jax.errors import JaxRuntimeError

from oarlock.core.protocols import Communicator
from oarlock.stores.cache import Cache

log = logging.getLogger(__name__)

_FORMAT = 1  # it is part of each entry's name, so no version reads another's entries
_MAX_BYTES = 256 * 2**20
_IS_TESTED = jax.__version_info__ < (0, 13)

if _IS_TESTED:
    from jax._src import cache_key, compiler, config, xla_bridge


@contextlib.contextmanager
def caching_programs(comm: Communicator) -> Iterator[None]:
    """Take what the block compiles from the cache, or add it there. Entering is a collective, before JAX starts."""
    if not _IS_TESTED:
        log.info(f"Oarlock is not tested with JAX {jax.__version__}, so it compiles its programs anew at each launch.")
        yield
        return
    job = comm.gather(uuid.uuid4().hex)[0]
    team = f"{job}-{zlib.crc32(platform.node().encode())}"  # this job's ranks on this node
    setup, folder = _compiler_setup(), _folder()
    programs = None
    if setup and folder:
        try:
            programs = _Programs(Cache(folder.expanduser().absolute(), _MAX_BYTES), setup, team)
        except (OSError, RuntimeError) as error:  # the second is for a user without a home folder
            _warn(comm, folder, error)
    if programs is None:
        yield
        return
    compiler.compile_or_get_cached = programs.load_or_compile
    try:
        yield
    finally:
        compiler.compile_or_get_cached = programs.jaxs_own
        if programs.has_compiled:
            programs.cache.trim()
        if programs.write_error:
            _warn(comm, folder, programs.write_error)


class _Programs:
    def __init__(self, cache: Cache, setup: str, team: str) -> None:
        self.cache, self._setup, self._team = cache, setup, team
        self.jaxs_own = compiler.compile_or_get_cached
        self.has_compiled = False
        self.write_error: OSError | None = None

    def load_or_compile(self, *args: Any, **kwargs: Any) -> Any:
        """The loaded program for a lowered module. One rank of a team compiles it, and the others wait for that."""
        given = inspect.signature(self.jaxs_own).bind(*args, **kwargs).arguments  # whose order differs by version
        backend, module, options = given["backend"], given["computation"], given["compile_options"]
        callbacks, device_list = given["host_callbacks"], given["executable_devices"]
        devices = given.get("devices", device_list)
        if backend.platform != "cpu":
            return self.jaxs_own(*args, **kwargs)
        name = hashlib.sha256(f"{self._setup} {cache_key.get(module, devices, options, backend)}".encode()).hexdigest()

        def load() -> Any:
            if stored := self.cache.read(name):
                # A program refers to its callbacks by their positions, so it works with those of this launch.
                with contextlib.suppress(JaxRuntimeError):
                    return backend.deserialize_executable(zlib.decompress(stored), device_list, options, callbacks)
            return None

        if (program := load()) is not None:
            return program
        with self.cache.first_or_after(f"{name}-{self._team}"):
            if (program := load()) is None:
                program = compiler.backend_compile_and_load(backend, module, device_list, options, callbacks)
                self._store(name, program)
        return program

    def _store(self, name: str, program: Any) -> None:
        self.has_compiled = True
        try:
            with contextlib.suppress(JaxRuntimeError):  # XLA cannot store every program
                self.cache.write(name, zlib.compress(program.serialize(), level=1))
        except OSError as error:
            self.write_error = error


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


def _folder() -> Path | None:
    """A variable names it, and no key does, so that a stranger's run cannot bring its own machine code."""
    wants_dumps = "xla_dump" in os.environ.get("XLA_FLAGS", "") or config.jax_dump_ir_to.value
    chosen = os.environ.get("OARLOCK_CACHE_DIR", os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    if wants_dumps or not chosen or not config.enable_compilation_cache.value:
        return None
    return Path(chosen, "oarlock-programs")  # of its own, since trimming removes whatever is in it


def _warn(comm: Communicator, folder: Path | None, error: Exception) -> None:
    if comm.rank == 0:
        log.warning(
            f"Compiled programs are not kept in {folder}: {error}. "
            "Set OARLOCK_CACHE_DIR to another folder, or to nothing."
        )
