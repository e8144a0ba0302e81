"""The losses of SAC and DDPG on worked numbers. Stand-ins for the networks give what the docstrings state."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pytest import approx

import jobs
from oarlock import OarlockError
from oarlock.core import seeds
from oarlock.core.progress import Progress
from oarlock.extend import Categoricals, Gaussian, OffPolicyBatch, SquashedGaussian, truncated_quantiles
from oarlock.learners.objectives import total_loss
from oarlock.learners.off_policy.averaging import averaged
from oarlock.maths.losses import quantile_huber

OBS = {"vector": np.ones((1, 3), np.float32)}
PARAMS = {"actor": 0, "critic": 0, "temperature": {"log_alpha": jnp.log(0.2)}}


def keys(n, purpose="test"):
    return seeds.as_keys(seeds.key_data(0, purpose, np.arange(n)))


def learner(agent, *typed, env="Pendulum-v1"):
    return jobs.learner(f"agent={agent}", "agent.network.hidden=[64]", "agent.buffer_size=8", *typed, env=env)


def batch_for(method, discount=0.98, obs=OBS, action=0.0, rows=1):
    """Steps with a reward of -1."""
    streams = {name: keys(rows, name) for name in method.key_streams}
    return OffPolicyBatch(obs, np.full((rows, 1), action), -np.ones(rows), np.full(rows, discount), obs, streams)


def continuous(agent, *typed):
    """The critics say -4 and -5. The actor's action is 0.5, which in SAC has a log-probability of -1.5."""
    method, action = learner(agent, *typed).method, jnp.full((1, 1), 0.5)
    drawn = SimpleNamespace(sample_with_log_prob=lambda _: (action, jnp.array([-1.5])))
    method.actor = SimpleNamespace(apply=lambda *_: action if agent in ("ddpg", "td3") else drawn)
    method.critics = lambda *_: jnp.array([-4.0, -5.0]).reshape(2, 1, 1)
    return method


def discrete(*typed):
    """The policy is (1/4, 3/4), with an entropy of 0.562335. The critics say (1, 4) and (2, 3): at least (1, 3)."""
    method = learner("sac", *typed, env="CartPole-v1").method
    method.actor = SimpleNamespace(apply=lambda *_: Categoricals(jnp.log(jnp.array([[[0.25, 0.75]]]))))
    method.critics = lambda *_, keys: jnp.array([[[1.0, 4]], [[2, 3]]])
    return method


def actor_metrics(method):
    loss = method.actor_loss(PARAMS, PARAMS, batch_for(method))
    return {name: x.item() for name, x in loss.metrics.items()}


def test_squashed_gaussian():
    action, log_prob = SquashedGaussian(Gaussian(np.zeros((2, 1)), np.zeros(1))).from_noise(np.array([[0.5], [50]]))
    assert (action[0, 0], log_prob[0]) == approx((0.462117, -0.803710), abs=1e-5)
    assert np.isfinite(log_prob[1])


@pytest.mark.parametrize(
    ("agent", "discount", "target"),
    [
        (["sac"], 0.98, -1 + 0.98 * (-5 + 0.2 * 1.5)),
        (["sac"], 0, -1),
        (["sac", "agent.backup_entropy=false"], 0.98, -1 + 0.98 * -5),
        (["sac", "agent.learn_temperature=false", "agent.temperature=2"], 0.98, -1 + 0.98 * (-5 + 2 * 1.5)),
        (["td3"], 0.98, -1 + 0.98 * -5),
        (["td3", "agent.target_range=[-2,0]"], 0.98, -2),
    ],
)
def test_the_critics_regress_to_the_bellman_target(agent, discount, target):
    method = continuous(*agent)
    loss = method.critic_loss(PARAMS, PARAMS, batch_for(method, discount))
    assert loss.metrics["target_mean"][0] == approx(target)
    assert loss.value[0] == approx(((target + 4) ** 2 + (target + 5) ** 2) / 4, rel=1e-4)


@pytest.mark.parametrize(
    ("agent", "loss"),
    [
        (["sac"], 5 - 0.2 * 1.5),
        (["sac", "agent.backup_entropy=false"], 5 - 0.2 * 1.5),
        (["sac", "agent.actor_follows=mean"], 4.5 - 0.2 * 1.5),
        (["td3", "agent.actor_follows=first"], 4),
        (["ddpg", "agent.action_penalty=2"], 5 + 2 * 0.5**2),
    ],
)
def test_the_actors_loss(agent, loss):
    assert actor_metrics(continuous(*agent))["actor_loss"] == approx(loss)


@pytest.mark.parametrize(("target_entropy", "slope"), [("null", 0.2 * (1.5 + 1)), ("2", 0.2 * (1.5 - 2))])
def test_the_temperature_falls_while_the_entropy_is_above_its_target(target_entropy, slope):
    sac = continuous("sac", f"agent.target_entropy={target_entropy}")

    def loss(temperature):
        return sac.actor_loss(PARAMS | {"temperature": temperature}, PARAMS, batch_for(sac)).value[0]

    assert jax.grad(loss)(PARAMS["temperature"])["log_alpha"] == approx(slope)


@pytest.mark.parametrize(("backup_entropy", "alpha"), [("true", 0.2), ("false", 0)])
def test_discrete_sacs_target_is_an_exact_expectation(backup_entropy, alpha):
    sac = discrete(f"agent.backup_entropy={backup_entropy}")
    loss = sac.critic_loss(PARAMS, PARAMS, batch_for(sac, discount=0.5, action=1))
    target = -1 + 0.5 * (0.25 * 1 + 0.75 * 3 + alpha * 0.562335)
    assert loss.metrics["target_mean"][0] == approx(target, 1e-5)
    assert loss.value[0] == approx(((4 - target) ** 2 + (3 - target) ** 2) / 4, 1e-5)


def test_discrete_sacs_actor_and_temperature_losses():
    assert actor_metrics(discrete()) == approx(
        {
            "actor_loss": -2.5 - 0.2 * 0.562335,
            "temperature_loss": 0.2 * (0.562335 - 0.5 * np.log(2)),
            "entropy": 0.562335,
            "alpha": 0.2,
        },
        1e-5,
    )


def test_td3s_target_action_has_clipped_noise():
    td3, rows = learner("td3", "agent.target_noise_std=0.2", "agent.target_noise_clip=0.1").method, 2000
    td3.actor = SimpleNamespace(apply=lambda *_: jnp.zeros((rows, 1)))
    td3.critics = lambda params, obs, action, keys: action[None]
    noise = np.abs(td3.next_value(PARAMS, PARAMS, batch_for(td3, rows=rows)))
    assert noise.max() == approx(0.1) and np.mean(noise > 0.0999) == approx(0.617, abs=0.03)  # P(|z| > 1/2)


@pytest.mark.parametrize(("target_actor", "value"), [("true", 7), ("false", 3)])
def test_ddpgs_target_action_can_come_from_either_actor(target_actor, value):
    ddpg = learner("ddpg", f"agent.target_actor={target_actor}").method
    ddpg.actor = SimpleNamespace(apply=lambda weights, obs: jnp.full((1, 1), weights))
    ddpg.critics = lambda params, obs, action, keys: action[None]
    assert ddpg.next_value({"actor": 3.0}, {"actor": 7.0, "critic": 0}, batch_for(ddpg)).item() == value


@pytest.mark.parametrize(("agent", "of_actor"), [("sac", {"actor", "temperature"}), ("ddpg", {"actor"})])
def test_each_loss_trains_only_its_own_weights(agent, of_actor):
    made = learner(agent)
    params, batch = {name: x for name, x in made.weights().items() if x}, batch_for(made.method)

    def trained(objective):
        gradient = jax.jit(jax.grad(lambda p: total_loss([objective], p, lambda _: (params, batch), 1).value[0]))(
            params
        )
        return {name for name, tree in gradient.items() if any(np.any(x) for x in jax.tree.leaves(tree))}

    assert list(map(trained, made.method.objectives())) == [{"critic"}, of_actor]


def test_truncation_drops_the_highest_quantiles_of_all_members():
    assert truncated_quantiles(jnp.array([[[1.0, 2, 3]], [[0, 8, 9]]]), dropped=1).tolist() == [[0, 1, 2, 3]]


def test_the_quantile_loss():
    # Levels 1/4 and 3/4, with errors 0.5 and -2.5, whose Huber losses are 0.125 and 2.
    assert quantile_huber(jnp.array([[0.0, 3.0]]), jnp.array([[0.5]]))[0].tolist() == approx([0.25 * 0.125, 0.25 * 2])


def test_dropout_differs_between_members_and_rows():
    droq = learner("droq", "agent.critic_dropout=0.3")
    twins = jax.tree.map(lambda weight: jnp.stack([weight[0]] * 2), droq.weights()["critic"])
    q = jax.jit(droq.method.critics)(twins, {"vector": np.ones((3, 3))}, np.ones((3, 1)), keys(3))
    assert len(np.unique(q)) == 6


@pytest.mark.parametrize("typed", [("ddpg",), ("sac", "agent.atoms=5")])
def test_critics_read_scaled_actions(typed):
    plain, scaled = learner(*typed), learner(*typed, "agent.critic_action_scale=3")

    def q(agent, action):
        return np.ravel(jax.jit(agent.method.critics)(plain.weights()["critic"], OBS, np.full((1, 1), action)))

    assert q(scaled, 0.25) == approx(q(plain, 0.75)) and q(scaled, 0.25) != approx(q(plain, 0.25))


def test_only_a_feature_that_varies_less_is_divided_by_the_least_deviation():
    preprocessor = learner("sac", "agent.observation_min_std=0.5").method.preprocessor
    moments = {"vector": {"mean": np.zeros(3), "variance": np.array([0, 0.01, 16])}}
    assert preprocessor({"normalizer": moments}, OBS)["vector"].tolist() == [[2, 2, 0.25]]


@pytest.mark.parametrize("memory", ["none", "gru"])
def test_n_step_returns_can_wait_for_the_first_termination(memory):
    typed = "agent.n_step=3", "agent.n_step_needs_termination=true", "agent.gamma=0.5", "env.count=2"
    typed += f"agent.memory={memory}", "agent.stored_state=false", "agent.buffer_size=16"
    agent, resumed = (learner("sac", *typed, env="toys:Counter-v0") for _ in range(2))
    collector = jobs.collector("toys:Counter-v0", "+env.kwargs.ends_at=7")
    for rewards in ({1}, {1, 1.5, 1.75}):  # after 4 steps, and after 8
        agent.learn(collector.collect({}, 4), Progress(1000, 1000))
        resumed.restore(agent.state())
        for each in (agent, resumed):
            drawn = each._experience.draw(0, 1, Progress(1000, 1000))
            assert set(drawn.transitions.reward.ravel().tolist()) == rewards
            assert memory == "none" or drawn.history.further.max() == len(rewards) - 1


def test_an_average_keeps_the_weights_types_and_the_newest_integers():
    old, new = ({"weight": jnp.bfloat16(x), "count": jnp.int32(x)} for x in (4, 8))
    average = averaged(old, new, new_updates=5, all_updates=200, share=0.1)
    assert {name: (x.item(), x.dtype.name) for name, x in average.items()} == {
        "weight": (5, "bfloat16"),
        "count": (8, "int32"),
    }


class TestDDPGsExploration:
    N = 4000

    @pytest.fixture
    def act(self):
        ddpg = learner("ddpg", "agent.noise_correlation=0.8", env="Hopper-v5")
        obs, compiled = ddpg.context.task.observations.zeros(self.N), jax.jit(lambda *a: ddpg.policy.act(*a, False))

        def act(first, purpose, carry=None, **constants):
            carry = ddpg.policy.initial_carry(self.N) if carry is None else carry
            return compiled(ddpg.weights() | constants, carry, obs, np.full(self.N, first), keys(self.N, purpose))[:2]

        return act

    def test_noise_is_drawn_for_each_dimension(self, act):
        action, _ = act(True, "a")
        np.testing.assert_allclose(np.cov(action.T), 0.1**2 * np.eye(3), atol=1e-3)

    @pytest.mark.parametrize(("first", "correlation"), [(False, 0.8), (True, 0)])
    def test_noise_is_correlated_in_time_within_an_episode(self, act, first, correlation):
        before, carry = act(True, "a")
        after, _ = act(first, "b", carry)
        assert np.corrcoef(before[:, 0], after[:, 0])[0, 1] == approx(correlation, abs=0.05)
        assert np.std(after) == approx(0.1, abs=0.01)

    def test_warm_up_is_uniform(self, act):
        action, _ = act(True, "a", warming_up=True)
        assert np.quantile(action, [0, 0.25, 1]).tolist() == approx([-1, -0.5, 1], abs=0.03)


def categorical(method, by_member):
    """Critics over the atoms -2, 0 and 2, which give these probabilities [member, output, atom] for every input."""

    class Fixed(type(method.critics)):
        def logits(self, *_, keys=None):
            return jnp.log(jnp.array(by_member))[:, None]

    method.critics = Fixed(**vars(method.critics))
    return method


ATOMS = ("agent.atoms=3", "agent.atom_range=[-2,2]")
HIGH, LOW = [0.2, 0.3, 0.5], [0.5, 0.25, 0.25]  # with means of 0.6 and -0.5


@pytest.mark.parametrize(
    ("discount", "backup_entropy", "target"),
    [
        # The lower critic's atoms move to -1 + (z + 0.2 * 1.5) / 2, which is -1.85, -0.85 and 0.15.
        (0.5, True, [0.5 * 0.925 + 0.25 * 0.425, 0.5 * 0.075 + 0.25 * 0.575 + 0.25 * 0.925, 0.25 * 0.075]),
        (0.5, False, [0.5 + 0.25 * 0.5, 0.25 * 0.5 + 0.25, 0]),  # they move to -2, -1 and 0
        (0, True, [0.5, 0.5, 0]),
    ],
)
def test_categorical_critics_learn_the_lower_ones_moved_distribution(discount, backup_entropy, target):
    method = categorical(learner("sac", *ATOMS, f"agent.backup_entropy={backup_entropy}").method, [[HIGH], [LOW]])
    method.actor = continuous("sac").actor
    loss = method.critic_loss(PARAMS, PARAMS, batch_for(method, discount))
    assert loss.value[0] == approx(-np.dot(target, np.log(HIGH) + np.log(LOW)) / 2, rel=1e-5)
    assert loss.metrics["q_mean"][0] == approx(0.05, abs=1e-6)
    assert actor_metrics(method)["actor_loss"] == approx(0.5 - 0.2 * 1.5, abs=1e-6)


def test_discrete_categorical_critics_mix_the_next_actions_distributions():
    method = categorical(learner("sac", *ATOMS, env="CartPole-v1").method, [[HIGH, HIGH], [LOW, [0.1, 0.1, 0.8]]])
    method.actor = discrete().actor
    metrics = method.critic_loss(PARAMS, PARAMS, batch_for(method, discount=0.5, action=1)).metrics
    assert metrics["target_mean"][0] == approx(-1 + 0.5 * (0.25 * -0.5 + 0.75 * 0.6 + 0.2 * 0.562335), rel=1e-5)
    assert metrics["q_mean"][0] == approx((0.6 + 1.4) / 2)


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("agent.atoms=3 agent.quantiles=5", "atoms or quantiles, not both"),
        ("agent.atom_range=[1,1]", "must be .lowest,highest."),
        ("agent.atoms=3 agent.method=oarlock.extend.SoftActorCritic", "and 1 if it does not. It is 3"),
        ("agent.method=oarlock.extend.CategoricalSoftActorCritic", "must be above 1 if agent.method builds on"),
    ],
)
def test_atoms_that_cannot_be_used_are_refused(typed, message):
    with pytest.raises(OarlockError, match=message):
        learner("sac", *typed.split())


@pytest.mark.parametrize(("typed", "target"), [("target_entropy_scale=0.5", -1.5), ("target_entropy=2", 2)])
def test_the_target_entropy_is_scaled_only_where_it_is_not_typed(typed, target):
    method = learner("sac", "agent.target_entropy_scale=3", f"agent.{typed}", env="Hopper-v5").method
    assert method.target_entropy(None) == target


def test_the_actor_can_have_an_l2_penalty_of_its_own():
    groups = learner("ddpg", "agent.l2=0.1", "agent.actor_l2=0")._optimizers.groups
    assert {name: group.settings.l2 for name, group in groups.items()} == {"critic": 0.1, "actor": 0}
