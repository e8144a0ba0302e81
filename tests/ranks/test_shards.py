"""With shards, a run has the same bits on any number of ranks."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jobs
import oarlock
from jobs import TINY_OFF_POLICY, TINY_PPO
from oarlock.core.slots import Slots
from oarlock.native import invariant, kernels
from oarlock.ranks.shard_tree import branch_sum, held_branches
from oarlock.ranks.sharded import Sharded
from oarlock.ranks.solo import Solo

needs_kernels = pytest.mark.skipif(not invariant.are_available(), reason="They need AVX2.")

PPO = (*TINY_PPO, "total_steps=384", "log.every=128", "checkpoint.every=128", "checkpoint.keep=3")
OFF_POLICY = (*TINY_OFF_POLICY, "agent.updates_per_step=0.1", "total_steps=200", "log.every=80")
RUNS = {
    "ppo": (*PPO, "env=Hopper-v5", "eval.episodes=3", "video.enabled=false"),
    "recurrent": ("agent=ppo_lstm", *PPO, "env=CartPole-v1", "agent.memory_size=8", "agent.segment_steps=4"),
    "sac": ("agent=sac", *OFF_POLICY, "env=HalfCheetah-v5", "agent.policy_delay=2"),
    "hindsight": ("agent=ddpg", *OFF_POLICY, "env=toys:Line-v0", "env.count=16"),
    "rainbow": ("agent=rainbow", *OFF_POLICY, "env=toys:Spot-v0"),
}


def test_the_order_of_the_sum_is_a_fixed_tree():
    leaves = {range(shard, shard + 1): np.float32(x) for shard, x in enumerate([2**24, 1, -(2**24), 1, 1])}
    assert branch_sum(range(5), leaves) == 2  # ((first + fifth) + third) + (second + fourth), where one 1 is lost
    assert held_branches(range(8), 1, 4) == [range(1, 8, 4)]


@given(st.integers(1, 40), st.data())
def test_the_sum_does_not_depend_on_who_holds_the_shards(shards, data):
    ranks, terms = data.draw(st.integers(1, shards)), np.random.default_rng(0).normal(size=(shards, 50)).astype("f4")
    leaves = {range(shard, shard + 1): x for shard, x in enumerate(terms)}
    held = [branch for rank in range(ranks) for branch in held_branches(range(shards), rank, ranks)]
    total = branch_sum(range(shards), {branch: branch_sum(branch, leaves) for branch in held})
    assert sorted(shard for branch in held for shard in branch) == list(range(shards))
    np.testing.assert_array_equal(total, branch_sum(range(shards), leaves))


@given(st.integers(1, 6), st.integers(1, 3), st.integers(1, 30), st.data())
def test_a_shard_has_the_same_columns_and_rows_on_any_rank(shards, laps, batch_size, data):
    ranks = data.draw(st.integers(1, shards))
    slots = Slots(shards * laps, data.draw(st.integers(0, ranks - 1)), ranks, 2, shards)
    np.testing.assert_array_equal(slots.by_part(slots.columns), [part.columns for part in slots.parts])
    rows = slots.deal_unaligned(3, 4, batch_size, seed=0)
    by_part = [part.deal_unaligned(3, 4, batch_size, seed=0) for part in slots.parts]
    assert len({own.number.shape for own in by_part}) == 1
    np.testing.assert_array_equal(rows.number, np.hstack([own.number for own in by_part]))
    np.testing.assert_array_equal(slots.ids[rows.column][rows.valid], rows.number[rows.valid] % slots.count)


@pytest.mark.slow
def test_within_an_update_each_shard_counts_as_a_rank(caplog):
    comm = Sharded(Solo(), 3)
    mean, own = jax.jit(lambda x: comm.over_shards(lambda x: (comm.sum(x) / comm.size, -x), x))(np.c_[[1.0, 2, 6]])
    assert (mean, own.ravel().tolist(), comm.size) == (3, [-1, -2, -6], 1) and not caplog.text
    assert comm.sum(np.ones(1, "f4")) == 1 and "outside the learner's update" in caplog.text


SCRIPT = """
import oarlock
from oarlock.learners.learner import MethodLearner

MethodLearner._check_shards = lambda *_: None  # which would compile every update three times
for words in {}:
    oarlock.train(*words)
"""


def train_all(ranks, runs, folder):
    """In one launch, with XLA's optimized code."""
    words = [[*jobs.QUIET, *run, "shards=8", f"run_dir={folder}/{name}"] for name, run in runs.items()]
    Path("runs.py").write_text(SCRIPT.format(words))
    jobs.launch(ranks=ranks, script="runs.py", env=jobs.OPTIMIZED)


def assert_identical(one, other):
    assert jobs.rows(one) == jobs.rows(other) and jobs.rows(one)[-1]["grad_steps"] >= 8
    assert jobs.weights(one).tobytes() == jobs.weights(other).tobytes()


@pytest.mark.slow
@needs_kernels
def test_one_rank_with_two_threads_and_three_ranks_agree():
    names = "recurrent", "sac", "hindsight", "rainbow"
    train_all(1, {name: (*RUNS[name], "threads=2") for name in names}, "one")
    train_all(3, {name: RUNS[name] for name in names}, "three")
    for name in names:
        assert_identical(f"one/{name}", f"three/{name}")


@pytest.mark.slow
@needs_kernels
def test_a_run_that_changes_its_ranks_and_its_mpi_has_the_bits_of_one_rank(monkeypatch):
    settings = (*RUNS["ppo"], "eval.every=128", "schedule_steps=384", "resume=true")
    train_all(1, {"ppo": settings}, "one")
    for ranks, launcher, steps in [(8, jobs.MPICH, 128), (3, jobs.OPEN_MPI, 256), (2, jobs.MPICH, 384)]:
        monkeypatch.setattr(jobs, "MPIRUN", launcher)
        train_all(ranks, {"ppo": (*settings, f"total_steps={steps}")}, "changing")
    assert jobs.log("changing/ppo").count("Resuming from") == 2
    assert_identical("one/ppo", "changing/ppo")


@pytest.mark.slow
def test_shards_change_only_the_rounding_and_a_resume_names_other_machines():
    settings = (*PPO, "agent.target_kl=1")
    plain, sharded = jobs.train("plain", *settings), jobs.train("sharded", *settings, "shards=4")
    np.testing.assert_allclose(jobs.weights(sharded), jobs.weights(plain), rtol=1e-6, atol=1e-4)

    record = json.loads((sharded / "run.json").read_text())
    assert record["processors"][0] and not (invariant.are_available() and "WARNING" in jobs.log(sharded))
    changed = {"processors": ["Z80"], "versions": record["versions"] | {"jax": "0.1"}}
    (sharded / "run.json").write_text(json.dumps(record | changed))
    oarlock.train(f"run_dir={sharded}", "resume=true")
    assert "changes of jax from 0.1 to " in jobs.log(sharded) and "processors from ['Z80'] to" in jobs.log(sharded)


@pytest.mark.slow
@needs_kernels
def test_the_check_finds_kernels_whose_rounding_depends_on_the_shape(monkeypatch):
    multiply = kernels._multiply
    monkeypatch.setattr(kernels, "_multiply", lambda x, *more: multiply(x, *more) * (1 + x.size * 2**-20))
    log = jobs.log(jobs.train("run", *TINY_PPO, "shards=1", "total_steps=1"))
    assert all(f"the kernels give {what} other bits" in log for what in ("an update", "an action"))


@pytest.mark.parametrize(
    ("settings", "ranks", "message"),
    [
        (["shards=3"], 1, "shards=3 must divide env.count=8"),
        (["shards=2"], 3, "3 ranks but only 2 shards"),
        (["shards=2", "scale_with_ranks=true"], 1, "scale_with_ranks=true makes a run depend"),
        (["shards=2", "allreduce=device"], 1, "allreduce=device does not give"),
        (["shards=0"], 1, "shards"),
    ],
)
def test_settings_that_cannot_keep_the_promise_are_refused(settings, ranks, message):
    with pytest.raises(oarlock.OarlockError, match=message):
        jobs.cli("advise", *settings, f"--ranks={ranks}")


@pytest.mark.slow
def test_an_agent_with_its_own_learner_is_refused(monkeypatch):
    monkeypatch.syspath_prepend(jobs.ROOT / "examples")
    with pytest.raises(oarlock.OarlockError, match="agent=a2c has its own"):
        jobs.train("run", f"config_dir={jobs.ROOT}/examples/conf", "agent=a2c", "shards=2")
    assert not Path("run").exists()
