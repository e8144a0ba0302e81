"""log.info, the extremes of episodes, and wrappers for training alone."""

import numpy as np
import pytest

import jobs
from jobs import TINY_PPO
from oarlock import OarlockError
from oarlock.envs.infos import InfoReducer

REDUCED = "log.info={sum:sum,mean:mean,max:max,min:min,last:last,deep/one:sum,rare:sum}"
HARVEST = (*TINY_PPO, "env=unregistered:Harvest", "total_steps=256", "log.every=128", REDUCED)
BONUS = "env.train_wrappers=[{_target_:unregistered.Bonus}]"


def test_steps_without_a_finite_value_do_not_count():
    reducer = InfoReducer({"a": "mean", "b": "max", "c": "last"}, 2)
    for numbers in ({"a": [1, 5], "b": [-3, np.nan]}, {"c": [9, 8]}, {"a": [np.inf, 7], "b": [-4, np.nan]}):
        reducer.add(slice(None), numbers)
    assert [reducer.take(0), reducer.take(1), reducer.take(0)] == [{"a": 1, "b": -3, "c": 9}, {"a": 6, "c": 8}, {}]


@pytest.mark.parametrize("backend", ["sync", pytest.param("process", marks=pytest.mark.slow)])
def test_fields_are_reduced_over_whole_episodes_even_across_a_resume(backend):
    run = jobs.train("run", *HARVEST, f"env.backend={backend}", "checkpoint.every=128")
    for row in jobs.rows(run):  # the field counts down from 4 to 0
        names = "sum", "mean", "max", "min", "last", "plain", "deep/one", "rare_min", "rare_max"
        assert [row[f"env/{name}"] for name in names] == [10, 2, 4, 0, 0, 0, 5, 0, 1] and 0.2 < row["env/rare"] < 0.8
    jobs.assert_resumes_exactly(run, 128)


@pytest.mark.slow
def test_a_jax_environments_fields_are_reduced_too():
    env = "env=jax_toys:Counter", "env.backend=jax", "+env.kwargs.ends_at=5", "log.info={success:sum}"
    run = jobs.train("run", *TINY_PPO, *env, "total_steps=256", "log.every=128", "checkpoint.every=128")
    assert [(row["env/success"], row["train/success_rate_mean"]) for row in jobs.rows(run)] == [(3, 1), (3, 1)]
    jobs.assert_resumes_exactly(run, 128)


@pytest.mark.slow
def test_envpools_fields_are_reduced_too():
    parts = "log.info={reward_run:sum,reward_ctrl:sum}", "+env.kwargs.max_episode_steps=7"
    (row,) = jobs.rows(
        jobs.train("run", *TINY_PPO, "env=HalfCheetah-v4", "env.backend=envpool", *parts, "total_steps=1")
    )
    assert row["env/reward_run"] + row["env/reward_ctrl"] == pytest.approx(row["train/reward_mean"], abs=1e-4)


def test_a_mistyped_field_gets_one_warning():
    assert jobs.log(jobs.train("run", *HARVEST, "+log.info.sped=max")).count("log.info names sped, which no info") == 1


@pytest.mark.slow
def test_the_extremes_are_those_of_all_ranks_episodes():
    played = "eval.episodes=3", "eval.sample=true", "video.enabled=false", "total_steps=128"
    (one,), (three,) = (jobs.rows(jobs.train(f"on_{n}", *HARVEST, *played, ranks=n)) for n in (1, 3))
    for kind in ("train", "eval"):
        assert one[f"{kind}/reward_min"] < one[f"{kind}/reward_mean"] < one[f"{kind}/reward_max"]
        assert one[f"{kind}/length_min"] == one[f"{kind}/length_max"] == 5
    extremes = [name for name in one if name.endswith(("_min", "_max"))]
    assert [three[name] for name in extremes] == pytest.approx([one[name] for name in extremes], rel=1e-4)


def test_train_wrappers_shape_what_is_learned_and_leave_evaluation_alone():
    run = jobs.train("run", *HARVEST, BONUS, "eval.episodes=1", "video.enabled=false")
    row = jobs.rows(run)[-1]
    assert row["train/reward_min"] >= 550 and 50 <= row["reward"] <= 100
    assert f"{row['reward']:.4g}" in jobs.cli("eval", run / "models/best", "--episodes", 1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("env.train_wrappers=[{_target_:gymnasium.wrappers.TimeAwareObservation}]", "or change a space"),
        ("env.train_wrappers=[{_target_:gymnasium.wrappers.NormalizeObservation}]", "cannot normalize observations"),
        (f"env.backend=jax {BONUS}", "cannot apply env.train_wrappers"),
        ("log.info={speed:median}", "log.info=.* is not valid"),
    ],
)
def test_what_cannot_work_is_refused(settings, message):
    with pytest.raises(OarlockError, match=message):
        jobs.train("run", *settings.split())
