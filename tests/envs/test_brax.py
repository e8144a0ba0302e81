"""Environments with Brax's interface. Whether PPO solves their tasks is for benchmarks/on_policy.py."""

import functools

import imageio_ffmpeg
import jax
import numpy as np
import pytest

import jobs
import oarlock
from jobs import TINY_PPO, rows, train
from oarlock import OarlockError

HIDDEN = ("jax_toys:Hidden", "env.backend=jax")


@pytest.mark.parametrize(
    ("kwargs", "length", "terminated"),
    [("{}", 4, False), ("{height:2.5}", 3, True), ("{max_episode_steps:2}", 2, False), ("{repeats:2}", 2, False)],
)
def test_episodes_end_by_our_time_limit_and_each_begins_afresh(kwargs, length, terminated):
    collector = jobs.collector(*HIDDEN, f"+env.kwargs={kwargs}")
    rollout, repeats = collector.collect({}, 12), 1 + ("repeats" in kwargs)
    ends = np.arange(1, 13) % length == 0
    np.testing.assert_array_equal(rollout.terminated[:, 0], ends & terminated)
    np.testing.assert_array_equal(rollout.truncated[:, 0], ends & (not terminated))
    assert rollout.next_obs["vector"][length - 1, 0].max() >= length * repeats  # the last observation, not a reset's
    episodes = collector.envs.finished_episodes()
    assert len({episode.reward for episode in episodes}) == len(episodes) == 24 // length
    assert {episode.numbers["steps"] for episode in episodes} == {length * repeats}


def test_a_slots_state_is_one_array_however_many_the_simulator_has():
    """A checkpoint's list of arrays is limited to 100 MB, and a GPU has thousands of slots."""
    ours, theirs = jobs.collector(*HIDDEN), jobs.collector(*HIDDEN)
    ours.collect({}, 3)
    state = ours.envs.state()
    assert [len(jax.tree.leaves(slot)) for slot in state.slots] == [1, 1]
    theirs.envs.restore(state)
    jax.tree.map(functools.partial(np.testing.assert_array_equal, strict=True), theirs.envs.running, ours.envs.running)


@pytest.mark.slow
def test_only_the_critic_sees_the_privileged_state():
    typed = f"env={HIDDEN[0]}", HIDDEN[1], *TINY_PPO, "agent.learning_rate=0.02", "agent.gamma=0", "total_steps=2560"
    run = train("run", *typed, "log.every=256", "checkpoint.every=1280")
    assert rows(run)[-1]["train/explained_variance"] > 0.9
    policy, seen = oarlock.load_policy(run), {"state": np.ones(1, "f4")}
    assert policy.act(seen) == policy.act(seen | {"privileged_state": np.float32([3])})
    jobs.assert_resumes_exactly(run, 1280)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "kwargs"),
    [
        ("brax/inverted_pendulum", "backend:spring,max_episode_steps:6"),
        ("playground/CartpoleSwingup", "episode_length:6"),
    ],
)
def test_a_real_task_trains_is_filmed_and_resumes_exactly(env, kwargs):
    typed = f"env={env}", f"+env.kwargs={{{kwargs}}}", "env.count=2", "agent.rollout_steps=8", "agent.minibatch_size=16"
    run = train("run", *typed, "total_steps=32", "checkpoint.every=16", "eval.episodes=1", "agent.network.hidden=[]")
    assert rows(run)[-1]["train/length_max"] == 6
    _, first, *_, last = imageio_ffmpeg.read_frames(str(run / "videos/step_32.mp4"))
    assert first != last and np.frombuffer(last, "u1").std() > 5
    jobs.assert_resumes_exactly(run, 16)


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        (["env=brax/hoper"], "Brax has no hoper. Did you mean hopper"),
        (["env=playground/CartpoleBalanc"], "Playground has no CartpoleBalanc. Did you mean CartpoleBalance"),
        (["agent=sac", "env=brax/hopper"], "needs env.backend=jax"),
        (["env=playground/CartpoleBalance", "+env.kwargs.lenght=3"], "refuses env.kwargs.*lenght"),
        (["env=playground/CartpoleBalance", "+env.kwargs.impl=warp"], "only impl=jax"),
        (["env=jax_toys:Params", "env.backend=jax"], "or Brax's reset, step and action_size"),
    ],
)
@pytest.mark.slow
def test_a_mistake_is_named(typed, message):
    with pytest.raises(OarlockError, match=message):
        train("run", *typed)
