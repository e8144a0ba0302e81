"""A sample of the MPI tests under Debian's Open MPI. OARLOCK_TEST_MPI=openmpi runs all of them that way."""

import os
import shutil
import subprocess
import sys

import pytest

import jobs


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which(jobs.OPEN_MPI[0]), reason="needs openmpi-bin")
def test_the_core_holds_under_open_mpi(tmp_path):
    chosen = "chosen_ones or collectives_on_3 or (any_failure and exit) or (stuck and gil) or saved_on_2_ranks"
    chosen += " or ranks_that_disagree or keep_their_order or (a_death and segfault)"
    command = [sys.executable, "-m", "pytest", "-n0", "-q", f"--basetemp={tmp_path}/inner", "-k", chosen]
    command += ["tests/ranks", "tests/training/test_resume.py"]
    result = subprocess.run(
        command, cwd=jobs.ROOT, env=os.environ | {"OARLOCK_TEST_MPI": "openmpi"}, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout


def test_the_launcher_and_the_library_are_the_chosen_ones():
    library = jobs.on_ranks(2, "print(world.library)").stdout
    assert ("Open MPI" if jobs.MPIRUN is jobs.OPEN_MPI else "MPICH") in library
