"""What environments and wrappers keep between episodes reaches checkpoints, evaluation and models."""

import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import NormalizeObservation

import jobs
import oarlock
from jobs import TINY_PPO, cli, collector, rows, train
from oarlock import OarlockError
from oarlock.envs.carryover import pooled
from oarlock.stores import models

NORMALIZED = (
    "env.wrappers=[{_target_:gymnasium.wrappers.NormalizeObservation},{_target_:gymnasium.wrappers.NormalizeReward}]"
)
SAVED = (*TINY_PPO, "total_steps=384", "checkpoint.every=128", "checkpoint.keep=3", "log.every=128")
SCORED = (NORMALIZED, "+env.kwargs.max_episode_steps=24", "eval.episodes=3", "video.enabled=false")


@pytest.fixture(scope="module")
def normalized(tmp_path_factory):
    return train(tmp_path_factory.mktemp("normalized") / "run", *SAVED, *SCORED)


@pytest.mark.parametrize("backend", ["sync", "process"])
@pytest.mark.parametrize("steps", [8, 10])  # at an episode's end, and within one
def test_a_state_that_is_offered_comes_back(backend, steps):
    first, second = (
        collector("oddities:Remembering-v0", f"env.backend={b}", "env.workers=1") for b in ("sync", backend)
    )
    first.collect({}, steps)
    second.restore(first.state())
    second.envs.restore(first.envs.state())
    np.testing.assert_equal(second.collect({}, 9), first.collect({}, 9))
    assert second.envs.restarted == 0
    second.envs.close()


def test_a_state_that_is_offered_survives_a_checkpoint():
    jobs.assert_resumes_exactly(train("whole", *SAVED, "env=oddities:Remembering-v0"), 128)


def test_a_state_that_is_not_offered_is_noticed_at_an_episodes_start():
    train("run", *SAVED, "env=oddities:Forgetful-v0", "total_steps=128")
    oarlock.train("run_dir=run", "resume=true", "total_steps=256")
    assert "8 environments could not be brought back" in jobs.log("run")


def test_a_state_that_cannot_be_saved_is_refused_before_training():
    with pytest.raises(OarlockError, match=r"Unsavable.checkpoint_state\(\) must give .* a PosixPath cannot be saved"):
        jobs.task("oddities:Unsavable-v0")


@pytest.mark.slow
def test_gymnasiums_normalizers_resume_exactly(normalized):
    jobs.assert_resumes_exactly(normalized, 256)


def test_slots_statistics_pool_as_their_samples_would():
    slots = [{"n": {"mean": np.zeros(1), "var": np.zeros(1), "count": 2}}]
    slots += [{"n": {"mean": np.full(1, 10), "var": np.zeros(1), "count": 4}}]
    assert pooled(slots)["n"] == pytest.approx({"mean": 20 / 3, "var": 200 / 9, "count": 6})


def test_the_model_has_the_statistics_of_all_training_steps_and_none_of_evaluation(normalized):
    statistics = models.read_card(normalized / "models/final")["normalizers"]
    assert statistics["normalizer NormalizeReward 1"]["count"] == pytest.approx(384, abs=0.01)


def test_evaluating_a_model_and_replaying_it_give_the_score_of_training(normalized):
    scores = json.loads(cli("eval", normalized, "--json", "--episodes", 3, "--replays", "kept"))
    assert scores["reward_mean"] == rows(normalized)[-1]["reward"]
    replay = next(Path("kept").glob("*/episode_1.*"))
    assert f"return {scores['returns'][1]}" in cli("play", replay, "--video", "replay.gif")


def test_a_loaded_policy_hands_its_statistics_to_the_users_wrappers(normalized):
    policy, env = oarlock.load_policy(normalized), NormalizeObservation(gymnasium.make("Pendulum-v1"))
    with pytest.warns(UserWarning, match="restore_wrappers"):
        policy.act(np.zeros(3))
    with pytest.raises(OarlockError, match="the wrapper NormalizeObservation, which the environment lacks"):
        policy.restore_wrappers(env.env)
    policy.restore_wrappers(env)  # acting needs no NormalizeReward
    env.reset(seed=0)
    saved = models.read_card(normalized / "models/final")["normalizers"]["normalizer NormalizeObservation 1"]
    assert (env.obs_rms.mean == saved["mean"]).all() and env.obs_rms.count == saved["count"] > 384


def test_a_run_that_starts_from_a_model_starts_from_its_statistics(normalized):
    run = train("run", *SAVED, *SCORED, f"init_from={normalized}", "total_steps=128")
    statistics = models.read_card(run / "models/final")["normalizers"]
    assert statistics["normalizer NormalizeReward 1"]["count"] == pytest.approx(384 + 128, abs=0.01)


@pytest.mark.slow
def test_the_normalizers_do_not_depend_on_the_ranks(normalized):
    on_3 = train("on_3", *SAVED, *SCORED, "env.backend=process", "env.workers=1", ranks=3)
    assert rows(on_3)[-1]["reward"] == pytest.approx(rows(normalized)[-1]["reward"], rel=1e-3)


@pytest.mark.slow
def test_a_resume_that_only_finishes_a_run_keeps_the_statistics_in_its_models(normalized):
    run = shutil.copytree(normalized, Path("run"))
    index = run / "checkpoints/step_384/checkpoint.json"
    index.write_text(
        json.dumps({k: v for k, v in json.loads(index.read_text()).items() if k != "journal"} | {"reported": False})
    )
    oarlock.train("run_dir=run", "resume=true", "eval.episodes=0")
    np.testing.assert_equal(*(models.read_card(each / "models/final")["normalizers"] for each in (run, normalized)))


@pytest.mark.slow
def test_a_policy_that_is_played_or_teaches_without_its_normalizer_gets_a_warning(normalized):
    Path("bare.yaml").write_text("{episodes: 1, tasks: {bare: {wrappers: []}}}")
    assert "behind NormalizeObservation, and is played" in cli(
        "eval", normalized, "--suite", "bare.yaml", "--db", "a.db"
    )
    student = train("student", *TINY_PPO, "total_steps=1", f"agent.teachers=[{normalized}]")
    assert "learned behind NormalizeObservation" in jobs.log(student)
