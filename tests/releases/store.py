"""Stores what the installed Oarlock makes, for later releases to be tested on: python store.py FOLDER

FOLDER has a release's study.py and conf/. Each run is stored halfway, beside what this release does with it: the
actions of its policy, and the weights and rows that it ends with when it is resumed. Runs record their paths and
hosts, so make them in a place, and under a host name, that may be published.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np

import oarlock
from oarlock.entry.cli import main
from oarlock.entry.config.loading import load_config
from oarlock.logs.tables import read_rows
from oarlock.stores import models

SMALL = ["tuned=none", "env.count=2", "threads=1", "log.every=16", "log.formats=[csv]", "checkpoint.keep=1"]
SMALL += ["eval.episodes=2", "eval.every=32", "video.enabled=false", "total_steps=32", "schedule_steps=64"]
PPO = ["agent.rollout_steps=8", "agent.minibatch_size=8", "agent.epochs=2", "agent.network.hidden=[4]"]
OFF_POLICY = ["agent.rollout_steps=4", "agent.batch_size=6", "agent.buffer_size=40", "agent.warmup_steps=16"]
OFF_POLICY += ["agent.updates_per_step=0.25", "agent.network.hidden=[4]"]
SHORT = "+env.kwargs.max_episode_steps=7"
DOT, REACH = "env=study:Dot-v0", "env=study:Reach-v0"
DIAMOND = ["agent=diamond", DOT, "+env.kwargs.side=4", "agent.past_frames=2", "agent.horizon=2", "agent.batch_size=4"]
DIAMOND += ["agent.rollout_steps=16", "agent.first_steps=[32,32]", "agent.final_epochs=0", "agent.sampler.steps=1"]
DIAMOND += ["agent.autoregressive_steps=0", "agent.adam_epsilon=1e-4", "agent.test_every=0"]
DIAMOND += [f"agent.{part}={{channels:[4],first_updates:1,updates:1}}" for part in ("denoiser", "reward", "actor")]
DIAMOND += [f"agent.{part}={{blocks:1,attention:false,conditioning:4}}" for part in ("denoiser", "reward")]
DIAMOND += [f"agent.{part}.memory_size=4" for part in ("reward", "actor")]
RUNS = {
    "ppo": [*PPO, SHORT, "log.formats=[csv,json,tensorboard,wandb]", "wandb.mode=offline"],
    "ppo_images": [*PPO, DOT],
    "ppo_lstm": ["agent=ppo_lstm", *PPO, "env=CartPole-v1", "agent.memory_size=4", "agent.segment_steps=4"],
    "ppo_parts": [
        *(*PPO, SHORT, "agent.segment_steps=2", "agent.vtrace=true", "agent.priority_exponent=0.5"),
        *("agent.l2_to_initial=0.1", "+agent.critic.optimizer=rmsprop", "env.backend=process", "env.workers=1"),
    ],
    "ppo_curriculum": [
        *(*PPO, SHORT, "+curriculum.buckets.g={range:[5.0,15.0],bins:2}", "curriculum.sampling=progress"),
        *("curriculum.refresh=2", "curriculum.score_range=[-90,0]", "env.stagger=true", "env.levels=9"),
    ],
    "ppo_team": [*PPO, "env=pettingzoo:mpe2.simple_spread_v4", "+env.kwargs={N:2,max_cycles:5}"],
    "ppo_search": ["agent=ppo_search", *PPO, "env=CartPole-v1", "env.backend=jax", "agent.simulations=2"],
    "sac": ["agent=sac", *OFF_POLICY, SHORT, "agent.n_step=2"],
    "sac_images": ["agent=sac", *OFF_POLICY, DOT],
    "sac_her": ["agent=sac", *OFF_POLICY, REACH],
    "droq": ["agent=droq", *OFF_POLICY, SHORT, "agent.policy_delay=2"],
    "tqc": ["agent=tqc", *OFF_POLICY, SHORT, "agent.quantiles=5", "agent.network.kind=simba"],
    "ddpg": ["agent=ddpg", *OFF_POLICY, SHORT, "agent.noise_correlation=0.8"],
    "td3": ["agent=td3", *OFF_POLICY, SHORT],
    "ddpg_plappert": ["agent=ddpg_plappert", *OFF_POLICY, REACH, "agent.updates_per_turn=2"],
    "diamond": DIAMOND,
    "own": ["config_dir=conf", "agent=own", DOT, "hooks=[{_target_:study.Counting,every:16}]", "eval.suite=dots"],
}
AGENTS = sorted({word for words in RUNS.values() for word in words if word.startswith("agent=")} - {"agent=own"})


def actions_of(run: Path) -> list[list[float]]:
    """The stored policy's greedy and then sampled actions, over a few steps of made-up observations."""
    policy, card = oarlock.load_policy(run), json.loads((run / "models/final/policy.json").read_text())
    random = np.random.default_rng(0)

    def made_up(space):
        if space["type"] == "Dict":
            return {key: made_up(part) for key, part in space["parts"]}
        return (random.random(space["shape"]) * (255 if space["dtype"] == "uint8" else 1)).astype(space["dtype"])

    actions = []
    for greedy in (True, False):
        policy.reset(seed=0)
        for _ in range(4):
            observation = made_up(card["observation_space"])
            action = policy.act(dict.fromkeys(card["agents"], observation) or observation, greedy=greedy)
            actions.append(np.ravel(jax.tree.leaves(action)).tolist())
    return actions


def outcome_of(run: Path) -> dict:
    """The sum and the norm of each of the final model's arrays, and the rows without their timings."""
    weights = jax.tree.leaves_with_path(models.read_weights(run / "models/final"))
    summaries = {jax.tree_util.keystr(path): [float(np.sum(x)), float(np.linalg.norm(x))] for path, x in weights}
    timed = "time/", "system/", "SPS"
    rows = [{k: v for k, v in row.items() if not k.startswith(timed)} for row in read_rows(run / "progress.csv")]
    return {"weights": summaries, "rows": rows}


def store() -> None:
    expected = {}
    for name, words in RUNS.items():
        run = oarlock.train(*SMALL, *words, f"run_dir=runs/{name}").dir
        with tempfile.TemporaryDirectory() as folder:
            resumed = shutil.copytree(run, Path(folder, name))
            oarlock.train(f"run_dir={resumed}", "resume=true", "total_steps=64")
            expected[name] = {"actions": actions_of(run)} | outcome_of(resumed)
    Path("expected.json").write_text(json.dumps(expected) + "\n")
    configs = {agent: load_config([agent], 1) for agent in ("agent=ppo", *AGENTS)}
    Path("configs.json").write_text(json.dumps(configs) + "\n")

    main(["train", "-m", "seed=0,1", *SMALL, *PPO, DOT, "+env.kwargs.side=4", "run_dir=sweep"])
    main(["eval", "sweep/seed-0", "--episodes", "1", "--replays", "replays"])
    main(["dataset", "runs/diamond", "-o", "dataset"])
    # Of what W&B's client left, only the ledger is Oarlock's.
    for path in Path("runs/ppo/wandb").iterdir():
        if path.name != "ledger.json":
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    sys.path.append(str(Path.cwd()))
    sys.argv[0] = "oarlock"  # for the commands that runs record
    store()
