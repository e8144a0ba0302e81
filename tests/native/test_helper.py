"""The native helper gives what Python gives, and Oarlock works without it. tests/ranks/test_node.py has its sums."""

import gc
import shutil
import subprocess
import sys
import weakref
from pathlib import Path

import jax
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import jobs
from jobs import QUIET, TINY_PPO
from oarlock.envs.spaces.actions import Actions
from oarlock.native import naming
from oarlock.native.loading import MISSING, helper
from oarlock.ranks.stand_in import StandIn


def test_the_helper_is_built():
    assert helper(), "Install a C++ compiler, remove .venv, and use ./run."


def test_a_change_of_any_source_asks_for_another_build(monkeypatch):
    names = {naming.module_name()}
    shutil.copytree(Path(naming.__file__).parent, "native")
    monkeypatch.setattr(naming, "__file__", "native/naming.py")
    Path("native/.#node.h").symlink_to("an editor's lock")
    assert naming.module_name() in names
    for source in ("node.h", "module.cc"):
        Path("native", source).write_text("// changed")
        names.add(naming.module_name())
    assert len(names) == 3


BOUNDS = np.float32([[-1, -0.4, 0, -np.inf, 3, -np.inf], [1, 0.4, 7.3, np.inf, np.inf, -2]])


@given(arrays(np.float32, (3, 6), elements=st.floats(-2, 2, width=32) | st.floats(width=32)))
def test_actions_are_scaled_as_numpy_scales_them(batch):
    actions = Actions(spaces.Box(*BOUNDS))
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(actions.quick_each()(batch), actions.each(batch), strict=True)


@pytest.mark.parametrize(
    "space",
    [spaces.Box(0, 1, (2, 2)), spaces.Box(0, 1, (2,), np.float64), spaces.Box(0, 9, (2,), int), spaces.Discrete(2)],
)
def test_other_actions_are_left_to_numpy(space):
    assert Actions(space).quick_each() is None


@pytest.mark.parametrize("ranks_per_node", [1, 4, 8])
def test_a_stand_in_adds_zeros_and_counts_its_sums(ranks_per_node):
    stand_in = StandIn(8, ranks_per_node=ranks_per_node)
    twice = jax.jit(lambda x: stand_in.sum(stand_in.sum(x)))
    for x in (np.arange(200_000, dtype="f4"), np.arange(3, dtype="i4")):
        np.testing.assert_array_equal(twice(x), x, strict=True)
    assert stand_in.messages == {800_000: 2, 12: 2} and stand_in.seconds > 0


def test_a_program_that_outlives_its_communicator_fails_with_a_message():
    owner = [StandIn(2)]
    program = jax.jit(lambda x: owner[0].sum(x)).lower(np.ones(1, "f4")).compile()
    owner[0]._native = owner[0]._ordered_sum._native = None
    with pytest.raises(jax.errors.JaxRuntimeError, match="has outlived the job"):
        jax.block_until_ready(program(np.ones(1, "f4")))


def test_a_collector_that_has_stepped_natively_is_freed():
    collector = jobs.collector("Pendulum-v1")
    collector.collect({}, 3)
    alive = weakref.ref(collector)
    del collector
    gc.collect()
    assert alive() is None


@pytest.mark.slow
def test_without_a_compiler_oarlock_installs_says_so_and_trains_to_the_same_weights(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    uv = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--no-deps", "--refresh-package", "oarlock"]
    shutil.copytree(jobs.ROOT, "source", ignore=shutil.ignore_patterns(".*", "tests", "benchmarks", "docs", "runs"))
    subprocess.run([*uv, "--target", "site", "./source"], check=True)
    assert not list(Path("site").rglob("_helper_*"))

    settings = (*TINY_PPO, *QUIET, "env=Hopper-v5", "total_steps=256")
    env = {"PYTHONPATH": str(Path("site").absolute())}
    without = jobs.launch("train", *settings, "run_dir=without", script="site/bin/oarlock", ranks=2, env=env)
    usual = jobs.launch(*settings, "run_dir=usual", ranks=2)
    assert (without.stdout + without.stderr).count(MISSING) == 1 and MISSING not in usual.stdout + usual.stderr
    np.testing.assert_allclose(jobs.weights("without"), jobs.weights("usual"), atol=1e-5)
