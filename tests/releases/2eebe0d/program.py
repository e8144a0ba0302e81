"""A user's program that needs every public name of this release. Like the runs beside it, it never changes.

It works in this folder, which it writes to, so run it in a copy.
"""

import csv
import json
import sqlite3
import subprocess
import sys
from pathlib import Path

import gymnasium
import onnxruntime

import oarlock


def command(*words, ranks=1):
    launcher = [str(Path(sys.executable).with_name("mpirun")), "-n", str(ranks)] if ranks > 1 else []
    program = str(Path(sys.executable).with_name("oarlock"))
    return subprocess.run([*launcher, program, *map(str, words)], check=True, stdout=subprocess.PIPE, text=True).stdout


def python_interface():
    noise = "env.wrappers=[{_target_:oarlock.envs.wrappers.ObservationNoise,std:0.05}]"
    tiny = "agent.rollout_steps=8", "agent.epochs=1", "agent.network.hidden=[4]", "eval.episodes=1"
    run = oarlock.train("agent=ppo", "env=CartPole-v1", "total_steps=64", "video.enabled=false", noise, *tiny)
    assert isinstance(run, oarlock.Run) and run.status == "finished" and run.metrics["timesteps"] == 64
    env = gymnasium.make("CartPole-v1")
    observation, info = env.reset(seed=0)
    policy = oarlock.load_policy(model=run.dir, pick="best", metric="reward")
    policy.reset(seed=1)
    assert env.action_space.contains(policy.act(observation=observation, info=info, greedy=False))
    assert gymnasium.make("oarlock/Catch-v0").reset(seed=0)[0].shape == (8, 8, 1)
    try:
        oarlock.load_policy("nowhere")
    except oarlock.OarlockError:
        return
    raise AssertionError("a missing model was not refused")


def own_parts():
    words = ["--config-dir", "conf", "agent=own", "env=study:Dot-v0", "env.count=3", "total_steps=48", "run_dir=own"]
    words += ["hooks=[{_target_:study.Counting,every:24}]", "log.sinks=[{_target_:study.LastStep,name:last}]"]
    words += ["env.wrappers=[{_target_:study.Doubled}]", "eval.episodes=2", "init_from=runs/own/checkpoints/step_32"]
    command("train", *words, ranks=2)
    row = list(csv.DictReader(Path("own/progress.csv").read_text().splitlines()))[-1]
    assert (row["timesteps"], row["grad_steps"], row["train/calls"], row["test/seed"]) == ("48", "4", "1.5", "0.0")
    assert Path("own/last").read_text() == "48" and Path("own/closed").exists()
    assert Path("own/videos/step_48.mp4").exists() and Path("own/videos/grey/step_48.mp4").exists()


def commands():
    words = ["--episodes", 2, "--sample", "--seed", 3, "--max-steps", 4, "--env", "study:Dot-v0", "--backend", "sync"]
    words += ["--env-kwargs", "{side: 5}", "--suite", "dots", "-cd", "conf", "--db", "new.db", "--replays", "new"]
    scores = json.loads(command("eval", "runs/own", "--pick", "latest", "--json", *words))
    assert {"model", "env", "returns", "reward_mean", "reward_std", "length_mean", "success_rate_mean"} <= scores.keys()
    assert sqlite3.connect("new.db").execute("SELECT count(*) FROM results").fetchone() == (4,)
    command("play", "sweep", "--pick", "best", "--metric", "reward", "--episodes", 1, "--video", "best.gif")
    assert len(command("models", "sweep", "--top", 1, "--format", "csv").splitlines()) == 2
    command("plot", "sweep", "-o", "curves.svg", "--x", "time", "--points", 5, "--metric", "reward")
    command("compare", "sweep", "--normalize", r"{study\:Dot-v0: [0, 1]}", "-o", "table.md")
    command("export", "sweep/seed-0", "--onnx", "policy.onnx")
    assert [port.name for port in onnxruntime.InferenceSession("policy.onnx").get_inputs()] == ["observation"]
    command("dataset", "runs/diamond", "-o", "episodes")
    assert all(map(Path.exists, map(Path, ("best.gif", "curves.svg", "table.md", "episodes/data"))))
    assert "hidden" in command("train", "--cfg", "job") and "versions" in command("doctor")


if __name__ == "__main__":
    globals()[sys.argv[1]]()
