"""Looking inside a loaded model."""

import shutil
from pathlib import Path

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from pytest import approx

import jobs
import oarlock
from jobs import TINY_OFF_POLICY, TINY_PPO
from oarlock import OarlockError
from oarlock.entry.config.loading import load_config
from oarlock.learners.algorithm import build_algorithm
from oarlock.maths.distributions import Gaussian, SquashedGaussian
from oarlock.policies.loaded import SavedPolicy
from oarlock.policies.saved import SavedModel

HARVEST = "env=unregistered:Harvest", "agent.gamma=0.9", "agent.network.hidden=[32,32]", "agent.learning_rate=3e-3"
OFF_POLICY = "total_steps=3000", "agent.warmup_steps=500", "agent.batch_size=64", "agent.tau=0.05"
STEPS_LEFT = np.arange(1, 6)


def best_value(steps_left):
    return 20 * (1 - 0.9**steps_left) / (1 - 0.9)


def trained(*settings, tiny=TINY_PPO):
    return oarlock.load_policy(jobs.train("run", *tiny, "total_steps=128", *settings))


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        ["agent=ppo", "total_steps=16384", "agent.rollout_steps=32"],
        ["agent=sac", *OFF_POLICY, "agent.temperature=0.1"],
        ["agent=sac", "preset=fast", *OFF_POLICY, "agent.n_step=1"],  # longer returns hold older actions' rewards
        ["agent=ddpg", *OFF_POLICY],
    ],
    ids=lambda settings: " ".join(settings[:2]),
)
def test_values_are_within_a_tenth_of_the_known_ones(settings):
    policy = oarlock.load_policy(jobs.learn("run", *HARVEST, *settings))
    assert policy.value(STEPS_LEFT, batch=True) == approx(best_value(STEPS_LEFT), rel=0.1)
    for action in () if "agent=ppo" in settings else (0.5, 2.0, 4.0):
        known = 10 + 2.5 * action + 0.9 * best_value(STEPS_LEFT - 1)
        assert [policy.q_value(left, [action]) for left in STEPS_LEFT] == approx(known, rel=0.1)


@pytest.mark.parametrize(("mean", "log_std"), [(0.0, -3.0), (0.7, -0.5), (-0.3, 0.3)])
def test_a_squashed_gaussians_density_and_entropy_match_a_sum_over_its_actions(mean, log_std):
    actions = np.tanh(np.linspace(-6.5, 6.5, 20_001))
    distribution = SquashedGaussian(Gaussian(jnp.array([[mean]]), jnp.array([[log_std]])))
    log_density = np.asarray(distribution.log_prob(actions[:, None]), float)
    assert np.trapezoid(np.exp(log_density), actions) == approx(1, abs=2e-3)
    assert -np.trapezoid(np.exp(log_density) * log_density, actions) == approx(distribution.entropy().item(), abs=5e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "tiny", "span"), [("ppo", TINY_PPO, (-12, 16)), ("sac", TINY_OFF_POLICY, (0, 4))])
def test_a_density_is_in_the_environments_units(agent, tiny, span):
    policy = trained(f"agent={agent}", "env=unregistered:Harvest", tiny=tiny)
    actions = np.linspace(*span, 4001)
    log_density = policy.log_prob([3] * len(actions), actions[:, None], batch=True)
    assert np.trapezoid(np.exp(log_density), actions) == approx(1, abs=0.01)
    assert -np.trapezoid(np.exp(log_density) * log_density, actions) == approx(policy.entropy(3), abs=0.03)
    drawn = policy.act([3] * 4000, greedy=False, batch=True)
    assert np.mean(drawn < 1.5) == approx(np.trapezoid(np.exp(log_density) * (actions < 1.5), actions), abs=0.03)


@pytest.mark.slow
def test_discrete_probabilities_obey_the_mask_and_each_action_has_a_q_value():
    policy = trained("agent=sac", "env=Taxi-v4", tiny=TINY_OFF_POLICY)
    observation, info = gymnasium.make("Taxi-v4").reset(seed=0)
    batch = [observation] * 6, range(6), [info] * 6
    probabilities, q = np.exp(policy.log_prob(*batch, batch=True)), policy.q_value(*batch, batch=True)
    assert probabilities.sum() == approx(1) and (probabilities > 0).tolist() == (info["action_mask"] == 1).tolist()
    assert policy.value(observation, info) == approx(q[policy.act(observation, info)]) and len(set(q)) == 6
    observations, infos = gymnasium.make_vec("Taxi-v4", 5).reset(seed=0)
    assert infos["action_mask"][range(5), policy.act(observations, infos, batch=True)].all()
    with pytest.raises(OarlockError, match="6 is none of its values"):
        policy.q_value(observation, 6, info)


@pytest.mark.slow
def test_a_nested_batch_gives_what_its_rows_give():
    policy = trained("env=toys:Guess-v0", "+env.kwargs.actions=grid")
    envs = gymnasium.make_vec("toys:Guess-v0", 3, actions="grid")
    observations, _ = envs.reset(seed=0)
    rows = list(gymnasium.vector.utils.iterate(envs.observation_space, observations))
    actions = policy.act(observations, batch=True)
    assert envs.action_space.contains(actions) and actions.tolist() == [policy.act(row).tolist() for row in rows]
    for batch in (observations, rows):
        assert policy.value(batch, batch=True) == approx([policy.value(row) for row in rows], rel=1e-4)
        assert policy.log_prob(batch, actions, batch=True) == approx([*map(policy.log_prob, rows, actions)], rel=1e-4)


@pytest.mark.slow
def test_looking_reads_the_memory_and_leaves_it_alone():
    policy = trained("agent.memory=gru", "agent.memory_size=4", "agent.segment_steps=4", "env=unregistered:Harvest")
    fresh = policy.value(3)
    policy.act(5)
    assert policy.value(3) == policy.value(3) != fresh
    policy.act([5, 5], batch=True)
    assert policy.value([3, 3], batch=True) == approx([policy.value(3)] * 2, rel=1e-4)
    policy.reset(rows=[True, False])
    assert policy.value([3, 3], batch=True) == approx([fresh, policy.value(3)], rel=1e-4)
    restarted = policy.act([3, 3], batch=True)
    going_on = policy.act(3)
    policy.reset()
    assert restarted == approx(np.array([policy.act(3), going_on]), abs=1e-6) and restarted[0] != restarted[1]


def test_a_mistake_is_named():
    policy = trained("env=Pendulum-v1")
    observations = np.zeros((2, 3), np.float32)
    for call, message in [
        (lambda: policy.q_value(observations[0], [0]), r"no critic of actions.* Use value\(observation\)"),
        (lambda: policy.value(observations), "pass batch=True"),
        (lambda: policy.act(observations[0], batch=True), "one row of the batch"),
        (lambda: policy.log_prob(observations, [[0]], batch=True), "has 1 actions, where it needs 2"),
        (lambda: policy.log_prob(observations[0], [0, 1]), "does not fit the space"),
        (lambda: policy.entropy(3, batch=True), "must be a list, or arrays"),
    ]:
        with pytest.raises(OarlockError, match=message):
            call()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sac", "sac_her", "sac_images", "ddpg", "tqc", "droq"])
def test_the_critics_of_a_released_model_are_found_from_its_weights(name, monkeypatch):
    release = shutil.copytree(jobs.ROOT / "tests/releases/2eebe0d", Path("release").absolute())
    monkeypatch.syspath_prepend(release)
    old = SavedModel(release / "runs" / name / "models/final")
    settings = build_algorithm(load_config([f"run_dir={release}/runs/{name}", "resume=true"], 1)["agent"])
    critics = old.q_function().critics
    assert (critics.torso, critics.members) == (settings.critic_torso(), settings.critics)
    assert np.isfinite(SavedPolicy(old).value(old.observations.space.sample(), {}))
