from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pytest import approx

from oarlock.agents.ddpg import DeterministicActorCritic
from oarlock.agents.off_policy.method import Keys
from oarlock.agents.sac import SoftActorCritic
from oarlock.core import seeds
from oarlock.core.settings import build
from oarlock.core.types import ActionShape
from oarlock.entry.config import load_config
from oarlock.maths.distributions import Gaussian, SquashedGaussian
from oarlock.maths.losses import quantile_huber
from oarlock.networks.critics import cautious
from oarlock.replay.sampling import Transitions

OBS = {"vector": np.ones((1, 3), np.float32)}
PARAMS = {"actor": 0, "critic": 0, "temperature": {"log_alpha": jnp.log(0.2)}}


def keys(n, purpose="test"):
    return seeds.as_keys(seeds.key_data(0, purpose, np.arange(n)))


def method(agent, *typed):
    config = load_config([f"agent={agent}", "tuned=none", "agent.network.hidden=[64]", *typed], 1)["agent"]
    settings = build({key: value for key, value in config.items() if key != "name"}, "agent")
    return (SoftActorCritic if "sac" in config["_target_"] else DeterministicActorCritic)(settings, ActionShape(2))


def with_worked_numbers(agent, *typed):
    """The critics say -4 and -5, and SAC's actor draws an action of log-probability -1.5."""
    worked, action = method(agent, *typed), jnp.full((1, 2), 0.5)
    drawn = SimpleNamespace(sample_with_log_prob=lambda _: (action, jnp.array([-1.5])))
    worked.actor = SimpleNamespace(apply=lambda *_: drawn if isinstance(worked, SoftActorCritic) else action)
    worked.critics = lambda *_: jnp.array([-4.0, -5.0]).reshape(2, 1, 1)
    return worked


def inputs(discount=0.98):
    batch = Transitions(OBS, np.zeros((1, 2)), np.array([-1.0]), np.array([discount]), OBS)
    return batch, Keys(*(keys(1, use) for use in Keys._fields))


def test_squashed_gaussian():
    action, log_prob = SquashedGaussian(Gaussian(np.zeros((2, 1)), np.zeros(1))).from_noise(np.array([[0.5], [50]]))
    assert (action[0, 0], log_prob[0]) == approx((0.462117, -0.803710), abs=1e-5)
    assert np.isfinite(log_prob[1])


@pytest.mark.parametrize(("agent", "discount", "target"), [("sac", 0.98, -5.606), ("sac", 0, -1), ("td3", 0.98, -5.9)])
def test_targets(agent, discount, target):
    loss, statistics = with_worked_numbers(agent).critic_loss(PARAMS, PARAMS, *inputs(discount))
    assert statistics["target_mean"][0] == approx(target)
    assert loss[0] == approx(((target + 4) ** 2 + (target + 5) ** 2) / 4, rel=1e-4)


@pytest.mark.parametrize(
    ("agent", "loss"), [(["sac"], 4.7), (["droq"], 4.2), (["td3"], 4), (["ddpg", "agent.action_penalty=2"], 5.5)]
)
def test_actor_losses(agent, loss):
    assert with_worked_numbers(*agent).actor_loss(PARAMS, *inputs())[1]["actor_loss"][0] == approx(loss)


def test_too_much_entropy_lowers_the_temperature():
    sac = with_worked_numbers("sac")
    assert sac.actor_loss(PARAMS, *inputs())[1]["temperature_loss"][0] == approx(0.7)
    slope = jax.grad(lambda t: sac.actor_loss(PARAMS | {"temperature": t}, *inputs())[0][0])(PARAMS["temperature"])
    assert slope["log_alpha"] == approx(0.7)


@pytest.mark.parametrize("agent", ["sac", "ddpg"])
def test_each_loss_trains_only_its_own_parameters(agent):
    real = method(agent)
    params = jax.jit(real.initialize)(keys(1)[0], OBS)

    def trained(loss):
        gradient = jax.jit(jax.grad(lambda p: loss(p)[0].sum()))(params)
        return {part for part, tree in gradient.items() if any(np.any(x) for x in jax.tree.leaves(tree))}

    assert trained(lambda p: real.critic_loss(p, params, *inputs())) == {"critic"}
    assert trained(lambda p: real.actor_loss(p, *inputs())) == params.keys() - {"critic"}


def test_quantiles():
    assert cautious(jnp.array([[[1.0, 2, 3]], [[0, 8, 9]]]), dropped=1).tolist() == [[0, 1, 2, 3]]
    # Levels 1/4 and 3/4 with errors 0.5 and -2.5: (0.25 * 0.125 + 0.25 * 2) / 2.
    assert quantile_huber(jnp.array([[0.0, 3.0]]), jnp.array([[0.5]]))[0] == approx(0.265625)


def test_dropout_differs_between_members_and_rows():
    critics = method("droq", "agent.critic_dropout=0.3").critics
    params = jax.jit(critics.init)(keys(1)[0], OBS, None)
    twins = jax.tree.map(lambda weight: jnp.stack([weight[0]] * 2), params)
    assert len(np.unique(jax.jit(critics)(twins, {"vector": np.ones((3, 3))}, None, keys(3)))) == 6


def test_noise_is_drawn_per_dimension_correlated_in_time_and_fresh_in_each_episode():
    ddpg, n = method("ddpg", "agent.noise_correlation=0.8"), 4000
    params = {"actor": jax.jit(ddpg.actor.init)(keys(1)[0], OBS), "normalizer": {}}
    act, obs = jax.jit(lambda *a: ddpg.policy.act(*a, False)), {"vector": np.ones((n, 3))}
    before, carry, _ = act(params, ddpg.policy.initial_carry(n), obs, np.ones(n, bool), keys(n, "a"))
    after, fresh = (act(params, carry, obs, np.full(n, first), keys(n, "b"))[0] for first in (False, True))
    correlations = np.corrcoef([before[:, 0], before[:, 1], after[:, 0], fresh[:, 0]])[0, 1:]
    assert correlations.tolist() == approx([0, 0.8, 0], abs=0.05)
    assert np.std(after, axis=0).tolist() == approx([0.1, 0.1], abs=0.01)
    warming = act(params | {"warming_up": True}, carry, obs, np.ones(n, bool), keys(n))[0]
    assert np.quantile(warming, [0, 0.25, 1]).tolist() == approx([-1, -0.5, 1], abs=0.03)
