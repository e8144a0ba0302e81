"""agent.critic_network, an encoder of the user's own, and agent.critic_only."""

from pathlib import Path

import jax
import numpy as np
import onnxruntime
import pytest

import jobs
import oarlock
from jobs import TINY_OFF_POLICY, TINY_PPO, cli, rows, train
from methods import DenseEncoder
from oarlock import OarlockError
from oarlock.extend import features
from oarlock.networks.encoders import OwnEncoder
from oarlock.stores import models

AGENTS = {"ppo": TINY_PPO, "sac": ("agent=sac", *TINY_OFF_POLICY), "ddpg": ("agent=ddpg", *TINY_OFF_POLICY)}
SECRET = ("env=toys:Secret-v0", "agent.critic_only=[secret]")


def layers(weights):
    """The inputs and outputs of each dense layer, with the head last."""
    kernels = [(path, x) for path, x in jax.tree.leaves_with_path(weights) if path[-1].key == "kernel"]
    return [x.shape[-2:] for path, x in sorted(kernels, key=lambda pair: pair[0][-2].key == "head")]


def widths(weights):
    return [outputs for _, outputs in layers(weights)[:-1]]


@pytest.mark.parametrize("agent", AGENTS)
def test_the_critics_can_have_other_layers_than_the_actor(agent):
    weights = jobs.learner(*AGENTS[agent], "agent.critic_network.hidden=[7,9]").weights()
    assert (widths(weights["actor"]), widths(weights["critic"])) == ([16], [7, 9])


def test_the_critic_can_be_a_module_of_the_users_own():
    own = ("agent.critic_network._target_=methods.Narrow", "+agent.critic_network.units=2")
    weights = jobs.learner(*TINY_PPO, *own).weights()
    assert (widths(weights["actor"]), widths(weights["critic"])) == ([16], [2])


def test_critic_layer_norm_is_an_older_name_for_the_critic_networks_key():
    old, new = (
        jobs.learner(*AGENTS["sac"], f"agent.{key}=true").weights()
        for key in ("critic_layer_norm", "critic_network.layer_norm")
    )
    np.testing.assert_equal(jax.device_get(old), jax.device_get(new))
    assert "LayerNorm" in str(jax.tree.structure(old["critic"]))
    assert "LayerNorm" not in str(jax.tree.structure(old["actor"]))


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ppo", "ddpg"])
def test_an_own_encoder_feeds_all_networks_and_is_trained(agent):
    settings = (*AGENTS[agent], "agent.encoder={_target_:methods.DenseEncoder,width:6}")
    before = jobs.learner(*settings).weights()
    after = models.read_weights(train("run", *settings, "total_steps=128") / "models/final")
    assert (layers(after["actor"])[0][0], layers(after["critic"])[0][0]) == (6, 6 + (agent == "ddpg"))
    assert not any(jax.tree.leaves(jax.tree.map(np.array_equal, before["encoder"], after["encoder"])))
    assert oarlock.load_policy("run").act(np.ones(3)).shape == (1,)


@pytest.mark.parametrize(
    "settings", [TINY_PPO, (*TINY_PPO, "agent.encoder={_target_:methods.DenseEncoder,width:1}"), AGENTS["sac"]]
)
def test_only_the_critic_reads_what_is_critic_only(settings):
    weights = jobs.learner(*settings, "agent.critic_only=[secret]", env="toys:Secret-v0").weights()
    assert (layers(weights["actor"])[0][0], layers(weights["critic"])[0][0]) == (1, 3)


def test_the_features_in_a_loss_leave_out_what_is_critic_only():
    agent = jobs.learner(*TINY_PPO, "agent.critic_only=[secret]", env="toys:Secret-v0")
    obs = agent.method.preprocessor.normalize(agent.weights(), agent.context.task.observations.zeros(1))
    assert (features(obs).shape, features(obs, critic=True).shape) == ((1, 1), (1, 3))


def test_an_own_encoder_passes_on_a_mask_that_is_all_there_is_to_see():
    encoder, obs = OwnEncoder(DenseEncoder()), {"action_mask": np.float32([[1, 0]])}
    assert encoder.init_with_output(jax.random.key(0), obs)[0].keys() == {"action_mask", "features"}


@pytest.mark.slow
def test_a_critic_learns_from_a_secret_that_the_saved_and_the_exported_policy_do_without():
    quick = ("agent.learning_rate=0.01", "total_steps=3840", "log.every=1", "eval.episodes=32", "video.enabled=false")
    assert rows(train("run", *TINY_PPO, *SECRET, *quick))[-1]["train/explained_variance"] > 0.9
    policy = oarlock.load_policy("run")
    assert [policy.act({"hint": np.float32([hint])}) for hint in (-0.5, 0.5)] == [0, 1]
    cli("export", "run", "--onnx", "policy.onnx")
    (actions,) = onnxruntime.InferenceSession("policy.onnx").run(None, {"observation.hint": [[-0.5], [0.5]]})
    assert actions.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (("agent.critic_only=[secret]",), "names entries of a Dict observation, and this environment's is Box"),
        ((SECRET[0], "agent.critic_only=[secrets]"), "secrets is no entry that the networks read. Did you mean secret"),
        ((SECRET[0], "agent.critic_only=[secret,hint]"), "leaves the actor nothing to see"),
        ((*SECRET, *AGENTS["sac"], "agent.method=methods.PeekingSAC"), "a policy that chooses its actions by a critic"),
        (("agent.encoder=methods.FlatEncoder",), r"must return one array of features \[batch, n\]"),
        (("agent.encoder=methods.NormingLayers",), "tried to update running statistics"),
        (("agent.critic_network=methods.NormingLayers",), "tried to update running statistics"),
        (("agent.encoder={width:3}",), "agent.encoder needs a _target_"),
        (("+agent.critic_network.hiden=[3]",), "Did you mean agent.critic_network.hidden"),
        (("agent.critic_network.activation=soft",), "agent.critic_network.activation=soft is not valid"),
    ],
)
def test_bad_input_is_named_before_training(settings, message):
    with pytest.raises(OarlockError, match=message):
        train("run", *settings)
    assert not Path("run").exists()
