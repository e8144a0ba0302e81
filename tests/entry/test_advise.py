import json
import shutil
from pathlib import Path

import pytest

import jobs
from jobs import TINY_DIAMOND, TINY_OFF_POLICY, TINY_PPO, cli
from oarlock import OarlockError
from oarlock.analysis.scaling import NETWORKS, Network, Share, extrapolated, with_network
from oarlock.entry.commands import advise
from oarlock.entry.run import rehearsal
from oarlock.learners.keys import made_steady

SAC = ("agent=sac", *TINY_OFF_POLICY)


def rows(*words):
    return [json.loads(line) for line in cli("advise", *words, "--seconds=0", "--json").splitlines() if "{" in line]


def share(ranks, env, learn):
    return Share(ranks, {"env": env, "act": 0.0, "learn": learn, "allreduce": 0.5}, {1000: 2.0})


def test_the_time_between_nodes():
    # On 4 nodes, a sum has 3 * 2 rounds of 1 s, and moves 2 * 3/4 of its 1000 bytes at 100 a second.
    assert with_network(share(128, 1, 1), Network(1, 100), 32)["allreduce"] == 0.5 + 2 * (6 + 15)
    assert with_network(share(32, 1, 1), Network(1, 100), 32)["allreduce"] == 0.5
    assert with_network(share(128, 1, 1), NETWORKS["free"], 32)["allreduce"] == 0.5


def test_extrapolating_keeps_the_fixed_part():
    # The environments take 8 / ranks, and learning takes 3 + 16 / ranks.
    eight, four = share(8, env=1, learn=5), share(4, env=2, learn=7)
    assert extrapolated(four, eight, 2, 8).seconds == {"env": 4, "act": 0, "learn": 11, "allreduce": 0.5}
    assert extrapolated(four, eight, 1, 8).seconds == {"env": 8, "act": 0, "learn": 19, "allreduce": 0}


def test_extrapolating_counts_the_environments_of_the_fullest_rank():
    ten, eight = share(10, env=1, learn=5), share(8, env=2, learn=5)
    assert [extrapolated(eight, ten, ranks, 10).seconds["env"] for ranks in (4, 2, 1)] == [3, 5, 10]


def test_early_stops_and_late_starts_are_timed_in_full_and_a_methods_own_keys_stay():
    method, network = {"warmup_steps": 7}, {"first_updates": 9, "start_step": 9, "updates": 2}
    steady = made_steady({"target_kl": 0.1, "warmup_steps": 5, "method": method, "actor": network})
    assert (steady["target_kl"], steady["warmup_steps"], steady["method"]) == (None, 0, method)
    assert steady["actor"] == {"first_updates": 0, "start_step": 0, "updates": 2}


def test_each_rank_sums_each_gradient_and_nothing_is_written():
    alone, four = rows(*TINY_PPO, "--ranks=1,4", "--ranks-per-node=1", "total_steps=5000")
    assert alone["sums_per_step"] == {} and alone["seconds_per_step"]["allreduce"] == 0
    largest = max(four["sums_per_step"], key=int)
    assert int(largest) > 4 * (82 + 81)  # the bytes of the actor's and the critic's weights, and some for metrics
    assert four["sums_per_step"][largest] == 2 / 32  # epochs over the minibatch's size
    assert four["seconds"] == pytest.approx(5000 * sum(four["seconds_per_step"].values()))
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    "settings",
    [
        TINY_PPO,
        SAC,
        pytest.param((*TINY_PPO, "agent=ppo_lstm", "env=CartPole-v1", "env.backend=jax"), marks=pytest.mark.slow),
        pytest.param((*SAC, "agent.optimizer=rmsprop", "agent.l2_to_initial=0.1"), marks=pytest.mark.slow),
        pytest.param(TINY_DIAMOND, marks=pytest.mark.slow),
    ],
)
def test_a_rank_of_several_compiles_each_function_once(settings):
    with rehearsal.compilations() as names:
        (row,) = rows(*settings, "--ranks=2")
    updates = [name for name in names if "update" in name]
    assert len(updates) == (3 if settings is TINY_DIAMOND else 1) and names.count("jit(_pure_steps)") <= 1
    assert all(row["seconds_per_step"][name] > 0 for name in ("env", "learn", "allreduce"))


def advice(monkeypatch, seconds, *settings):
    """What is printed if one of n ranks takes `seconds(n)` for each step, by activity."""

    def time_share(settings, job, stand_in, _):
        return Share(stand_in.size, dict.fromkeys(("env", "act", "learn", "allreduce"), 0) | seconds(stand_in.size), {})

    monkeypatch.setattr(rehearsal, "time_share", time_share)
    return " ".join(cli("advise", "tuned=none", "total_steps=1000", *settings).split())


def test_slow_environments_want_more_ranks(monkeypatch):
    text = advice(monkeypatch, lambda n: {"env": 0.08 / n})
    assert "1 80.0 s 12 1.0 100%" in text and "8 10.0 s 100 8.0 100%" in text
    assert "Ranks pay all the way to 8. To use more, raise env.count from 8" in text


@pytest.mark.parametrize(("agent", "size"), [("ppo", "agent.minibatch_size"), ("sac", "agent.batch_size")])
def test_fixed_costs_of_updates_want_larger_batches(monkeypatch, agent, size):
    text = advice(monkeypatch, lambda n: {"learn": 1 + 2 / n}, f"agent={agent}", "env.count=12")
    assert "More than 4 gain little." in text and f"Raise {size} from" in text


def test_advice_quotes_sizes_as_they_were_typed(monkeypatch):
    text = advice(monkeypatch, lambda n: {"learn": 1 / n}, "scale_with_ranks=true", "env.count=1")
    assert "Ranks pay all the way to 512. Updates" in text and "Raise agent.minibatch_size from 256," in text


def test_rows_that_there_is_no_time_for_are_extrapolated_and_marked(monkeypatch):
    monkeypatch.setattr(advise, "_BUDGET_SECONDS", 0)
    text = advice(monkeypatch, lambda n: {"env": 0.08 / n})
    assert "1 80.0 s * 12" in text and "4 20.0 s 50" in text and "* Extrapolated" in text
    assert text.count("Timing a rank's share") == 2


@pytest.mark.slow
def test_a_run_is_advised_as_it_would_resume_and_a_rank_has_one_core():
    jobs.train("first", *TINY_PPO, "total_steps=128")
    jobs.train("second", *TINY_PPO, "total_steps=128", "init_from=first")
    shutil.rmtree("first")
    text = cli("advise", "run_dir=second", "resume=true", "env.backend=process", "--ranks=2", "--seconds=0")
    assert "its 4 environments in 1 worker processes, on its share of 1 cores" in text


def test_mistakes_are_named_before_any_timing():
    with pytest.raises(OarlockError, match="16 ranks but only 8 environments"):
        cli("advise", "--ranks=1,16")
    with pytest.raises(OarlockError, match=r"Did you mean agent\.gamma"):
        cli("advise", "agent.gama=1")


@pytest.mark.slow
def test_json_is_all_that_is_printed_and_mpirun_is_refused():
    printed = jobs.launch("advise", *SAC, "--ranks=2", "--seconds=0", "--json", script=jobs.OARLOCK).stdout
    assert json.loads(printed)["ranks"] == 2
    assert "without mpirun" in jobs.launch("advise", script=jobs.OARLOCK, ranks=2, fails=True).stderr
