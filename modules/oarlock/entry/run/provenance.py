"""What a run was made with."""

import contextlib
import importlib.metadata
import platform
import re
import subprocess
from pathlib import Path
from typing import Any

import numpy as np

_PACKAGES = (
    "oarlock",
    "jax",
    "jaxlib",
    "flax",
    "optax",
    "numpy",
    "gymnasium",
    "mujoco",
    "gymnasium-robotics",
    "mpi4py",
)


def versions() -> dict[str, str]:
    """The versions of Python and of the installed packages that results depend on, by name."""
    found = {"python": platform.python_version()}
    for name in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    return found


def processor() -> str:
    """The kind of this machine's processor, with the vector instructions that it has."""
    name = platform.machine()
    with contextlib.suppress(OSError, IndexError):
        name = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    instructions = np.show_config(mode="dicts")["SIMD Extensions"].get("found", ())
    return " ".join([name, *instructions])


def rounding_changes(record: dict[str, Any], machines: dict[str, Any]) -> list[str]:
    """How what decides the rounding has changed since the launch that run.json has a `record` of."""
    then = record.get("versions", {}) | {name: record[name] for name in machines if name in record}
    now = versions() | machines
    return [f"{name} from {then[name]} to {x}" for name, x in now.items() if then.get(name, x) != x]


def git(*arguments: str) -> bytes:
    """The output of a git command in the working directory. It is empty if there is no repository, or no git."""
    try:
        return subprocess.run(["git", *arguments], capture_output=True, check=True, timeout=10).stdout
    except (OSError, subprocess.SubprocessError):
        return b""


def provenance(command: str, hosts: list[str], mpi: str) -> dict[str, Any]:
    """What run.json records of a launch: its command, git commit, package versions, hosts and number of ranks."""
    return {
        "command": command,
        "commit": git("rev-parse", "HEAD").decode().strip() or None,
        "versions": versions() | {"mpi": mpi},
        "hosts": list(dict.fromkeys(hosts)),
        "ranks": len(hosts),
    }
