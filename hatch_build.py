"""Compiles the native helper when pip builds Oarlock. Without a working compiler, Oarlock is built without it."""

import importlib.util
import os
import runpy
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

import pybind11
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SOURCES = Path(__file__).parent / "modules/oarlock/native"
# No flag names a processor, as a cluster's nodes may differ from the one that builds.
# A fused multiply-add would round otherwise than NumPy does.
FLAGS = ("-std=c++17", "-O3", "-ffp-contract=off", "-shared", "-fPIC", "-fvisibility=hidden", "-pthread")


class NativeHelper(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        name = runpy.run_path(str(SOURCES / "naming.py"))["module_name"]()
        self._scratch = tempfile.TemporaryDirectory()
        built = Path(self._scratch.name, name + sysconfig.get_config_var("EXT_SUFFIX"))
        try:
            subprocess.run(command(name, built), check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            self.app.display_warning(f"Oarlock is built without its native helper, and will be slower: {error}")
            return
        if version == "editable":  # by a rename, since running jobs may have the file open
            staged = SOURCES / f"_helper_{os.getpid()}.part"
            staged.write_bytes(built.read_bytes())
            staged.replace(SOURCES / built.name)
        else:
            build_data["force_include"][str(built)] = f"oarlock/native/{built.name}"
            build_data.update(pure_python=False, infer_tag=True)


def command(name: str, output: Path) -> list[str]:
    """The call of the compiler, which is $CXX or c++."""
    jaxlib = importlib.util.find_spec("jaxlib")
    assert jaxlib and jaxlib.origin, "pyproject.toml asks for it"
    headers = pybind11.get_include(), sysconfig.get_path("include"), Path(jaxlib.origin).parent / "include"
    return [
        *shlex.split(os.environ.get("CXX") or "c++"),
        *FLAGS,
        *(("-undefined", "dynamic_lookup") if sys.platform == "darwin" else ()),
        *(f"-isystem{folder}" for folder in headers),
        *(f"-DMODULE_NAME={name}", str(SOURCES / "module.cc"), "-o", str(output)),
    ]
