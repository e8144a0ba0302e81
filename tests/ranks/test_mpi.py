import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import jobs
from jobs import QUIET, TINY_PPO, launch, on_ranks
from oarlock.core.children import child_environment
from oarlock.core.launcher import launched


def test_collectives_on_3_ranks():
    on_ranks(
        3,
        """
        import os
        import jax, numpy as np
        from oarlock.ranks.placement import locate_ranks

        assert world.gather({"é": [world.rank] * world.rank}) == [{"é": []}, {"é": [1]}, {"é": [2, 2]}]
        assert world.host_sum([1e-12 * world.rank + 1])[0] - 3 > 2e-12
        thrice = jax.jit(lambda x: jax.lax.fori_loop(0, 3, lambda _, x: world.sum(x), x))
        assert thrice(np.float32([world.rank, 1])).tolist() == [27, 27]
        via_host = jax.jit(world._ordered_sum.through_host)  # as on a GPU
        assert via_host(np.float32([world.rank, 1])).tolist() == [3, 3]
        placement = locate_ranks(world)
        assert placement.neighbours == [0, 1, 2]
        assert placement.cores == max(1, len(os.sched_getaffinity(0)) // 3)
        """,
    )


def test_ranks_sleep_while_rank_0_is_busy():
    on_ranks(
        2,
        """
        import time
        world.gather(None)
        before = time.process_time()
        time.sleep(2 * (world.rank == 0))
        world.gather(None)
        assert time.process_time() - before < 0.4
        """,
    )


@pytest.mark.parametrize(("fault", "rank"), [("raise", "null"), ("exit", 1), ("vanish", 1), ("kill", 0)])
def test_any_failure_ends_the_whole_job(fault, rank):
    settings = ("env=toys:Faulty-v0", f"+env.kwargs={{fault:{fault},rank:{rank}}}", "run_dir=run")
    result = launch(*TINY_PPO, *QUIET, *settings, ranks=3 if rank == "null" else 2, fails=True)
    assert time.time() - float(Path("fault_time").read_text()) < 20
    assert not [
        p
        for p in psutil.process_iter(["cwd", "cmdline"])
        if p.info["cwd"] == str(Path.cwd()) and "run_dir=run" in p.info["cmdline"]
    ]
    assert jobs.marked_as_failed("run")
    if fault in ("raise", "exit"):
        assert result.stderr.count("Traceback") == 1
        assert f"Rank {rank} on " in result.stderr or rank == "null"
    if fault == "raise":
        assert "RuntimeError: the simulator broke" in Path("run/train.log").read_text()


def test_a_launcher_from_another_mpi_is_refused():
    """Each process is told that it is one of 8, by a launcher whose MPI is not there to join."""
    foreign = "PMI_SIZE" if "openmpi" in jobs.MPIRUN[0] else "OMPI_COMM_WORLD_SIZE"
    result = launch(env={foreign: "8"}, fails=True)
    assert "started 8 processes" in result.stderr and "different MPIs" in result.stderr
    assert "Traceback" not in result.stderr and not Path("runs").exists()


def test_a_plain_python_in_a_batch_script_is_one_rank_and_loads_no_mpi():
    source = "import sys; from oarlock.ranks.launch import join; sys.exit(join().size != 1 or 'mpi4py' in sys.modules)"
    subprocess.run([sys.executable, "-c", source], env=os.environ | {"SLURM_NTASKS": "8"}, check=True)


def test_children_do_not_take_themselves_for_ranks(monkeypatch):
    for name in ("PMI_SIZE", "PMIX_RANK", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"):
        monkeypatch.setenv(name, "4")
    assert launched()[0] == 4
    assert not [name for name in child_environment() if name.startswith(("PMI", "OMPI", "SLURM_STEP_NUM"))]
    assert "PATH" in child_environment()
