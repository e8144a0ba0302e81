"""The examples, copied to a folder of the user's own."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

import jobs
import oarlock
from jobs import QUIET, TINY_PPO, cli, rows, weights

A2C = ("--config-dir", "conf", "agent=a2c", "env=CartPole-v1", *QUIET)


@pytest.fixture(autouse=True)
def examples():
    shutil.copytree(jobs.ROOT / "examples", ".", dirs_exist_ok=True)


@pytest.mark.slow
def test_an_own_environment_wrapper_network_hook_and_sink_work_together():
    own = ["env=docking:Docking-v0", "env.wrappers=[{_target_:docking.Current,push:0.1}]"]
    own += ["agent.network._target_=gated.Gated", "+agent.network.width=16", "agent.learning_rate=3e-3"]
    own += ["hooks=[{_target_:watching.WeightNorm,every:10000}]", "log.sinks=[{_target_:watching.Scoreboard}]"]
    cli("train", "run_dir=run", "threads=1", "total_steps=20480", *own)
    last = rows("run")[-1]
    assert last["reward"] > -12 and last["train/actor_norm"] > 0  # resting where it starts gives -37
    assert Path("run/score.txt").read_text() == f"{last['reward']:.1f} at step 20480\n"
    assert json.loads(cli("eval", "run", "--json"))["reward_mean"] == last["reward"]


@pytest.mark.slow
def test_an_own_agent_learns_and_gets_ranks_and_exact_resume_for_free():
    assert len(Path("a2c.py").read_text().splitlines()) < 100
    cli("train", *A2C, "run_dir=long", "total_steps=1e5", "eval.episodes=8", "video.enabled=false")
    assert rows("long")[-1]["reward"] > 200

    short = (*A2C, "total_steps=1280", jobs.signalling(at=40))
    cli("train", *short, "run_dir=whole")
    jobs.launch("train", *short, "run_dir=on_3", script=jobs.OARLOCK, ranks=3)
    np.testing.assert_allclose(weights("on_3"), weights("whole"), atol=1e-4)
    jobs.arm()
    assert "Stopped" in cli("train", *short, "run_dir=parts")
    shutil.rmtree("conf")  # the saved config is enough
    cli("train", "run_dir=parts", "resume=true")
    np.testing.assert_array_equal(weights("parts"), weights("whole"))


@pytest.mark.slow
def test_the_optuna_search_runs_side_by_side_and_finds_its_scores_again():
    words = ["-m", "--config-dir", "conf", "+search=docking", "env=docking:Docking-v0", *TINY_PPO, "run_dir=search"]
    words += ["total_steps=128", "hydra.sweeper.n_trials=3", "eval.episodes=1", "ranks_per_job=1"]
    result = jobs.launch("train", *words, script=jobs.OARLOCK, ranks=2)
    scores = [rows(run.parent)[-1]["reward"] for run in Path("search").glob("*/run.json")]
    best = yaml.safe_load(Path("search/optimization_results.yaml").read_text())
    assert len(set(scores)) == 3 and best["best_value"] == max(scores) and "The best score" in result.stdout
    assert cli("train", "run_dir=search", "resume=true").count("is skipped") == 3


@pytest.mark.slow
def test_a_hook_with_a_state_is_checkpointed():
    Path("counting.py").write_text(
        "from oarlock.extend import State\n"
        "class Iterations:\n"
        "    def __init__(self, run): self.run, self.iterations = run, 0\n"
        "    def due(self, progress): return True\n"
        "    def __call__(self, progress): self.iterations += 1; self.run.log({'iterations': self.iterations})\n"
        "    def state(self): return State({'iterations': self.iterations}, [])\n"
        "    def restore(self, state): self.iterations = state.shared['iterations']\n"
    )
    sys.path.append(str(Path.cwd()))
    jobs.train("run", *TINY_PPO, "total_steps=128", "hooks=[{_target_:counting.Iterations}]")
    assert oarlock.train("run_dir=run", "resume=true", "total_steps=256").metrics["train/iterations"] == 2


def test_a_policy_that_is_no_dataclass_is_refused_before_training():
    source = Path("a2c.py").read_text().replace("@dataclass(frozen=True)\nclass Policy:", "class Policy:")
    source = source.replace("    actor: Actor\n", "    def __init__(self, actor): self.actor = actor\n")
    Path("plain.py").write_text(source)
    with pytest.raises(oarlock.OarlockError, match="Policy is no dataclass"):
        cli("train", *A2C, "agent._target_=plain.A2C", "run_dir=run")
    assert not Path("run").exists()
