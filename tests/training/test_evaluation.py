import json
from pathlib import Path

import pytest

import jobs
from jobs import TINY_PPO, rows, train
from oarlock.stores import models


@pytest.mark.slow
def test_scores_do_not_depend_on_the_ranks():
    frozen = (*TINY_PPO, "agent.learning_rate=0", "agent.normalize_observations=false", "video.enabled=false")
    one, three = (rows(train(f"on_{n}", *frozen, "total_steps=128", "eval.episodes=11", ranks=n))[-1] for n in (1, 3))
    assert one["eval/reward_std"] > 0
    assert (one["reward"], one["eval/reward_std"]) == (three["reward"], three["eval/reward_std"])


@pytest.mark.slow
def test_an_endless_environment_that_cannot_render_still_finishes_and_says_so_once():
    periods = ("total_steps=256", "eval.every=128", "video.every=128")
    run = train("run", *TINY_PPO, *periods, "env=toys:Counter-v0", "eval.episodes=2", "eval.max_steps=50")
    assert [row["reward"] for row in rows(run)] == [50, 50]
    log = Path("run/train.log").read_text()
    assert log.count("cuts episodes at eval.max_steps=50") == 1
    assert log.count("There will be no videos: toys:Counter-v0 has no rgb_array") == 1
    assert json.loads(Path("run/run.json").read_text())["status"] == "finished"
    assert models.read_weights(run / "models/final")["normalizer"]["vector"]["count"] == 256  # evaluation added nothing


def test_the_best_model_is_the_best_evaluated():
    run = train("run", *TINY_PPO, "total_steps=1280", "eval.every=128", "eval.episodes=2", "video.enabled=false")
    best = max(jobs.rows(run), key=lambda row: row["reward"])
    card = models.read_card(run / "models/best")
    assert (card["timesteps"], card["scores"]["eval/reward_mean"]) == (best["timesteps"], best["reward"])
