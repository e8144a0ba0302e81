import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import jobs
import oarlock
from jobs import QUIET, TINY_PPO

ENDLESS = (*TINY_PPO, *QUIET, "total_steps=1e9", "log.every=128")
ARRAY_TASK = {"SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "3"}  # the task whose job id is the array's
# .ci/run installs these. The tests that need an absent one are skipped.
INTEL_MPI = jobs.ROOT / ".launchers/impi-rt/bin/mpirun"
OPEN_MPI_4 = Path("/usr/bin/mpirun.openmpi")
OPEN_MPI_5 = jobs.ROOT / ".launchers/openmpi/bin/mpirun"

WAITING_RANK = """
import json, pathlib, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
pathlib.Path("waiting").touch()
if signal.sigtimedwait([signal.SIGUSR1], 60):
    pathlib.Path("run.json").write_text(json.dumps({"status": "stopped"}, indent=2))
"""
CORE_COUNTING_RANK = "import os; print(len(os.sched_getaffinity(0)))"


def has_rows(run_dir):
    return lambda: bool(jobs.rows(run_dir))


def installed(mpirun):
    if not Path(mpirun).exists():
        pytest.skip(f"{mpirun} is not installed")
    return mpirun


def stand_in(name, body):
    Path(name).write_text(f"#!/bin/sh\n{body}\n")
    Path(name).chmod(0o755)


def scripts_around(rank):
    """The real scripts, in a checkout whose train.py is this source."""
    shutil.copytree(jobs.ROOT / "mpi_scripts", "mpi_scripts")
    Path("train.py").write_text(rank)


def start_script(script, *arguments, **variables):
    """As Slurm starts job 7, of one task. Its scontrol is a stand-in, which notes its arguments."""
    stand_in("scontrol", 'echo "$@" >>requeued')
    env = os.environ | {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "1"}
    env |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    env |= variables
    env["PATH"] = os.pathsep.join([str(Path.cwd()), str(Path(sys.executable).parent), env["PATH"]])
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(["bash", f"mpi_scripts/{script}", *arguments], env=env, text=True, **pipes)


def signal_once_waiting(job, number):
    jobs.wait_until(Path("waiting").exists, job)
    job.send_signal(number)
    jobs.finish(job)


def put_first_on_path(mpirun):
    """As loading that MPI's module does."""
    for program in installed(mpirun).parent.iterdir():
        Path(program.name).symlink_to(program)


@pytest.mark.slow
def test_a_requeued_slurm_job_goes_on_where_it_saved():
    Path("mpi_scripts").symlink_to(jobs.ROOT / "mpi_scripts")
    launcher = " ".join([*jobs.MPIRUN, "-n", "2"])
    run, seen = Path("runs/slurm/7/seed_3"), 0
    for number in (signal.SIGUSR1, signal.SIGUSR2):
        job = start_script("slurm_seeds.sbatch", *ENDLESS, LAUNCHER=launcher, **ARRAY_TASK)
        jobs.wait_until(lambda seen=seen: len(jobs.rows(run)) > seen, job)
        job.send_signal(number)
        output = jobs.finish(job).stdout
        assert "seed 3" in output and jobs.status(run) == "stopped"
        seen = len(jobs.rows(run))
    assert Path("requeued").read_text() == "requeue 7_3\n"
    assert "Resuming from step" in jobs.log(run)
    assert [row["timesteps"] for row in jobs.rows(run)] == [128 * (n + 1) for n in range(seen)]


@pytest.mark.parametrize(("variables", "itself"), [({}, "7"), (ARRAY_TASK, "7_3")])
def test_a_warned_job_requeues_only_itself(variables, itself):
    scripts_around(WAITING_RANK)
    signal_once_waiting(start_script("slurm_cpu.sbatch", "run_dir=.", **variables), signal.SIGUSR1)
    assert Path("requeued").read_text() == f"requeue {itself}\n"


@pytest.mark.parametrize("mpirun", [*jobs.MPICH, OPEN_MPI_4, OPEN_MPI_5, INTEL_MPI], ids=["mpich", "4", "5", "intel"])
def test_usr2_saves_and_does_not_requeue(mpirun):
    scripts_around(WAITING_RANK)
    if mpirun == INTEL_MPI:
        put_first_on_path(mpirun)
    job = start_script("slurm_cpu.sbatch", "run_dir=.", LAUNCHER=f"{installed(mpirun)} -n 1")
    signal_once_waiting(job, signal.SIGUSR2)
    assert jobs.status(".") == "stopped"
    assert not Path("requeued").exists()


def test_a_job_that_saves_after_a_term_leaves_requeueing_to_slurm():
    scripts_around(WAITING_RANK)
    signal_once_waiting(start_script("slurm_cpu.sbatch", "run_dir=."), signal.SIGTERM)
    assert jobs.status(".") == "stopped"
    assert not Path("requeued").exists()


@pytest.mark.parametrize("command", [("slurm_cpu.sbatch", "run_dir=."), ("hostfile.sh", "hosts", "1")])
def test_usr1_reaches_the_ranks_of_intels_mpirun(command):
    put_first_on_path(INTEL_MPI)
    scripts_around(WAITING_RANK)
    Path("hosts").write_text("localhost\n")
    signal_once_waiting(start_script(*command), signal.SIGUSR1)
    assert jobs.status(".") == "stopped"


@pytest.mark.skipif((psutil.cpu_count(logical=False) or 1) < 2, reason="one core is all that a rank can have")
@pytest.mark.parametrize("mpirun", [OPEN_MPI_4, OPEN_MPI_5], ids=["4", "5"])
class TestCoresUnderOpenMpi:
    def cpus_of_a_rank(self, launcher):
        scripts_around(CORE_COUNTING_RANK)
        job = start_script("slurm_gpu.sbatch", LAUNCHER=launcher, SLURM_CPUS_PER_TASK="2")
        return int(jobs.finish(job).stdout)

    def test_a_rank_may_use_all_of_the_jobs(self, mpirun):
        assert self.cpus_of_a_rank(f"{installed(mpirun)} -n 1") == len(os.sched_getaffinity(0))

    @pytest.mark.parametrize(("option", "cores"), [("--bind-to core", 1), ("--map-by slot:PE=2", 2)])
    def test_the_users_own_binding_stays(self, mpirun, option, cores):
        threads_per_core = psutil.cpu_count() // psutil.cpu_count(logical=False)
        assert self.cpus_of_a_rank(f"{installed(mpirun)} -n 1 {option}") == cores * threads_per_core


@pytest.mark.parametrize(("launcher", "told"), [("srun", "4"), ("mpirun", "")])
def test_only_srun_is_told_the_cpus_per_task(launcher, told):
    """The srun inside an mpirun would hold all of a node's ranks to that many."""
    scripts_around("")
    stand_in(launcher, 'echo "$SRUN_CPUS_PER_TASK"')
    job = start_script("slurm_gpu.sbatch", LAUNCHER=launcher, SLURM_CPUS_PER_TASK="4")
    assert jobs.finish(job).stdout.strip() == told


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [1, 2] if jobs.MPIRUN is jobs.MPICH else [1])  # Open MPI kills its ranks on Ctrl-C
def test_ctrl_c_saves_and_a_second_job_cannot_share_the_folder(ranks):
    job = jobs.start(*ENDLESS, "run_dir=run", ranks=ranks)
    try:
        jobs.wait_until(has_rows("run"), job)
        with pytest.raises(oarlock.OarlockError, match="in use by a job that is still running"):
            oarlock.train("run_dir=run", "resume=true")
        assert jobs.status("run") == "running"
    finally:
        job.send_signal(signal.SIGINT)
    assert jobs.finish(job).stdout.rstrip().endswith("run_dir=run resume=true")
    assert jobs.status("run") == "stopped"
    assert Path(f"run/checkpoints/step_{jobs.rows('run')[-1]['timesteps']}/slots_{ranks - 1}.safetensors").exists()


def test_the_run_records_its_commit_and_uncommitted_changes():
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    Path("idea.py").write_text("old\n")
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
        subprocess.run([*git, *arguments], check=True)
    Path("idea.py").write_text("new\n")
    record = json.loads((jobs.train("run", *TINY_PPO, "total_steps=128") / "run.json").read_text())
    assert record["commit"] == subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    assert record["versions"]["jax"] and len(record["hosts"]) == 1 and "total_steps=128" in record["command"]
    assert "-old\n+new" in Path("run/uncommitted.diff").read_text()
