import gc
import os
import signal
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import hypothesis
import pytest

from oarlock.entry import stopping

hypothesis.settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("quick")

# Child processes find the toy environments too. Two tests run at a time, so each gets one thread.
FOLDERS = [str(Path(__file__).parents[1] / name) for name in ("tests", "examples/envs")]
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*FOLDERS, os.environ.get("PYTHONPATH")]))
os.environ["PJRT_NPROC"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
# Most runs here are tiny, and spend their time compiling. Those that must learn go through jobs.learn.
os.environ["XLA_FLAGS"] = (
    "--xla_backend_optimization_level=0 "
    "--xla_llvm_disable_expensive_passes=true --xla_cpu_parallel_codegen_split_count=1"
    + " --xla_cpu_use_fusion_emitters=false"
    * version("jaxlib").startswith("0.10.")
)
gc.set_threshold(100_000)  # as in sitecustomize.py
pytest.register_assert_rewrite("jobs")

# All processes share what they compile. JAX's cache serves those in which it started before the first job, as in
# pytest's own. One that meets a half-written entry there compiles for itself.
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    COMPILED = tempfile.TemporaryDirectory(prefix="oarlock-compiled-")
    os.environ["JAX_COMPILATION_CACHE_DIR"] = COMPILED.name
os.environ["OARLOCK_CACHE_DIR"] = os.environ["JAX_COMPILATION_CACHE_DIR"]
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.05"
os.environ["PYTHONWARNINGS"] = "ignore:Error reading persistent compilation cache entry"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(stopping, "_signalled", [])  # each test is a program of its own
    handlers = {number: signal.getsignal(number) for number in stopping.SIGNALS}  # the command leaves them ignored
    yield
    for number, handler in handlers.items():
        signal.signal(number, handler)
