from pathlib import Path

import pytest

from oarlock import OarlockError
from oarlock.policies.locating import locate_models
from oarlock.stores import models


def save(folder, step, score=None):
    card = {"agent": "ppo", "env": {}, "seed": 0, "timesteps": step}
    models.save_model(Path(folder), card | {"scores": {"eval/reward_mean": score} if score else {}}, {})


def picked(*how):
    return [Path(found.name).name for found in locate_models(["store"], *how)]


def test_picks_go_by_step_and_score_and_not_by_name(caplog):
    for step, score in ((9, 5), (10, 7), (100, 6)):
        save(f"store/{step}", step, score)
    assert [picked("latest"), picked("best"), picked("best", "reward", 2)] == [["100"], ["10"], ["10", "100"]]
    with pytest.raises(OarlockError, match="Did you mean reward"):
        picked("best", "rewad")
    save("store/9", 9)
    assert picked("best") == ["100"] and "Only 2 of 3" in caplog.text


def test_a_runs_copies_count_once_and_its_unscored_checkpoints_do_not_compete():
    save("store/models/best", 10, 7)
    for name, step, score in (
        ("checkpoints/step_20", 20, None),
        ("checkpoints/step_30", 30, 6),
        ("models/final", 30, 6),
    ):
        save(f"store/{name}", step, score)
    save("store/checkpoints/.partial", 40, 9)
    Path("store/run.json").touch()
    assert [picked("all"), picked("best", "reward", 5)] == [["best", "step_20", "final"], ["best", "final"]]
    save("store/models/best", 30, 6)
    save("store/other", 5, 8)
    assert picked("best") == ["other"]
