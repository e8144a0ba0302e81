import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import gymnasium
import imageio_ffmpeg
import numpy as np
import pytest
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import jobs
import oarlock
from jobs import QUIET, TINY_PPO
from oarlock.stores.run_folder import default_run_dir


@pytest.mark.slow
def test_eight_ranks_learn_pendulum_and_leave_one_whole_folder():
    result = jobs.launch("agent=ppo", ranks=8, env=jobs.OPTIMIZED)
    assert result.stdout.count("conf/tuned/ppo/Pendulum-v1.yaml") == 1
    assert "\x1b" not in result.stdout and result.stderr == ""
    assert list(Path().iterdir()) == [Path("runs")]
    (run,) = Path("runs/Pendulum-v1/ppo").iterdir()
    record = json.loads((run / "run.json").read_text())
    assert (record["status"], record["ranks"]) == ("finished", 8)
    assert yaml.safe_load((run / "config.yaml").read_text())["eval"]["episodes"] == 100

    rows = jobs.rows(run, timings=True)
    assert rows[-1]["reward"] >= -200 and "reward" not in rows[0]
    events = EventAccumulator(str(run / "tensorboard")).Reload()
    for name in rows[-1]:
        logged = {row["timesteps"]: row[name] for row in rows if name in row}
        assert {event.step: event.value for event in events.Scalars(name)} == pytest.approx(logged)

    _, *frames = imageio_ffmpeg.read_frames(str(run / f"videos/step_{rows[-1]['timesteps']}.mp4"))
    assert len(frames) == 201 and frames[0] != frames[-1]

    env, policy, rewards = gymnasium.make("Pendulum-v1"), oarlock.load_policy(run), []
    for seed in range(10):
        observation, _ = env.reset(seed=seed)
        policy.reset()
        for _ in range(200):
            observation, reward, *_ = env.step(policy.act(observation))
            rewards.append(reward)
    assert np.sum(rewards) / 10 > -300


@pytest.mark.slow
def test_a_terminal_gets_a_bar_even_under_mpirun():
    ours, theirs = pty.openpty()
    command = jobs.command(*TINY_PPO, "eval.episodes=0", "total_steps=512", ranks=2)
    subprocess.run(
        command, stdin=subprocess.DEVNULL, stdout=theirs, env=os.environ | {"TERM": "xterm"}, check=True, timeout=200
    )
    shown = os.read(ours, 100_000).decode()
    assert "━" in shown and "25%" in shown


def test_a_run_is_never_overwritten():
    run = oarlock.train(*TINY_PPO, *QUIET, "total_steps=128", "run_dir=run")
    assert (run.dir, run.status, run.metrics["timesteps"]) == (Path("run").absolute(), "finished", 128)
    before = {file: file.read_bytes() for file in run.dir.rglob("*") if file.is_file()}
    with pytest.raises(oarlock.OarlockError, match="already holds a run"):
        oarlock.train("run_dir=run")
    assert before == {file: file.read_bytes() for file in run.dir.rglob("*") if file.is_file()}


def test_jobs_of_the_same_second_get_separate_folders():
    folders = {default_run_dir("ALE/Pong-v5", "ppo") for _ in range(20)}
    assert len(folders) == 20 and {folder.parent for folder in folders} == {Path("runs/ALE_Pong-v5/ppo")}


@pytest.mark.slow
def test_the_wheel_trains_away_from_the_checkout():
    uv = [sys.executable, "-m", "uv"]
    subprocess.run([*uv, "pip", "install", "--quiet", "--no-deps", "--target", "site", jobs.ROOT], check=True)
    assert len(list(Path("site/oarlock/native").glob("_helper_*"))) == 1
    Path("site/where.py").write_text("import oarlock.entry.config.composing as c; print(c.CONF)")
    env = {"PYTHONPATH": str(Path("site").absolute())}
    assert jobs.launch(script="site/where.py", env=env).stdout.strip() == str(Path("site/oarlock/conf").absolute())
    jobs.launch(
        "train", *TINY_PPO, *QUIET, "total_steps=128", "run_dir=run", script="site/bin/oarlock", ranks=2, env=env
    )
    assert jobs.rows("run")[-1]["timesteps"] == 128
