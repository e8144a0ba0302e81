import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

import jobs
import oarlock
from jobs import QUIET, TINY_PPO

ENDLESS = (*TINY_PPO, *QUIET, "total_steps=1e9", "log.every=128")


def has_rows(run_dir):
    return lambda: bool(jobs.rows(run_dir))


def test_the_slurm_job_saves_on_a_warning_requeues_and_resumes_but_obeys_a_cancel():
    """The real scripts under a real mpirun. Only scontrol is a stand-in, which notes its arguments."""
    Path("scontrol").write_text('#!/bin/sh\necho "$@" >>requeued\n')
    Path("scontrol").chmod(0o755)
    Path("mpi_scripts").symlink_to(jobs.ROOT / "mpi_scripts")
    env = os.environ | {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "2", "SLURM_ARRAY_JOB_ID": "5", "SLURM_ARRAY_TASK_ID": "3"}
    env |= {"PATH": f"{Path.cwd()}:{env['PATH']}", "LAUNCHER": " ".join([*jobs.MPIRUN, "-n", "2"])}
    run, seen = Path("runs/slurm/5/seed_3"), 0
    for number in (signal.SIGUSR1, signal.SIGTERM):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        job = subprocess.Popen(["bash", "mpi_scripts/slurm_seeds.sbatch", *ENDLESS], env=env, text=True, **pipes)
        jobs.wait_until(lambda seen=seen: len(jobs.rows(run)) > seen, job)
        job.send_signal(number)
        assert "seed 3" in jobs.finish(job).stdout
        assert jobs.status(run) == "stopped" and Path("requeued").read_text() == "requeue 7\n"
        seen = len(jobs.rows(run))
    assert [row["timesteps"] for row in jobs.rows(run)] == [128 * (n + 1) for n in range(seen)]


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
