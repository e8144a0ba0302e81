"""Starting real jobs and reading what they leave."""

import contextlib
import io
import json
import os
import shlex
import shutil
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import jax
import numpy as np
import psutil

import oarlock
from oarlock.core.settings import build
from oarlock.core.slots import Slots
from oarlock.core.stopwatch import Stopwatch
from oarlock.entry.cli import main
from oarlock.entry.config.loading import load_config
from oarlock.envs.episodes import Plan
from oarlock.envs.settings import EnvSettings
from oarlock.envs.task import Task
from oarlock.learners.algorithm import build_algorithm
from oarlock.learners.context import Context
from oarlock.logs.tables import read_rows
from oarlock.ranks.solo import Solo
from oarlock.rollout.backends import open_collector
from oarlock.stores import models
from oarlock.stores.checkpoints import saved_in
from policies import RandomPolicy

ROOT = Path(__file__).parents[1]
OARLOCK = Path(sys.executable).with_name("oarlock")
MPICH = [str(Path(sys.executable).with_name("mpirun"))]
OPEN_MPI = shlex.split("mpirun.openmpi --oversubscribe --allow-run-as-root --bind-to none -x MPI4PY_MPIABI=openmpi")
MPIRUN = OPEN_MPI if os.environ.get("OARLOCK_TEST_MPI") == "openmpi" else MPICH
OPTIMIZED = {"XLA_FLAGS": ""}
QUIET = ("eval.episodes=0", "threads=1", "log.formats=[csv]")
TINY_PPO = (
    "tuned=none",
    "agent.rollout_steps=16",
    "agent.minibatch_size=32",
    "agent.epochs=2",
    "agent.network.hidden=[16]",
)
TINY_OFF_POLICY = (
    *("tuned=none", "agent.network.hidden=[16]", "agent.batch_size=20", "agent.buffer_size=400"),
    *("agent.rollout_steps=5", "agent.warmup_steps=60", "agent.updates_per_step=0.13"),
)
# What preset=fast is made of, at sizes for tiny runs.
NEWER_PARTS = (
    *("agent.atoms=11", "agent.scale_rewards=true", "agent.project_weights=true", "agent.recency_steps=100"),
    *("agent.noise_hold_steps=4", "agent.backup_entropy=false", "agent.averaged_share=0.5"),
    *("agent.n_step_needs_termination=true", "agent.critic_action_scale=3", "agent.observation_min_std=0.3"),
    *("agent.her.motion_bonus=0.5", "agent.her.motion_bonus_steps=200"),
)
TINY_DIAMOND = (
    *("agent=diamond", "tuned=diamond/oarlock/Catch-v0", "env=toys:Signal-v0", "agent.frame_size=[2,2]"),
    *("agent.past_frames=1", "agent.horizon=2", "agent.autoregressive_steps=0", "agent.sampler.steps=1"),
    *("agent.rollout_steps=5", "agent.batch_size=6", "agent.final_epochs=0", "agent.test_every=0"),
    *(
        f"agent.{part}={{channels:[4],first_updates:2,updates:1}}"
        for part in ("denoiser", "upsampler", "reward", "actor")
    ),
    # The centring leaves some biases with no gradient but rounding, which the usual epsilon would blow up.
    "agent.adam_epsilon=1e-4",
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


def cli(*words):
    """What the oarlock command prints, run in this process. A failure raises its message."""
    out, err = io.StringIO(), io.StringIO()
    try:
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            main(list(map(str, words)))
    except SystemExit:
        assert err.getvalue().lower().count("error: ") == 1 and "Traceback" not in err.getvalue(), err.getvalue()
        raise oarlock.OarlockError(err.getvalue()) from None
    return out.getvalue() + err.getvalue()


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


def learn(run_dir, *settings):
    """A run that is long enough to need XLA's usual, optimized code."""
    launch(f"run_dir={run_dir}", *QUIET, *settings, env=OPTIMIZED)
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
    return [{k: v for k, v in row.items() if timings or not k.startswith(("time/", "system/", "SPS"))} for row in table]


def task(env, *settings):
    return Task(build(load_config([f"env={env}", *settings], 1)["env"], "env", EnvSettings))


def collector(env, *settings, slots=None, info_fields=None):
    """A collector whose policy acts at random."""
    made = task(env, *settings)
    slots = slots or Slots(2, agents_per_env=made.agents_per_env)
    return open_collector(
        Plan(made, 0), slots, RandomPolicy(made.actions.shape), info_fields or {}, Stopwatch(), 2, lambda: None
    )


def assert_same_on_any_ranks(*experiments, on_2=1, on_3=slice(None)):
    """Each experiment is a list of settings. They share their launches, which cost more than their training.

    All run on 1 rank, the first `on_2` also on 2, and those `on_3` on 3, whose shares are unequal.
    """
    runs = [(n, [*QUIET, *settings]) for n, settings in enumerate(experiments)]
    for ranks, chosen in {2: runs[:on_2], 3: runs[on_3]}.items():
        loop = f"for n, run in {chosen}: oarlock.train(*run, f'run_dir=on_{ranks}/{{n}}')"
        if chosen:
            on_ranks(ranks, f"import oarlock\n{loop}")
    for n, settings in enumerate(experiments):
        one = train(f"on_1/{n}", *settings)
        assert rows(one)[-1]["grad_steps"] >= 8
        for other in [f"on_2/{n}"] * (n < on_2) + [f"on_3/{n}"] * (runs[n] in runs[on_3]):
            np.testing.assert_allclose(weights(other), weights(one), rtol=1e-6, atol=1e-4, err_msg=str(settings))
            for ours, theirs in zip(rows(one), rows(other), strict=True):
                assert ours.keys() == theirs.keys()
                assert all(ours[name] == theirs[name] for name in ("timesteps", "grad_steps", "episodes"))
                np.testing.assert_allclose([theirs[name] for name in ours], list(ours.values()), rtol=1e-2, atol=1e-3)


def assert_resumes_exactly(whole, step, pause=None):
    """From its checkpoint of that step, or of that pause after it."""
    parts = shutil.copytree(whole, Path(f"{whole}_{step}_{pause}"))
    saved = saved_in(parts / "checkpoints")
    for later in saved[: saved.index(parts / f"checkpoints/step_{step}{f'_{pause}' if pause else ''}")]:
        shutil.rmtree(later)
    oarlock.train(f"run_dir={parts}", "resume=true")
    assert f"Resuming from step {step:,}" in log(parts) and "restart" not in log(parts) and rows(parts) == rows(whole)
    np.testing.assert_array_equal(weights(parts), weights(whole))


def status(run_dir):
    return json.loads(Path(run_dir, "run.json").read_text())["status"]


def marked_as_failed(run_dir):
    """Rank 0's sentinel may write this a moment after the launcher has returned."""
    deadline = time.monotonic() + 20
    while status(run_dir) == "running" and time.monotonic() < deadline:
        time.sleep(0.05)
    return status(run_dir) == "failed"


def left_behind(named=""):
    """Other processes that still work in this folder. A launcher returns without waiting for those it has killed."""
    deadline = time.monotonic() + 10
    while True:
        here = [p for p in psutil.process_iter(["cwd", "name"]) if p.info["cwd"] == str(Path.cwd())]
        left = [process for process in here if process.pid != os.getpid() and named in process.info["name"]]
        if not left or time.monotonic() > deadline:
            return left
        time.sleep(0.05)


def log(run_dir):
    return Path(run_dir, "train.log").read_text()


def signalling(name="SIGUSR1", at=1, rank=0):
    """A setting with which one rank signals itself at a step of its own, if `arm()` was called."""
    return f"env.wrappers=[{{_target_:toys.Signalling,name:{name},at:{at},rank:{rank}}}]"


def arm():
    Path("armed").touch()


def learner(*settings, env="Pendulum-v1"):
    """An agent as a job of one rank makes it, for tests that call it themselves."""
    config = load_config([f"env={env}", "tuned=none", *settings], 1)
    context = Context(Solo(), Slots(config["env"]["count"]), task(env, *settings), 0, 1, 2**40)
    return build_algorithm(config["agent"]).learner(context)
