"""Simulators that exist once, and instances that must know which one they are."""

import json
from pathlib import Path

import numpy as np
import pytest

import jobs
import oddities
from jobs import TINY_PPO, cli, rows, train, weights
from oarlock import OarlockError

SHARED = (*TINY_PPO, "env=oddities:Shared-v0", "env.count=1", "agent.minibatch_size=16", "total_steps=64")
SHARED += ("eval.episodes=4", "eval.every=16", "video.every=32")


@pytest.fixture(autouse=True)
def free_simulator(monkeypatch):
    monkeypatch.setitem(oddities.WORLD, "clients", 0)


def test_a_second_instance_that_cannot_be_made_is_refused_before_training_with_the_way_out():
    with pytest.raises(OarlockError, match="not again for evaluation slot 0.*has a client.*env.exclusive=true"):
        train("run", *SHARED, "+env.kwargs.one_client=true")
    assert not Path("run").exists() and oddities.WORLD["clients"] == 0


@pytest.mark.parametrize("episodes", [1, 4])
def test_instances_that_change_each_others_episodes_get_a_warning_with_the_way_out(episodes):
    log = jobs.log(train("run", *SHARED, "video.enabled=false", f"eval.episodes={episodes}"))
    assert log.count("change each other's episodes") == 1 and "env.exclusive=true" in log


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["sync", "process"])
def test_training_evaluation_and_filming_take_turns_at_an_exclusive_simulator(backend):
    exclusive = (*SHARED, "+env.kwargs.one_client=true", "env.exclusive=true", f"env.backend={backend}")
    run = train("run", *exclusive)
    assert {(row["reward"], row["train/reward_mean"]) for row in rows(run)} == {(10, 10)}
    assert len(list(run.glob("videos/*.mp4"))) == 2 and "WARNING" not in jobs.log(run)
    assert json.loads(cli("eval", run, "--json"))["reward_mean"] == 10
    np.testing.assert_array_equal(weights(run), weights(train("unwatched", *exclusive, "eval.episodes=0")))


def test_an_exclusive_simulator_cannot_serve_many_slots():
    with pytest.raises(OarlockError, match="cannot have env.count=2"):
        train("run", *SHARED, "env.exclusive=true", "env.count=2")


@pytest.mark.slow
def test_every_instance_of_a_job_can_learn_its_role_and_a_slot_of_its_own():
    settings = ("env=oddities:Odd-v0", "env.identify=true", "env.count=3", "total_steps=1", "eval.episodes=4")
    Path("suite.yaml").write_text("{episodes: 2, tasks: {same: {}}}")
    train("run", *TINY_PPO, *settings, "video.enabled=false", "eval.suite=suite.yaml", ranks=2)
    counts = {"eval": 4, "suite": 2, "train": 3}
    lasting = [place for place in Path("places").read_text().splitlines() if "probe" not in place]
    assert sorted(lasting) == [f"{role} {slot}" for role, slots in counts.items() for slot in range(slots)]


def test_an_environment_that_takes_no_slot_is_told_to():
    with pytest.raises(OarlockError, match="With env.identify, Pendulum-v1 must take slot and role"):
        jobs.task("Pendulum-v1", "env.identify=true")
