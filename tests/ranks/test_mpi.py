import contextlib
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

import jobs
from jobs import QUIET, TINY_PPO, launch, on_ranks
from oarlock.core.children import child_environment
from oarlock.core.launcher import launched
from oarlock.ranks.watchdog import Watchdog


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "rank"), [("raise", "null"), ("exit", 1)])
def test_any_failure_ends_the_whole_job(fault, rank):
    settings = ("env=toys:Faulty-v0", f"+env.kwargs={{fault:{fault},rank:{rank}}}", "run_dir=run")
    result = launch(*TINY_PPO, *QUIET, *settings, ranks=3 if rank == "null" else 2, fails=True)
    assert time.time() - float(Path("fault_time").read_text()) < 20
    assert not jobs.left_behind()
    assert jobs.marked_as_failed("run")
    for text in (result.stderr, jobs.log("run")):
        assert text.count("Traceback") == text.count(" failed.") == 1
        assert f"Rank {rank} on " in text if fault == "exit" else "RuntimeError: the simulator broke" in text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "rank", "cause"),
    [("segfault", 1, "died of signal 11|crashed"), ("vanish", 1, "exited with status 0|left"), ("kill", 0, "9|killed")],
)
def test_a_death_has_one_report_on_screen_and_in_the_log(fault, rank, cause):
    settings = ("env=toys:Faulty-v0", f"+env.kwargs={{fault:{fault},rank:{rank}}}", "run_dir=run")
    result = launch(*TINY_PPO, *QUIET, *settings, ranks=2, fails=True)
    assert jobs.marked_as_failed("run") and time.time() - float(Path("fault_time").read_text()) < 30
    for text in (result.stderr, jobs.log("run")):
        (report,) = re.findall(r"Rank \d on .*", text)
        assert report.startswith(f"Rank {rank} on {socket.gethostname()}") and re.search(cause, report)
        assert bool(re.search(r'toys.py", line \d+ in step', text)) == (fault == "segfault")


@pytest.mark.slow
def test_a_death_before_there_is_a_folder_has_a_report_too():
    Path("crashing.py").write_text("import ctypes, os\nfrom oarlock.core.launcher import launched\n")
    with Path("crashing.py").open("a") as file:
        file.write("if launched()[1]: ctypes.string_at(0)\n")
    result = launch("train", "env=crashing:Pendulum-v1", script=jobs.OARLOCK, ranks=2, fails=True)
    assert re.findall(r"Rank \d on", result.stderr) == ["Rank 1 on"] and "crashing.py" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("rank", [0, 1])
def test_the_rank_that_died_first_is_named_though_its_sentinel_is_the_last_to_wake(rank):
    Path("dying.py").write_text(
        "import os, signal, subprocess, time, psutil\n"
        "from oarlock.core.launcher import launched\n"
        "time.sleep(1)\n"
        f"if launched()[1] == {rank}:\n"
        "    (sentinel,) = psutil.Process().children()\n"
        "    sentinel.suspend()\n"
        "    waking = ['sh', '-c', f'sleep 2; kill -CONT {sentinel.pid}']\n"
        "    subprocess.Popen(waking, stdout=subprocess.DEVNULL, start_new_session=True)\n"
        "    os.kill(os.getpid(), signal.SIGKILL)\n"
        "while True:\n"
        "    os.write(1, b'output, on which the launcher looks for dead ranks\\n'), time.sleep(0.1)\n"
    )
    result = launch("train", "env=dying:Pendulum-v1", script=jobs.OARLOCK, ranks=2, fails=True)
    assert re.findall(r"Rank \d on", result.stderr) == [f"Rank {rank} on"] and "Another process" not in result.stderr


@pytest.mark.slow
def test_a_rank_stays_awake_once_all_have_arrived():
    """Without cross-memory attach, MPICH moves a long message piece by piece, and only inside its own calls."""
    Path("late.py").write_text(
        "import time, numpy as np\n"
        "from oarlock.ranks.launch import join\n"
        "world, naps, sleep = join(), [], time.sleep\n"
        "agree = world._agree\n"
        "world._agree = lambda deed: (agree(deed), naps.append('all have arrived'))\n"
        "sleep(1.0 * world.rank)\n"
        "time.sleep = lambda seconds: (naps.append('nap'), sleep(seconds))\n"
        "assert world.host_sum(np.ones(1_700_000))[-1] == 2\n"
        "assert naps[-1] == 'all have arrived' and (naps[0] == 'nap' or world.rank == 1), naps\n"
    )
    launch(script="late.py", ranks=2, env={"MPIR_CVAR_CH4_CMA_ENABLE": "0"})


def test_ranks_with_unequal_shares_of_cores_get_equal_threads():
    on_ranks(
        2,
        """
        import os, socket
        from oarlock.ranks.placement import locate_ranks

        socket.gethostname = lambda: f"node{world.rank}"
        os.sched_getaffinity = lambda pid: set(range(4 + 4 * world.rank))
        placement = locate_ranks(world)
        assert (placement.cores, placement.threads) == (4 + 4 * world.rank, 4)
        """,
    )


def test_a_launcher_that_speaks_through_a_port_starts_one_job(monkeypatch):
    monkeypatch.setattr(jobs, "MPIRUN", [*jobs.MPICH, "-pmi-port"])
    on_ranks(2, "assert world.gather(world.rank) == [0, 1]")


@pytest.mark.skipif(not shutil.which(jobs.OPEN_MPI[0]), reason="needs openmpi-bin")
def test_such_a_launcher_from_another_mpi_is_refused(monkeypatch):
    monkeypatch.setattr(jobs, "MPIRUN", [*jobs.MPICH, "-pmi-port"])
    result = launch(ranks=2, env={"MPI4PY_MPIABI": "openmpi"}, fails=True)
    assert result.stderr.count("different MPIs") == 1 and not Path("runs").exists()


@pytest.mark.skipif(not shutil.which(jobs.OPEN_MPI[0]), reason="needs openmpi-bin")
def test_an_mpi_that_exits_at_the_sight_of_another_mpis_launcher_is_explained(monkeypatch):
    monkeypatch.setattr(jobs, "MPIRUN", jobs.OPEN_MPI[: jobs.OPEN_MPI.index("-x")])  # so mpi4py loads MPICH
    result = launch(ranks=2, fails=True)
    assert result.stderr.count("different MPIs") == 1 and not Path("runs").exists()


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


@pytest.mark.slow
def test_a_failure_while_the_logs_are_being_opened_reaches_the_log():
    Path("sinking.py").write_text("class Sink:\n    write = close = print\n    def __init__(self, folder): 1 / 0\n")
    launch(
        "train",
        *TINY_PPO,
        "run_dir=run",
        "log.sinks=[{_target_:sinking.Sink}]",
        script=jobs.OARLOCK,
        ranks=2,
        fails=True,
    )
    assert jobs.log("run").count("ZeroDivisionError") == 1


def test_a_rank_whose_parent_is_hidden_is_watched_too(monkeypatch):
    monkeypatch.setenv("PMI_SIZE", "2")
    monkeypatch.setattr(os, "getppid", lambda: 0)
    with contextlib.closing(Watchdog()) as watchdog:
        assert "oarlock-reported-0" in watchdog.reporter.node_marker
