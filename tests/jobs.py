"""Starting real jobs and reading what they leave."""

import os
import shlex
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import jax
import numpy as np

import oarlock
from oarlock.core.settings import build
from oarlock.entry.config import load_config
from oarlock.envs.task import EnvSettings, Task
from oarlock.logs.tables import read_rows
from oarlock.stores import models

ROOT = Path(__file__).parents[1]
MPIRUN = shlex.split(os.environ.get("OARLOCK_TEST_MPIRUN", "mpirun"))
QUIET = ("eval.episodes=0", "threads=1", "log.formats=[csv]")
TINY_PPO = (
    "tuned=none",
    "agent.rollout_steps=16",
    "agent.minibatch_size=32",
    "agent.epochs=2",
    "agent.network.hidden=[16]",
)


def command(*settings, ranks=1, script=ROOT / "train.py"):
    return [*([*MPIRUN, "-n", str(ranks)] if ranks > 1 else []), sys.executable, str(script), *settings]


def start(*settings, env=None, **how):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command(*settings, **how), text=True, env=os.environ | (env or {}), **pipes)


def finish(job, fails=False, timeout=240):
    try:
        out, err = job.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        job.terminate()
        job.kill()
        raise
    assert (job.returncode != 0) == fails, out + err
    return subprocess.CompletedProcess(job.args, job.returncode, out, err)


def launch(*settings, fails=False, **how):
    return finish(start(*settings, **how), fails)


def on_ranks(ranks, source, fails=False):
    """Run source in which `world` is the job's communicator."""
    script = Path("on_ranks.py")
    script.write_text("from oarlock.ranks.launch import join\nworld = join()\n" + textwrap.dedent(source))
    return launch(ranks=ranks, script=script, fails=fails)


def train(run_dir, *settings, ranks=1):
    """A run without evaluation unless the settings ask for it. One rank trains in this process, which is quicker."""
    settings = (f"run_dir={run_dir}", *QUIET, *settings)
    if ranks == 1:
        oarlock.train(*settings)
    else:
        launch(*settings, ranks=ranks)
    return Path(run_dir)


def wait_until(condition, job, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert job.poll() is None, job.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.02)


def weights(run_dir):
    tree = models.read_weights(models.find_model(run_dir))
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


def rows(run_dir, timings=False):
    table = read_rows(Path(run_dir, "progress.csv"))
    return [{k: v for k, v in row.items() if timings or not k.startswith(("time/", "SPS"))} for row in table]


def task(env, *settings):
    return Task(build(load_config([f"env={env}", *settings], 1)["env"], "env", EnvSettings))


def assert_same_on_1_2_and_3_ranks(*settings):
    one, *others = (train(f"on_{ranks}", *settings, ranks=ranks) for ranks in (1, 2, 3))
    assert rows(one)[-1]["grad_steps"] >= 8
    for other in others:
        np.testing.assert_allclose(weights(other), weights(one), rtol=0, atol=1e-4)
        for ours, theirs in zip(rows(one), rows(other), strict=True):
            assert ours.keys() == theirs.keys()
            assert all(ours[name] == theirs[name] for name in ("timesteps", "grad_steps", "episodes"))
            np.testing.assert_allclose([theirs[name] for name in ours], list(ours.values()), rtol=1e-2, atol=1e-3)
