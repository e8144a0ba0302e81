import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pytest import approx

import jobs
import oarlock
from jobs import rows
from oarlock import OarlockError
from oarlock.core import seeds
from oarlock.core.progress import Progress
from oarlock.extend import OffPolicyBatch
from oarlock.maths.categorical import Support
from oarlock.networks.critics import CategoricalCritics
from oarlock.optim.optimizer import projected

OBS = {"vector": np.ones((1, 4), np.float32)}
SMALL = ("agent.network.hidden=[8]", "agent.buffer_size=8")


def keys(n):
    return seeds.as_keys(seeds.key_data(0, "test", np.arange(n)))


def loss_of(method, trained, target, next_obs=OBS, reward=1.0, discount=0.5):
    """Of one step with the action 0. The stand-ins for the critics give out their own weights."""
    streams = dict.fromkeys(method.key_streams, keys(1))
    batch = OffPolicyBatch(OBS, np.zeros((1, 1), int), np.array([reward]), np.array([discount]), next_obs, streams)
    params = {"critic": jnp.array(trained, float)[None, None], "epsilon": 0.0}
    return method.critic_loss(params, {"critic": jnp.array(target, float)[None, None]}, batch)


@pytest.mark.parametrize(
    ("typed", "mask", "error", "loss"),
    [
        ([], None, 3.5, 3),  # the target critic's best is 7, so y = 4.5
        (["agent.huber_delta=null"], None, 3.5, 3.5**2 / 2),
        (["agent.double_q=true"], None, 0.5, 0.125),  # the trained critic prefers the action that is worth 1
        ([], [1, 1, 0], 1, 0.5),
        (["agent.double_q=true"], [1, 0, 1], 3.5, 3),
    ],
)
def test_the_target_and_the_loss(typed, mask, error, loss):
    method = jobs.learner("agent=dqn", *SMALL, *typed, env="CartPole-v1").method
    method.critics = lambda weights, *_, keys: weights
    result = loss_of(method, [1, 6, 3], [2, 1, 7], OBS | ({"action_mask": np.array([mask])} if mask else {}))
    assert (result.metrics["td_error"].item(), result.value.item()) == approx((error, loss))


def test_the_categorical_loss_is_the_divergence_from_the_projected_distribution_of_the_chosen_action():
    method = jobs.learner("agent=rainbow", *SMALL, env="CartPole-v1").method

    class Given(CategoricalCritics):
        def logits(self, weights, *_, **__):
            return jnp.log(weights)

    method.critics = Given(None, 1, 2, support=Support(0, 2, 3))
    trained, target = [[0.5, 0.25, 0.25], [0.1, 0.1, 0.8]], [[0.01, 0.01, 0.98], [0.2, 0.4, 0.4]]
    # The second action's atoms move to 1, 1.5 and 2, which gives (0, 0.4, 0.6).
    result = loss_of(method, trained, target)
    assert result.value.item() == result.metrics["td_error"].item() == approx(0.4 * np.log(1.6) + 0.6 * np.log(2.4))
    assert result.metrics["target_mean"].item() == approx(1.6)


@pytest.mark.parametrize("atoms", [1, 5])
def test_the_mean_of_a_dueling_critics_outputs_is_its_value_stream(atoms):
    agent = jobs.learner("agent=dqn", "agent.dueling=true", f"agent.atoms={atoms}", *SMALL, env="CartPole-v1")
    weights, critics = agent.weights()["critic"], agent.method.critics
    weights["params"]["value_head"] = {"kernel": np.zeros((1, 8, atoms)), "bias": np.arange(3.0, 3 + atoms)[None]}
    outputs = (critics.logits(weights, OBS) if atoms > 1 else critics(weights, OBS))[0, 0].reshape(2, atoms)
    assert outputs.mean(axis=0) == approx(np.arange(3, 3 + atoms)) and np.all(outputs[0] != outputs[1])
    assert not np.allclose(*(weights["params"][name]["Dense_0"]["kernel"] for name in ("torso", "value_torso")))


def test_projection_reaches_both_dueling_streams():
    weights = jobs.learner("agent=rainbow", *SMALL, env="CartPole-v1").weights()["critic"]
    for name in ("torso", "value_torso"):
        assert np.linalg.norm(projected(weights)["params"][name]["Dense_0"]["kernel"], axis=-2) == approx(1)


def test_epsilon_falls_linearly_and_its_share_of_the_actions_is_random_but_legal():
    agent = jobs.learner("agent=dqn", *SMALL, "agent.final_epsilon=0.2", "agent.warmup_steps=10", env="Taxi-v4")
    obs = {"vector": np.zeros((4000, 500), np.float32), "action_mask": np.tile([1.0, 0, 1, 0, 0, 0], (4000, 1))}
    act = jax.jit(
        lambda params, greedy: agent.policy.act(params, (), obs, None, keys(4000), greedy)[0], static_argnums=1
    )
    (greedy,) = np.unique(act(agent.weights(), True))
    for step, epsilon in ((9, 1), (50, 0.6), (100, 0.2), (900, 0.2)):
        actions = act(agent.policy_params(Progress(1000, 1000, timesteps=step)), False)
        assert set(np.unique(actions)) == {0, 2} and np.mean(actions != greedy) == approx(epsilon / 2, abs=0.02)


@pytest.mark.parametrize(
    ("env", "typed", "message"),
    [
        ("Pendulum-v1", [], "DQN cannot drive the actions Box.*Use agent=sac"),
        (
            "toys:Guess-v0",
            ["+env.kwargs.actions=grid"],
            "DQN cannot drive the actions MultiDiscrete(.|\n)*Use agent=ppo",
        ),
        ("CartPole-v1", ["agent.quantiles=5"], "DQN has no quantiles"),
        (
            "CartPole-v1",
            ["agent.atoms=5", "agent.method=oarlock.extend.DeepQLearning"],
            "agent.atoms must be above 1 if",
        ),
    ],
)
def test_what_dqn_cannot_do_is_refused(env, typed, message):
    with pytest.raises(OarlockError, match=message):
        jobs.train("run", "agent=dqn", f"env={env}", *typed)


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["dqn", "rainbow"])
def test_learns_to_flip_bits_in_hindsight_and_its_model_acts_and_has_values(agent):
    typed = "env=oarlock/BitFlip-v0", "+env.kwargs.bits=7", "total_steps=4000", "agent.network.hidden=[64]"
    typed += ("agent.atoms=11", "agent.n_step=1") * (agent == "rainbow")
    run = jobs.learn("run", f"agent={agent}", *typed, "eval.episodes=50")
    assert rows(run)[-1]["success_rate"] > 0.9
    policy, (obs, _) = oarlock.load_policy(run), gymnasium.make("oarlock/BitFlip-v0", bits=7).reset(seed=0)
    obs["desired_goal"] = obs["achieved_goal"] ^ np.int8([0, 1, 0, 0, 0, 0, 1])
    assert policy.act(obs) in (1, 6) and policy.value(obs) == approx(-1, abs=0.5) and policy.q_value(obs, 0) < -1.5
