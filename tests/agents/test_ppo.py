import logging
from pathlib import Path

import jax
import numpy as np
import pytest

import jobs
import oarlock
from jobs import TINY_PPO, rows, train, weights
from toys import ACTION_SPACES, Guess


@pytest.mark.slow
def test_learns_cartpole():
    assert rows(jobs.learn("run", "env=CartPole-v1", "total_steps=4e4", "eval.episodes=8"))[-1]["reward"] >= 475


@pytest.mark.slow
@pytest.mark.parametrize("actions", ACTION_SPACES)
def test_learns_every_kind_of_action_and_the_saved_policy_agrees(actions):
    settings = ("env=toys:Guess-v0", f"+env.kwargs.actions={actions}", "agent.learning_rate=0.01", "agent.epochs=4")
    run = train("run", *TINY_PPO, *settings, "total_steps=5120", "eval.episodes=16", "video.enabled=false")
    assert rows(run)[-1]["success_rate"] == 1
    env, policy = Guess(actions), oarlock.load_policy(run)
    obs, info = env.reset(seed=1)
    assert env.step(policy.act(obs))[4]["success"]
    assert env.action_space.contains(policy.act(obs, info=info, greedy=False))


@pytest.mark.slow
def test_ranks_do_not_change_the_experiment():
    # The 20 rows of a minibatch come unevenly from 8 slots, which lie unevenly on 3 ranks.
    uneven = ["agent.rollout_steps=25", "agent.minibatch_size=20", "agent.epochs=2", "agent.learning_rate=1e-3"]
    uneven += ["+env.kwargs.max_episode_steps=30", "total_steps=600", "log.every=200"]
    # All ranks must stop their epochs together, though their episodes differ in length.
    stopping = [*TINY_PPO, "env=CartPole-v1", "agent.target_kl=0.002", "agent.epochs=30", "agent.learning_rate=4e-3"]
    stopping += ["agent.recompute_advantages=true", "agent.value_clip=0.2", "total_steps=384"]
    stopping += ["env.backend=process", "env.workers=1"]
    pixels = [*TINY_PPO, "env=toys:Spot-v0", "agent.rollouts_on_host=true", "total_steps=128"]
    compiled = [*TINY_PPO, "env=jax_toys:Counter", "env.backend=jax", "+env.kwargs.ends_at=7", "total_steps=256"]
    jobs.assert_same_on_any_ranks(uneven, stopping, pixels, compiled, on_2=0)  # test_order.py has 2 ranks
    assert 3 * 4 < rows("on_3/1")[-1]["grad_steps"] < 3 * 4 * 30


@pytest.mark.slow
def test_the_same_command_gives_the_same_bits_with_or_without_evaluation_and_video():
    plain = train("plain", *TINY_PPO, "total_steps=512", ranks=2)
    watched = train(
        "watched", *TINY_PPO, "total_steps=512", "eval.episodes=3", "eval.every=128", "video.every=256", ranks=2
    )
    assert len(list(watched.glob("videos/*.mp4"))) == 2
    np.testing.assert_array_equal(weights(watched), weights(plain))
    assert not np.array_equal(weights(train("other", *TINY_PPO, "total_steps=512", "seed=1")), weights(plain))


def test_the_policy_has_not_moved_before_the_first_update():
    run = train("run", *TINY_PPO, "agent.learning_rate=0", "total_steps=384")
    assert rows(run)[-1]["train/kl"] < 1e-9


def test_the_rate_follows_the_global_step():
    run = train("run", *TINY_PPO, "agent.learning_rate=0.004", "total_steps=384", "schedule_steps=512", "log.every=1")
    assert [row["train/learning_rate"] for row in rows(run)] == pytest.approx([0.004, 0.003, 0.002])


def test_a_minibatch_of_one_and_a_constant_feature_give_no_nan():
    run = train("run", *TINY_PPO, "env=toys:Counter-v0", "agent.minibatch_size=1", "total_steps=256")
    assert np.isfinite(weights(run)).all()
    assert rows(run)[-1]["grad_steps"] == 512


def test_sizes_are_rounded_with_a_log_line():
    run = train("run", *TINY_PPO, "agent.minibatch_size=30", "total_steps=200")
    assert (rows(run)[-1]["timesteps"], rows(run)[-1]["grad_steps"]) == (256, 16)
    assert "minibatch_size is adjusted from 30 to 32" in Path("run/train.log").read_text()
    assert "total_steps is rounded up to 256" in Path("run/train.log").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(("env", "acting"), [("Pendulum-v1", "jit(_pure_steps)"), ("toys:Counter-v0", "jit(_act)")])
def test_nothing_is_compiled_after_the_first_iteration(env, acting, caplog):
    jax.clear_caches()
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        train("run", *TINY_PPO, f"env={env}", "total_steps=512")
    compiled = [
        record.getMessage().split()[1] for record in caplog.records if record.getMessage().startswith("Compiling")
    ]
    assert (compiled.count("jit(update)"), compiled.count(acting)) == (1, 1)
