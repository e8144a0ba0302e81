"""The compile cache, in processes of their own: it serves only those in which JAX starts within a job."""

from pathlib import Path

import numpy as np
import pytest

from jobs import QUIET, launch, rows, weights

ENTRIES = Path("cache/oarlock-programs")
COUNTED = """
import os, sys
from jax._src import compiler

usual = compiler.backend_compile_and_load
def counted(*arguments):
    os.write(1, b"<compiled>")
    return usual(*arguments)
compiler.backend_compile_and_load = counted
"""
TRAIN = "import oarlock\noarlock.train(*sys.argv[1:])"
DOUBLE = """
import jax, numpy as np
from oarlock.ranks.placement import limiting_threads
from oarlock.ranks.programs import caching_programs
from oarlock.ranks.solo import Solo

if "started" in sys.argv:
    jax.devices()
with limiting_threads(2 if "threads" in sys.argv else 1), caching_programs(Solo()):
    if "deleted" in sys.argv:
        os.rmdir("cache/oarlock-programs")
    assert float(jax.jit(lambda x: 2 * x)(np.float32(3))) == 6
"""


def run(source, *words, ranks=1, **variables):
    script = Path("counted.py")
    script.write_text(COUNTED + source)
    env = {"OARLOCK_CACHE_DIR": "cache", "JAX_COMPILATION_CACHE_DIR": ""} | variables
    return launch(*words, ranks=ranks, script=script, env=env)


def compiles(*words, **how):
    return run(*words, **how).stdout.count("<compiled>")


@pytest.mark.slow
def test_two_ranks_compile_each_program_once_and_a_second_launch_gives_the_same_bits_without_compiling():
    settings = (*QUIET, "total_steps=256", "agent.rollout_steps=16", "agent.minibatch_size=64", "agent.epochs=2")
    assert compiles(TRAIN, *settings, "run_dir=cold", ranks=2) == len(list(ENTRIES.iterdir())) > 0
    warm = run(TRAIN, *settings, "run_dir=warm", ranks=2)
    assert "<compiled>" not in warm.stdout and warm.stderr == ""
    np.testing.assert_array_equal(weights("warm"), weights("cold"))
    assert rows("warm") == rows("cold")


@pytest.mark.slow
def test_a_damaged_program_is_compiled_and_stored_again():
    run(DOUBLE)
    (entry,) = ENTRIES.iterdir()
    entry.write_bytes(entry.read_bytes()[:100])
    assert [compiles(DOUBLE), compiles(DOUBLE)] == [1, 0]


@pytest.mark.slow
def test_a_program_is_not_used_with_other_threads_or_with_unknown_ones():
    assert [compiles(DOUBLE), compiles(DOUBLE, "threads"), compiles(DOUBLE, "started")] == [1, 1, 1]
    assert len(list(ENTRIES.iterdir())) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "switch", ["OARLOCK_CACHE_DIR=", "JAX_ENABLE_COMPILATION_CACHE=0", "XLA_FLAGS=--xla_dump_to=d"]
)
def test_a_variable_turns_the_cache_off(switch):
    assert compiles(DOUBLE, **dict([switch.split("=", 1)])) == 1
    assert not list(Path().rglob("oarlock-programs"))


def test_a_write_that_fails_gets_a_warning_and_the_work_goes_on():
    assert "Compiled programs are not kept in cache" in run(DOUBLE, "deleted").stderr


def test_a_folder_that_cannot_be_made_gets_a_warning_and_the_work_goes_on():
    assert "Compiled programs are not kept in counted.py" in run(DOUBLE, OARLOCK_CACHE_DIR="counted.py").stderr
