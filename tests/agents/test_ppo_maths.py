"""PPO's loss on worked numbers."""

import jax.numpy as jnp
import numpy as np
import pytest
from pytest import approx

import jobs
from oarlock.extend import Categoricals, OnPolicyBatch, Outputs, Rollout

ENTROPY = 0.562335  # of the policy (1/4, 3/4)


def ppo(*settings):
    return jobs.learner("agent.network.hidden=[]", *settings).method


def loss_of(method):
    """Two steps in which the old policy was (1/2, 1/2), so that the ratios are 1.5 and 0.5."""
    distribution = Categoricals(jnp.log(jnp.array([[[0.25, 0.75]]] * 2)))
    outputs = Outputs(distribution, value=np.array([2.0, 0]), actor_features=None, critic_features=None, carry=())
    batch = OnPolicyBatch(*[None] * len(OnPolicyBatch._fields))._replace(
        action=np.array([[1], [0]]),
        old_log_prob=np.log([0.5, 0.5]),
        old_value=np.array([1.0, 0]),
        advantage=np.array([2.0, 1]),
        value_target=np.array([3.0, -2]),
    )
    return method.loss({}, outputs, batch)


def test_the_whole_loss():
    loss = loss_of(ppo("agent.clip=0.2", "agent.value_weight=0.5", "agent.entropy_weight=0.1"))
    # The first step's gain is clipped at a ratio of 1.2. The second has moved the wrong way, so it is not clipped.
    policy_loss, value_loss = np.array([-1.2 * 2, -0.5 * 1]), np.array([0.5 * 1**2, 0.5 * 2**2])
    np.testing.assert_allclose(loss.value, policy_loss + 0.5 * value_loss - 0.1 * ENTROPY, rtol=1e-5)


def test_the_metrics():
    metrics = loss_of(ppo("agent.clip=0.2")).metrics
    assert metrics["kl"].tolist() == approx([0.5 - np.log(1.5), -0.5 - np.log(0.5)], 1e-5)
    assert metrics["entropy"].tolist() == approx([ENTROPY] * 2, 1e-5) and metrics["clip_fraction"].all()


@pytest.mark.parametrize(("clip", "advantage", "loss"), [(0.2, 2, -2.4), (0.6, 2, -3), (0.2, -2, 3)])
def test_clipping_takes_away_gains_but_no_losses(clip, advantage, loss):
    assert ppo(f"agent.clip={clip}").policy_loss(1.5, advantage) == approx(loss)


@pytest.mark.parametrize(("value_clip", "loss"), [("null", 0.5 * (3 - 2) ** 2), (0.2, 0.5 * (3 - 1.2) ** 2)])
def test_a_value_that_moves_past_its_clip_gains_nothing(value_clip, loss):
    assert ppo(f"agent.value_clip={value_clip}").value_loss(2.0, 1.0, 3.0) == approx(loss)


@pytest.mark.parametrize(("floor", "cost"), [(1, 1 - ENTROPY), (0.5, 0)])
def test_entropy_below_the_floor_costs_the_difference(floor, cost):
    added = loss_of(ppo(f"agent.entropy_floor={floor}")).value - loss_of(ppo()).value
    assert added.tolist() == approx([cost] * 2, abs=1e-5)


def test_advantages_follow_gamma_and_lambda():
    reward, value, next_value = np.array([[1, 0, 2], [0.5, 1, 1.5], [1, 1.5, 2]])
    rollout = Rollout(*[np.zeros(3, bool)] * len(Rollout._fields))._replace(reward=reward)
    advantage = ppo("agent.gamma=0.9", "agent.gae_lambda=0.8").advantages(rollout, value, next_value)
    assert advantage.tolist() == approx([2.84432, 2.006, 2.3], abs=1e-5)


def test_a_fresh_policy_has_the_initial_deviation():
    assert np.exp(jobs.learner("agent.initial_std=0.25").weights()["actor"]["params"]["log_std"]) == approx(0.25)
