import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import stats

import jobs
from oarlock import OarlockError
from oarlock.core.progress import Progress
from oarlock.replay.sum_tree import SumTree

WEIGHTS = st.lists(st.sampled_from([0, 1e-9, 0.3, 1, 7e5]), min_size=1, max_size=70).filter(any)

# Each of 4 slots holds steps 2 to 6 of 7, whose errors are given. It saves the rows that it then draws.
DRAWING = """
import dataclasses, json, pathlib
import numpy as np
import jobs
from oarlock.core.progress import Progress
from oarlock.core.slots import Slots
from oarlock.learners.off_policy.experience import Experience

slots = Slots(4, world.rank, world.size)
agent = jobs.learner(
    "agent=sac", "env.count=4", "agent.buffer_size=20", "agent.batch_size=40", "agent.priority_exponent=0.5",
    "agent.priority_correction=0.4", "agent.network.hidden=[]", env="toys:Counter-v0",
)
experience = Experience(agent.settings, dataclasses.replace(agent.context, comm=world, slots=slots), None, 0)
collector = jobs.collector("toys:Counter-v0", slots=slots)
for _ in range(7):
    experience.replay.add(collector.collect({}, 1))
column, step = np.indices((len(slots), 5)).reshape(2, -1) + [[0], [2]]
experience.replay.sampler.priorities.update(column, step, -((1 + slots.ids[column]) * (step - 1.0)) ** 2)
drawn, rows = experience.draw(0, 500, Progress(10, 10, timesteps=5)), slots.deal(0, 500, 40)
fields = rows.number, drawn.transitions.obs["vector"][..., 0], drawn.weight
everyones = world.gather(np.stack([x[drawn.valid] for x in fields], axis=1).tolist())
if world.rank == 0:
    pathlib.Path(f"{world.size}.json").write_text(json.dumps(sorted(sum(everyones, []))))
"""


@given(WEIGHTS)
def test_the_tree_finds_each_leaf_for_its_share_and_never_an_empty_one(weights):
    tree, rebuilt, leaves = SumTree(2, len(weights)), SumTree(2, len(weights)), np.arange(len(weights))
    tree.set(np.ones(2 * len(weights), int), np.tile(leaves, 2), np.array([5] * len(weights) + weights))
    rebuilt.leaves[1] = weights
    rebuilt.rebuild()
    assert tree.totals.tolist() == rebuilt.totals.tolist() == [0, approx(sum(weights))]
    found = tree.find(np.array(1), np.append(np.arange(1000) / 1000, np.nextafter(1, 0)))
    assert np.all(np.array(weights)[found] > 0)
    assert np.bincount(found[:-1], minlength=len(weights)) / 1000 == approx(
        np.divide(weights, sum(weights)), abs=1.1e-3
    )


@pytest.mark.slow
def test_draws_follow_the_priorities_and_the_weights_are_those_of_one_pool_on_1_and_3_ranks():
    for ranks in (1, 3):
        jobs.on_ranks(ranks, DRAWING)
    one, three = (np.array(json.loads(Path(f"{ranks}.json").read_text())) for ranks in (1, 3))
    np.testing.assert_array_equal(one[:, :2], three[:, :2])
    np.testing.assert_allclose(one[:, 2], three[:, 2], rtol=1e-6)

    number, step, weight = three.T
    cell, priority = (number % 4 * 5 + step - 2).astype(int), np.outer([1, 2, 3, 4], [1, 2, 3, 4, 5])
    in_slot = priority / priority.sum(axis=1, keepdims=True)
    assert stats.chisquare(np.bincount(cell), 5000 * in_slot.ravel()).pvalue > 0.01
    assert stats.chisquare(np.bincount(cell)).pvalue < 1e-9
    # Schaul et al. draw by P, and weight by P ** -beta. Halfway through the run, beta is 0.7.
    expected = priority.ravel() ** 0.3 / np.sum(priority**0.3)
    assert np.bincount(cell, weight) / 20_000 == approx(expected, rel=0.12)
    assert weight.reshape(500, 40).mean(axis=1) == approx(1)


def test_an_update_gives_its_rows_their_errors_and_a_new_step_gets_the_highest_so_far():
    typed = "agent.rollout_steps=1", "agent.warmup_steps=0", "agent.updates_per_turn=1", "agent.batch_size=64"
    typed += "agent.priority_exponent=0.5", "agent.gamma=0", "agent.learning_rate=0", "env.count=2"
    env, kwargs = "toys:Cue-v0", "+env.kwargs={discrete:true,steps:1}"
    agent, collector = jobs.learner("agent=dqn", *typed, kwargs, env=env), jobs.collector(env, kwargs)
    rollout = collector.collect({}, 1)
    rollout = rollout._replace(reward=np.float32([[9, 0]]))
    q = agent.q_function(agent.weights(), {"vector": rollout.obs["vector"][0]}, rollout.action[0])
    expected = np.sqrt(np.abs(q - rollout.reward[0]) + 1e-4)
    agent.learn(rollout, Progress(9, 9))
    agent._experience.replay.add(rollout)
    priorities = [slot["replay"]["priorities"]["steps"] for slot in agent.state().slots]
    assert priorities == [approx([expected[0]] * 2, rel=1e-5), approx([expected[1], 1], rel=1e-4)]


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        (["agent=sac", "agent.recency_steps=100"], "by their priority or by their age"),
        (["agent=sac", "agent.method=methods.Unmeasured"], "needs a loss with the metric td_error"),
    ],
)
def test_what_cannot_have_priorities_is_refused(typed, message):
    with pytest.raises(OarlockError, match=message):
        jobs.learner(*typed, "agent.priority_exponent=0.6", "agent.network.hidden=[]", "agent.buffer_size=8")
