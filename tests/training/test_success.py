"""Once an environment has reported success, an episode that does not has failed."""

import json

import pytest

import jobs
from jobs import TINY_PPO, cli, rows, train

LOTTERY = (*TINY_PPO, "env=oddities:Lottery-v0", "total_steps=384", "log.every=128", "video.enabled=false")


def test_the_rate_is_the_share_won_in_training_and_in_evaluation():
    table = rows(train("run", *LOTTERY, "eval.episodes=40"))
    assert 0.1 < table[-1]["success_rate"] == table[-1]["reward"] < 0.4
    for row in table:
        assert row["train/success_rate_mean"] == row["env/is_success"] == row["train/reward_mean"]


@pytest.mark.slow
def test_a_period_or_an_evaluation_without_a_win_has_a_rate_of_0_also_after_a_resume():
    rare = ("+env.kwargs.chance=0.006", "total_steps=1280", "checkpoint.every=128", "checkpoint.keep=9")
    run = train("run", *LOTTERY, *rare, "eval.episodes=2")
    table = rows(run)
    first_win = next(number for number, row in enumerate(table) if row["train/reward_mean"])
    assert 0 in [row["train/success_rate_mean"] for row in table[first_win:]]
    assert (
        table[-1]["success_rate"] == json.loads(cli("eval", run, "--json", "--episodes", 2))["success_rate_mean"] == 0
    )
    jobs.assert_resumes_exactly(run, max(256, table[first_win]["timesteps"]))


def test_an_environment_that_never_reports_has_no_rate():
    last = rows(train("run", *LOTTERY, "+env.kwargs.chance=0", "eval.episodes=2"))[-1]
    assert not {"success_rate", "train/success_rate_mean"} & last.keys()


def test_a_curriculum_scores_a_silent_episode_as_a_failure_and_not_by_its_return():
    tasks = "+curriculum.tasks={easy:{kwargs:{chance:1}},hard:{kwargs:{chance:0,consolation:0.5}}}"
    last = rows(train("run", *LOTTERY, tasks))[-1]
    assert (last["curriculum/easy/score"], last["curriculum/hard/score"]) == (1, 0)
    assert last["train/success_rate_mean"] == pytest.approx(2 * last["train/reward_mean"] - 1)
