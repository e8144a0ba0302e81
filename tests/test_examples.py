"""The examples, copied to a folder of the user's own."""

import ast
import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import yaml

import jobs
import oarlock
from jobs import QUIET, TINY_OFF_POLICY, TINY_PPO, cli, rows, weights
from oarlock import extend
from oarlock.stores import models

A2C = ("--config-dir", "conf", "agent=a2c", "env=CartPole-v1", *QUIET)
AUXILIARY = ("env=Pendulum-v1", "agent.method={_target_:auxiliary.PredictivePPO,weight:0.5}")
DISTILLATION = ("env=MountainCar-v0", "tuned=none", "agent.method=rnd.DistillingPPO")
HUBER = ("agent=sac", "env=Pendulum-v1", "agent.method=huber.HuberSAC")
Q_LEARNING = ("config_dir=conf", "agent=q_learning", "env=CartPole-v1")
PIXELS = ("env=oarlock/Catch-v0", "agent.encoder={_target_:pixels.SmallCNN,channels:8}")
SCORED = ("eval.episodes=16", "eval.every=0", "video.enabled=false")


@pytest.fixture(autouse=True)
def examples():
    shutil.copytree(jobs.ROOT / "examples", ".", dirs_exist_ok=True)
    sys.path.append(str(Path.cwd()))


@pytest.mark.parametrize("file", sorted(file.name for file in (jobs.ROOT / "examples").glob("*.py")))
def test_an_example_uses_only_public_names(file):
    public = {"oarlock": {*oarlock.__all__, "extend"}, "oarlock.extend": set(extend.__all__)}
    for node in ast.walk(ast.parse(Path(file).read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("oarlock"):
            assert {alias.name for alias in node.names} <= public[node.module]
        if isinstance(node, ast.Import):
            assert all(alias.name in public or not alias.name.startswith("oarlock") for alias in node.names)
        if isinstance(node, ast.Attribute):
            is_private = re.match("_[a-z]", node.attr) and node.attr != "_replace"  # which any named tuple has
            assert not is_private or file == "docking.py"


@pytest.mark.slow
def test_each_method_and_the_encoder_give_the_same_updates_on_3_ranks_and_resume_exactly():
    saving = ("total_steps=384", "log.every=128", "checkpoint.every=128", "checkpoint.keep=3")
    on_policy = [(*TINY_PPO, *example, *saving) for example in (AUXILIARY, DISTILLATION, PIXELS)]
    off_policy = [(*example, *TINY_OFF_POLICY, "agent.rollout_steps=8", *saving) for example in (HUBER, Q_LEARNING)]
    jobs.assert_same_on_any_ranks(*on_policy, *off_policy, on_2=0)
    for run in sorted(Path("on_1").iterdir()):
        jobs.assert_resumes_exactly(run, 128)


@pytest.mark.slow
def test_ppo_learns_with_the_auxiliary_loss_and_so_does_its_predictor():
    run = jobs.learn("run", *AUXILIARY, "env=CartPole-v1", "total_steps=3e4", "log.every=1", *SCORED)
    first, *_, last = rows(run)
    assert last["reward"] > 300 and last["train/prediction_loss"] < first["train/prediction_loss"] / 10


@pytest.mark.slow
def test_distillation_opens_a_safe_that_plain_ppo_cannot_and_leaves_its_random_network_alone():
    """Most seeds open it in a third of these steps. The rest are a margin for other processors' rounding."""
    safe = ("env=toys:Safe-v0", "tuned=none", "total_steps=1e5", "log.every=1")
    saving = ("checkpoint.every=5e4", "checkpoint.keep=9")
    plain = jobs.learn("plain", *safe)
    run = jobs.learn("run", *safe, *saving, "agent.method=rnd.DistillingPPO")
    assert max(row["train/reward_mean"] for row in rows(plain)) == 0
    assert max(row["train/reward_mean"] for row in rows(run)) > 0
    before, after = map(models.read_weights, sorted(run.glob("checkpoints/step_*")))
    np.testing.assert_equal(after["random_network"], before["random_network"])


@pytest.mark.slow
def test_sac_learns_with_the_huber_loss():
    assert rows(jobs.learn("run", *HUBER, "total_steps=8000", *SCORED))[-1]["reward"] > -260  # random play gets -1200


@pytest.mark.slow
def test_q_learning_learns_with_no_actor_and_is_filmed_loaded_and_exported():
    run = jobs.learn("run", *Q_LEARNING, "total_steps=3e4", "eval.episodes=8", "eval.every=5000")
    assert max(row["reward"] for row in rows(run)) > 250 and rows(run)[-1]["reward"] > 100  # random play gets 22
    assert len(list(run.glob("videos/*.mp4"))) == 1
    cli("export", run, "--onnx", "policy.onnx")
    observations = np.random.default_rng(0).normal(0, 0.1, (30, 4)).astype(np.float32)
    (actions,) = onnxruntime.InferenceSession("policy.onnx").run(None, {"observation": observations})
    policy = oarlock.load_policy(run)
    assert actions.tolist() == [policy.act(observation) for observation in observations] and set(actions) == {0, 1}


@pytest.mark.slow
def test_q_learning_obeys_masks():
    taxi = ("env=Taxi-v4", "env.wrappers=[{_target_:worlds.CountingIllegal}]", "+env.kwargs.max_episode_steps=15")
    assert rows(jobs.train("run", *Q_LEARNING, *TINY_OFF_POLICY, *taxi, "total_steps=256"))[-1]["env/illegal"] == 0


@pytest.mark.slow
def test_an_own_encoder_learns_from_pixels_and_is_exported():
    run = jobs.learn("run", *PIXELS, "total_steps=3e4", *SCORED)
    assert rows(run)[-1]["reward"] > 0.5  # random play gets -0.75
    assert models.read_weights(run / "models/final")["encoder"]["params"]["module"]["Conv_0"]["kernel"].shape[-1] == 8
    assert "is exported" in cli("export", run, "--onnx", "policy.onnx")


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
    jobs.train("run", *TINY_PPO, "total_steps=128", "hooks=[{_target_:counting.Iterations}]")
    assert oarlock.train("run_dir=run", "resume=true", "total_steps=256").metrics["train/iterations"] == 2


def test_a_policy_that_is_no_dataclass_is_refused_before_training():
    source = Path("a2c.py").read_text().replace("@dataclass(frozen=True)\nclass Policy(", "class Policy(")
    source = source.replace("    actor: Actor\n", "    def __init__(self, actor): self.actor = actor\n")
    Path("plain.py").write_text(source)
    with pytest.raises(oarlock.OarlockError, match="Policy is no dataclass"):
        cli("train", *A2C, "agent._target_=plain.A2C", "run_dir=run")
    assert not Path("run").exists()
