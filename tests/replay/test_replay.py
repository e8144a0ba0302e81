from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import jobs
from oarlock.core.slots import Slots
from oarlock.core.stopwatch import Stopwatch
from oarlock.envs.episodes import Plan
from oarlock.envs.goals import Goals
from oarlock.replay.buffer import ReplayBuffer, example_step
from oarlock.replay.hindsight import Hindsight, Relabeller
from oarlock.replay.sampling import Sampler, recent_ages
from oarlock.rollout.backends import open_collector
from policies import RandomPolicy


def sample(env, kwargs, steps, capacity=100, n_step=1, her=None, ignore_terminations=False, recency=None, bonus=0):
    """4000 rows, with gamma 0.5, after two slots took `steps` steps each."""
    task, slots = jobs.task(env, f"+env.kwargs={kwargs}"), Slots(2)
    goals = her and her.goals_of(task)
    fields = goals.info_fields if goals else {}
    worker = open_collector(
        Plan(task, 0), slots, RandomPolicy(task.actions.shape), fields, Stopwatch(), 1, lambda: None
    )
    buffer = ReplayBuffer(
        example_step(task.observations.zeros(), np.zeros(task.actions.shape.size), fields), 2, capacity
    )
    for _ in range(steps):
        buffer.add(worker.collect({}, 1))
    sampler = Sampler(buffer, 0, 0.5, n_step, ignore_terminations, her and Relabeller(her, goals, buffer, 0), recency)
    return sampler(slots.deal(0, 1, 4000), bonus).transitions


def distinct(*columns):
    return set(zip(*(np.ravel(column).tolist() for column in columns), strict=True))


def walks(batch):
    return distinct(batch.obs["vector"][..., 0], batch.next_obs["vector"][..., 0], batch.reward, batch.discount)


def test_the_ring_wraps_and_samples_what_it_holds_evenly():
    starts = Counter(sample("toys:Counter-v0", "{}", steps=13, capacity=5).obs["vector"][0, :, 0].tolist())
    assert starts.keys() == {8, 9, 10, 11, 12} and min(starts.values()) > 720


@pytest.mark.parametrize(
    ("kwargs", "ignore", "last_discount"),
    [("{ends_at:2}", False, 0), ("{max_episode_steps:2}", False, 0.5), ("{ends_at:2}", True, 0.5)],
)
def test_replay_holds_the_true_final_observation(kwargs, ignore, last_discount):
    batch = sample("toys:Counter-v0", kwargs, steps=5, ignore_terminations=ignore)
    assert walks(batch) == {(0, 1, 1, 0.5), (1, 2, 1, last_discount)}


def test_n_step_returns_stop_at_an_ending_and_at_the_newest_step():
    ended = {(0, 3, 1.75, 0.125), (1, 4, 1.75, 0), (2, 4, 1.5, 0), (3, 4, 1, 0)}
    running = {(0, 2, 1.5, 0.25), (1, 2, 1, 0.5)}
    assert walks(sample("toys:Counter-v0", "{ends_at:4}", steps=10, capacity=6, n_step=3)) == ended | running


def test_each_observation_is_held_once_and_survives_a_checkpoint_of_either_format():
    task, slots = jobs.task("CartPole-v1"), Slots(3)
    worker = open_collector(Plan(task, 0), slots, RandomPolicy(task.actions.shape), {}, Stopwatch(), 1, lambda: None)
    buffer, new, old = (
        ReplayBuffer(example_step(task.observations.zeros(), task.actions.zeros(), {}), 3, 50) for _ in "abc"
    )
    next_obs = []
    for _ in range(60):
        buffer.add(rollout := worker.collect({}, 7))
        next_obs.extend(rollout.next_obs["vector"].copy())
    new.restore(buffer.state())
    state = buffer.state()
    for column, slot in enumerate(state.slots):
        del slot["last_obs"]
        slot["steps"]["next_obs"] = {"vector": np.roll(np.array(next_obs)[-50:, column], 420, axis=0)}
    old.restore(state)
    for held in (buffer, new, old):
        addresses = np.broadcast_arrays(np.arange(3), np.arange(370, 420)[:, None])
        np.testing.assert_array_equal(held.read("next_obs", *addresses)["vector"], next_obs[-50:])
    assert 1 < buffer.nbytes / (3 * 50 * (16 + 4 + 4 + 1)) < 1.2


def test_images_stay_bytes():
    assert sample("toys:Guess-v0", "{actions:shifted}", steps=2).obs["image.picture"].dtype == np.uint8


@pytest.mark.parametrize(("strategy", "goals"), [("future", [2, 3]), ("final", [3]), ("episode", [1, 2, 3])])
def test_strategies(strategy, goals):
    batch = sample("toys:Line-v0", "{}", steps=3, her=Hindsight(strategy, 4, 1, False))
    goal, from_1 = batch.obs["desired_goal"][0, :, 0], batch.obs["vector"][0, :, 0] == 1
    shares = {value: n / from_1.sum() for value, n in Counter(goal[from_1].tolist()).items()}
    assert shares == approx({-1: 0.2} | dict.fromkeys(goals, 0.8 / len(goals)), abs=0.04)
    np.testing.assert_array_equal(batch.next_obs["desired_goal"][0, :, 0], goal)
    # The step's own outcome earns the success reward, less the toll from its own info.
    assert distinct(goal[from_1], batch.reward[0, from_1]) == {(g, 5 * (g == 2) - 2 / 8) for g in (-1, *goals)}


def test_future_goals_come_from_later_steps_of_the_same_episode_after_the_ring_wraps():
    batch = sample("toys:Line-v0", "{lengths:[5,2,4]}", steps=9, capacity=6, her=Hindsight("future", 1e9, 1, False))
    expected = {(3, 4), (3, 5), (4, 5), (100, 101), (100, 102), (101, 102), (200, 201), (200, 202), (201, 202)}
    assert distinct(batch.obs["vector"], batch.obs["desired_goal"]) == expected


def test_termination_is_recomputed_for_the_new_goal():
    def endings(kwargs, n_step=1):
        batch = sample("toys:Line-v0", kwargs, steps=2, n_step=n_step, her=Hindsight("episode", 1e9, 1, False))
        return distinct(batch.obs["vector"], batch.obs["desired_goal"], batch.discount)

    assert endings("{ends:true,goal:2}") == {(0, 1, 0), (0, 2, 0.5), (1, 1, 0.5), (1, 2, 0)}
    assert endings("{ends:true,crashes:true,lengths:[2]}") == {(0, 1, 0), (0, 2, 0.5), (1, 1, 0), (1, 2, 0)}
    assert endings("{ends:true}", n_step=2) == {(0, 1, 0), (0, 2, 0), (1, 1, 0.5), (1, 2, 0)}


def test_candidates_prefer_steps_whose_achieved_goal_is_still_to_change():
    def share_of_moving_steps(candidates):
        batch = sample("toys:Line-v0", "{lengths:[4],wall:1}", steps=4, her=Hindsight("future", 4, candidates, False))
        return np.mean(batch.obs["vector"] == 0)

    assert [share_of_moving_steps(n) for n in (1, 3)] == approx([0.25, 1 - 0.75**3], abs=0.03)


@pytest.mark.parametrize(
    ("kwargs", "k", "n_step", "expected"),
    [
        ("{wall:2}", 1e-9, 1, {(0, -1 / 32), (1, -2 / 32), (2, -3 / 8)}),  # the last step is against the wall
        ("{wall:2}", 1e-9, 2, {(0, -1 / 32 - 1 / 32), (1, -2 / 32 - 3 / 16), (2, -3 / 8)}),
        ("{goal:101}", 1e-9, 1, {(0, -1 / 8), (1, -2 / 8), (2, -3 / 32)}),  # a step is 1% of the way from 1 on
        ("{goal:101}", 1e9, 1, {(0, -1 / 32), (1, -2 / 32), (2, 5 - 3 / 8)}),  # the new goal is near, and pays in full
    ],
)
def test_the_motion_bonus_spares_moving_steps_a_share_of_their_cost(kwargs, k, n_step, expected):
    batch = sample("toys:Line-v0", kwargs, steps=3, n_step=n_step, her=Hindsight("final", k, 1, False), bonus=0.75)
    assert distinct(batch.obs["vector"], batch.reward) == expected


def test_an_info_key_that_only_some_steps_have_reaches_compute_reward():
    batch = sample("toys:Line-v0", "{wall:2}", steps=3, her=Hindsight("final", 1e9, 1, False))
    assert distinct(batch.obs["vector"], batch.reward) == {(0, -1 / 8), (1, 5 - 2 / 8), (2, 5 - 3 / 8 - 9)}


def test_a_real_maze_answers_row_by_row():
    goals = Goals(jobs.task("PointMaze_UMaze-v3", "+env.kwargs.continuing_task=false"), False)
    achieved, desired = np.float32([[0, 0], [1, 1]]), np.float32([[0, 0.1], [0, 0]])
    assert goals.terminated(achieved, desired, {}).tolist() == [True, False]
    assert goals.reward(achieved, desired, {}).tolist() == [1, 0]


def test_recent_steps_are_drawn_more_often():
    # Halfway through their steps, ages 0 to 5 have weights of 0.875, 0.625, 0.375, about 0.145, 0.1 and 0.1.
    starts = sample("toys:Counter-v0", "{}", steps=9, capacity=6, recency=4).obs["vector"][0, :, 0]
    shares = [np.mean(starts == step) for step in (8, 7, 6, 5, 4, 3)]
    assert shares == approx(np.array([0.875, 0.625, 0.375, 0.145, 0.1, 0.1]) / 2.22, abs=0.02)


@given(st.integers(1, 300), st.floats(0.01, 1000))
def test_an_ages_share_of_the_draws_is_its_share_of_the_weights(stored, horizon):
    drawn = np.bincount(recent_ages((np.arange(100_000) + 0.5) / 100_000, stored, horizon), minlength=stored)
    within_ages = np.arange(stored)[:, None] + (np.arange(1000) + 0.5) / 1000
    weights = np.maximum(0.1, 1 - within_ages / horizon).mean(axis=1)
    assert drawn / 100_000 == approx(weights / weights.sum(), abs=1e-3)
