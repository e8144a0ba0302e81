import gymnasium
import jax
import numpy as np
import pytest
from pytest import approx

import jobs
import oarlock
from jobs import rows
from oarlock import OarlockError
from oarlock.core.progress import Progress
from oarlock.core.slots import Slots
from oarlock.core.stopwatch import Stopwatch
from oarlock.envs.episodes import Plan
from oarlock.rollout.backends import open_collector

SMALL = (
    *("agent.network.hidden=[]", "agent.memory_size=3", "agent.segment_steps=4", "agent.batch_size=400"),
    *("agent.rollout_steps=1", "agent.warmup_steps=0", "env.count=2", "agent.normalize_observations=false"),
)


def played(*typed, env, steps=30):
    """An agent that has stored some steps, and what its memory gave for the `obs` and the `next_obs` of each."""
    agent = jobs.learner(*SMALL, *typed, env=env)
    plan, params = Plan(agent.context.task, 0), agent.policy_params(Progress(1, 1))
    collector = open_collector(plan, Slots(2), agent.policy, agent.info_fields, Stopwatch(), 1, lambda: None)
    remember = jax.jit(lambda carry, obs, first: agent.policy.inputs(params, carry, obs, first)[1]["memory"])
    before, after = [], []
    for _ in range(steps):
        agent._experience.replay.add(rollout := collector.collect(params, 1))
        obs, next_obs = jax.tree.map(lambda x: x[0].copy(), (rollout.obs, rollout.next_obs))
        before.append(np.array(remember(rollout.carry, obs, rollout.first[0])))
        after.append(np.array(remember(collector._carry, next_obs, np.zeros(2, bool))))
    return agent, np.array(before), np.array(after)


def encoded(agent, drawn, params, field):
    batch = agent._update.batch(jax.tree.map(lambda x: x[0], drawn), {"normalizer": {}})
    return agent.method.encode(params, getattr(batch, field))


@pytest.mark.parametrize(
    ("env", "typed"),
    [
        ("CartPole-v1", ["agent=dqn", "agent.memory=lstm", "agent.burn_in_steps=0", "agent.buffer_size=40"]),
        ("Pendulum-v1", ["agent=td3", "agent.memory=gru", "agent.burn_in_steps=2", "+env.kwargs.max_episode_steps=7"]),
        ("toys:Line-v0", ["agent=sac", "agent.memory=gru", "agent.stored_state=false", "agent.noise_hold_steps=3"]),
        ("oarlock/Catch-v0", ["agent=sac", "agent.memory=gru"]),
    ],
)
def test_the_memory_in_an_update_is_the_one_that_the_agent_had_when_it_acted(env, typed):
    agent, before, after = played(*typed, "agent.n_step=3", env=env)
    drawn = agent._experience.draw(0, 1, Progress(1, 1))
    ((sample,), buffer) = agent._experience._samples, agent._experience.replay.sampler.buffer
    step, column = sample.step[0], sample.rows.column[0]
    # The start of the oldest episode has left the buffer, and so its memory starts afresh at the oldest step.
    is_whole = (buffer.episode_of(column, step)[0] > buffer.oldest) | (buffer.oldest == 0)
    counts = drawn.valid[0] & is_whole
    last = np.minimum(step + 2, buffer.episode_of(column, step)[1])
    assert counts.sum() > 100 and (last - step)[counts].min() == 0 < before.std()
    for field, expected in (("obs", before[step, column]), ("next_obs", after[last, column])):
        np.testing.assert_allclose(
            encoded(agent, drawn, agent.weights(), field)["memory"][counts], expected[counts], atol=1e-5
        )


def test_no_gradient_passes_through_the_burn_in_or_into_an_earlier_episode():
    typed = "agent=sac", "agent.memory=gru", "agent.burn_in_steps=2", "+env.kwargs.max_episode_steps=5"
    agent, _, _ = played(*typed, env="Pendulum-v1")
    drawn = agent._experience.draw(0, 1, Progress(1, 1))

    def last_memories(history_obs):
        changed = drawn._replace(history=drawn.history._replace(obs=history_obs))
        return encoded(agent, changed, agent.weights(), "obs")["memory"][3::4].sum()

    matters = np.abs(jax.grad(last_memories)(drawn.history.obs)["vector"][0]).sum(axis=-1) > 0
    later_start = np.flip(np.flip(drawn.history.first[0], 1).cumsum(axis=1), 1) - drawn.history.first[0] > 0
    np.testing.assert_array_equal(matters, ~later_start & (np.arange(6) >= 2))


def test_segments_cover_all_steps_alike_and_stay_within_the_stored_ones():
    agent, _, _ = played("agent=sac", "agent.memory=gru", "agent.buffer_size=40", env="toys:Counter-v0")
    drawn = agent._experience.draw(0, 50, Progress(1, 1))
    steps = drawn.transitions.obs["vector"][..., 0].astype(int)
    counts = np.bincount(steps[drawn.valid])
    assert len(counts) == 30 and not counts[:10].any() and counts[13:27] == approx(1000, rel=0.1)
    assert np.all(np.diff(steps.reshape(-1, 4))[drawn.valid.reshape(-1, 4).all(axis=1)] == 1)


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("agent.batch_size=10", "batch_size=10 must be a multiple of agent.segment_steps=4"),
        ("agent.method=methods.OnlyCritics", "needs a loss of the method that has memory in `trains`"),
        ("agent.method=methods.Rebuilding", "encode takes batch.obs or batch.next_obs unchanged"),
    ],
)
def test_what_cannot_have_a_memory_is_refused(typed, message):
    with pytest.raises(OarlockError, match=message):
        jobs.train("run", "agent=sac", "tuned=none", *SMALL, "agent.memory=gru", typed)


CUE = (
    *("env=toys:Cue-v0", "total_steps=4000", "agent.warmup_steps=400", "agent.network.hidden=[32]", "agent.tau=0.05"),
    *("agent.target_every=1", "agent.rollout_steps=8", "agent.batch_size=64", "agent.updates_per_step=0.25"),
    *("agent.learning_rate=3e-3", "agent.memory_size=16", "agent.segment_steps=8", "agent.burn_in_steps=2"),
    *("eval.episodes=50", "video.enabled=false"),
)


@pytest.mark.slow
@pytest.mark.parametrize(
    "typed",
    [
        ["agent=sac", "agent.memory=gru", "agent.temperature=0.1"],
        ["agent=td3", "agent.memory=lstm", "agent.noise_std=0.5", "agent.action_penalty=0.1"],
        ["agent=dqn", "agent.memory=gru", "+env.kwargs.discrete=true"],
    ],
)
def test_a_memory_learns_to_keep_a_cue_and_its_model_does_too(typed):
    run = jobs.learn("run", *CUE, *typed)
    assert rows(run)[-1]["reward"] == 1  # without a memory, it would be about 0
    policy, env = oarlock.load_policy(run), gymnasium.make("toys:Cue-v0", discrete="agent=dqn" in typed)
    for seed in range(4):
        obs, _ = env.reset(seed=seed)
        policy.reset()
        for _ in range(4):
            value = policy.value(obs)
            obs, reward, *_ = env.step(policy.act(obs))
        assert reward == 1 and value > 0.6
    assert "is exported" in jobs.cli("export", run, "--onnx", "policy.onnx")
