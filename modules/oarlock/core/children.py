"""Environment variables, and child processes, which must not take themselves for ranks."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

THREAD_VARIABLES = ("PJRT_NPROC", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "LP_NUM_THREADS")


@contextlib.contextmanager
def environment_variables(values: Mapping[str, str]) -> Iterator[None]:
    """Set variables for a block only, so that no job changes the process for the next."""
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def child_environment() -> dict[str, str]:
    """The environment variables for a child process: this one's, without those of the MPI launcher."""
    launcher = ("PMI", "OMPI_", "HYDI_", "SLURM_STEP_NUM_TASKS")
    return {name: value for name, value in os.environ.items() if not name.startswith(launcher)}


def python_child(
    module: str,
    *arguments: str,
    env: dict[str, str] | None = None,
    stdin: int = subprocess.PIPE,
    light: bool = False,
    **popen: Any,
) -> subprocess.Popen:
    """Run one of our modules in a new process that reads from a pipe and never receives the job's stop signals.

    A `light` one skips the package's own `__init__`, and so the time and memory that importing Gymnasium takes.
    """
    start = [
        "import importlib.util, runpy, signal, sys",
        "[signal.signal(number, signal.SIG_IGN) for number in (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)]",
        "sys.path.append(sys.argv.pop(1))",
        "sys.modules['oarlock'] = importlib.util.module_from_spec(importlib.util.find_spec('oarlock'))" * light,
        "runpy.run_module(sys.argv.pop(1), run_name='__main__')",
    ]
    package_parent = str(Path(__file__).parents[2])
    command = [sys.executable, "-P", "-c", "; ".join(filter(None, start)), package_parent, module, *arguments]
    environment = child_environment() | (env or {})
    return subprocess.Popen(command, stdin=stdin, env=environment, start_new_session=True, **popen)
