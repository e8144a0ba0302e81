"""What the two learners do for a user's method."""

from pathlib import Path

import jax
import numpy as np
import pytest
from pytest import approx

import jobs
import methods
import oarlock
from jobs import TINY_OFF_POLICY, TINY_PPO, rows, train
from oarlock import OarlockError
from oarlock.entry.config.loading import load_config
from oarlock.stores import models

TINY = {"PPO": TINY_PPO, "SAC": ("agent=sac", *TINY_OFF_POLICY, "agent.rollout_steps=16")}
FEW = {"PPO": ["agent.epochs=1"], "SAC": ["agent.warmup_steps=4", "agent.updates_per_step=0.25"]}
SAVING = ("total_steps=384", "log.every=128", "checkpoint.every=128", "checkpoint.keep=3")


def method(feature, agent):
    return (*TINY[agent], f"agent.method=methods.{feature}{agent}")


@pytest.mark.slow
def test_running_statistics_key_streams_state_and_an_own_replay_survive_ranks_and_stops():
    Path("conf/agent").mkdir(parents=True)
    Path("conf/agent/averaging.yaml").write_text("_target_: methods.Averaging")
    own = [(*method(feature, agent), *SAVING) for feature in ("Normed", "Adapting") for agent in TINY]
    jobs.assert_same_on_any_ranks(*own, ("config_dir=conf", "agent=averaging", *SAVING), on_2=0)
    for run in sorted(Path("on_1").iterdir()):
        jobs.assert_resumes_exactly(run, 256)
    assert -9 < rows("on_3/4")[-1]["train/mean"] < -4  # Pendulum's mean reward under random actions is about -6


@pytest.mark.slow
def test_batch_norm_keeps_the_moments_of_the_whole_minibatch():
    frozen = ("agent.learning_rate=0", "agent.normalize_observations=false", "agent.minibatch_size=128")
    run = train("run", *method("Normed", "PPO"), *frozen, "env=toys:Counter-v0", "total_steps=128")
    model = models.read_weights(run / "models/final")["model"]
    inputs = np.float32([[step, 7] for step in range(16)]) @ model["params"]["Dense_0"]["kernel"]
    statistics = model["batch_stats"]["BatchNorm_0"]
    # Two updates with a momentum of 0.5 move three quarters of the way from a mean of 0 and a variance of 1.
    assert statistics["mean"] == approx(0.75 * inputs.mean(axis=0), 1e-4)
    assert statistics["var"] == approx(0.25 + 0.75 * inputs.var(axis=0), 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("agent", TINY)
def test_a_loss_follows_a_scheduled_value_and_gets_fresh_noise(agent):
    table = rows(train("run", *method("Adapting", agent), *SAVING))
    assert [row["train/goal"] for row in table] == approx([0, 1, 2])
    assert len({row["train/noise"] for row in table}) == 3
    assert 0 < models.read_weights(Path("run/models/final"))["dial"] < 2


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "unscaled"), [("PPO", ["agent.scale_rewards=false"]), ("SAC", [])])
def test_losses_see_next_observations_and_changed_rewards_while_the_logs_keep_the_real_ones(agent, unscaled):
    counter = ("env=toys:Counter-v0", "+env.kwargs.ends_at=4", "agent.normalize_observations=false", "total_steps=128")
    last = rows(train("run", *method("Doubling", agent), *counter, *unscaled))[-1]
    assert (last["train/seen_reward"], last["train/seen_step"], last["train/reward_mean"]) == approx((2, 1, 4))


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "unscaled"), [("PPO", ["agent.scale_rewards=false"]), ("SAC", [])])
def test_reward_clip_comes_after_the_methods_change(agent, unscaled):
    counter = ("env=toys:Counter-v0", "+env.kwargs.ends_at=4", "agent.normalize_observations=false", "total_steps=128")
    last = rows(train("run", *method("Doubling", agent), *counter, *unscaled, "agent.reward_clip=1.5"))[-1]
    assert (last["train/seen_reward"], last["train/reward_mean"]) == approx((1.5, 4))


@pytest.mark.slow
@pytest.mark.parametrize("agent", TINY)
def test_without_jit_a_loss_sees_real_numbers(agent):
    methods.Watching.seen.clear()
    with jax.disable_jit():
        train("run", *method("Watching", agent), "env.count=1", "total_steps=8", "agent.rollout_steps=8", *FEW[agent])
    assert methods.Watching.seen and max(methods.Watching.seen) < 0  # as all of Pendulum's rewards are


def test_weights_that_have_no_target_copy_are_named():
    with pytest.raises(OarlockError, match="A loss finds no 'actor'.* add that name to the method's target_weights"):
        train("run", *TINY["SAC"], "agent.method=methods.Untargeted", "total_steps=256")


def test_running_statistics_without_their_collection_are_refused():
    with pytest.raises(OarlockError, match="batch_stats for model must be the whole second result of apply"):
        train("run", *TINY_PPO, "agent.method=methods.UnwrappingPPO", "total_steps=128")


def test_changed_rewards_are_refused_under_hindsight_which_would_lose_them():
    with pytest.raises(OarlockError, match="Hindsight replay computes rewards anew"):
        train("run", *method("Doubling", "SAC"), "env=toys:Line-v0")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("misspelled", "An Objective names the weights acter, which init does not make. Did you mean actor"),
        ("no_tuple", r"must be a tuple of names, as in \('actor',\)"),
        ("delayed", "On-policy, every loss takes part in every update"),
        ("averaged", r"one value for each of the batch's 32 rows, and the one with the metrics \['mine'\]"),
        ("unsummed", r"has the shape \(32, 16\). Sum or drop its other axes"),
        ("bare", r"A loss must return oarlock.extend.Loss\(value, metrics\)"),
        ("wide_metric", r"The metric mine has the shape \(32, 16\)"),
        ("same_metric", "Two of the method's losses have a metric named entropy"),
        ("no_statistics", "batch_stats for actor, and init makes no running statistics of that name"),
        ("hiding", "scheduled value critic would hide the weights of that name"),
        ("no_return", "after_update must return the metrics to log, not None"),
        ("flat_rewards", r"rewards have the shape \(128,\), not \(16, 8\)"),
        ("plain_state", r"The method's state\(\) must return an oarlock.extend.State"),
    ],
)
def test_a_mistake_in_a_method_is_named(mistake, message):
    with pytest.raises(OarlockError, match=message):
        train("run", *TINY_PPO, f"agent.method={{_target_:methods.Mistaken,mistake:{mistake}}}", "total_steps=128")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("agent.method=methods.Absent", "methods.Absent cannot be imported"),
        ("agent.method=methods.NormedSAC", "agent.method must be a subclass of OnPolicyMethod, and NormedSAC is not"),
        ("agent=ddpg agent.method=methods.NormedSAC", "needs the settings of SAC, and this agent has those of DDPG"),
        ("agent=sac env=CartPole-v1 agent.method=methods.NormedSAC", "must build on DiscreteSoftActorCritic"),
        ("agent=sac agent.method=methods.Unfinished", "methods.Unfinished must define objectives"),
        ("agent=sac agent.method=methods.WithoutPolicy", "WithoutPolicy.setup must set self.acting_weights"),
        ("agent.method=methods.OneStream", r"key_streams must be a tuple of names, as in \('noise',\)"),
        ("agent=ppo_lstm agent.method=methods.Forgetful", "agent.memory=lstm has no effect"),
        ("agent=ppo_search agent.method=methods.DoublingPPO", "agent.method must not change them"),
        ("agent.method=methods.Mistaken", "agent.method.mistake is missing"),
        ("agent.method={_target_:methods.Mistaken,mistak:a}", "Did you mean agent.method.mistake"),
        ("agent.method=methods.Mistaken agent.method.mistake=a", "is a new key, so it needs a plus"),
        ("agent.method={mistake:a}", "agent.method needs a _target_"),
    ],
)
def test_a_method_that_does_not_fit_is_refused_before_training(settings, message):
    with pytest.raises(OarlockError, match=message):
        train("run", *settings.split())
    assert not Path("run").exists()


@pytest.mark.parametrize(
    "settings",
    [
        "agent.method=methods.Mistaken +agent.method.mistake=misspelled",
        "agent.method={_target_:methods.Mistaken,mistake:other} agent.method.mistake=misspelled",
    ],
)
def test_a_field_of_a_method_can_be_typed_as_a_key_of_its_own(settings):
    with pytest.raises(OarlockError, match="names the weights acter"):
        train("run", *TINY_PPO, *settings.split())


@pytest.mark.slow
def test_a_resume_may_change_a_methods_fields_but_not_its_class_or_networks():
    train("run", *TINY_PPO, "agent.method={_target_:methods.Mistaken,mistake:none}", "total_steps=128")
    for change in ("agent.method=methods.DoublingPPO", "agent.method=null", "agent.critic_network.activation=relu"):
        with pytest.raises(OarlockError, match=f"A resumed run cannot change {change.partition('=')[0]}"):
            oarlock.train("run_dir=run", "resume=true", change)
    assert (
        oarlock.train("run_dir=run", "resume=true", "total_steps=256", "agent.method.mistake=no").status == "finished"
    )
    assert "agent.method.mistake from none to no" in jobs.log("run")


def test_an_agent_from_scratch_may_have_a_class_name_as_text():
    Path("conf/agent").mkdir(parents=True)
    Path("conf/agent/own.yaml").write_text("_target_: methods.Averaging\nencoder: null")
    assert load_config(["config_dir=conf", "agent=own", "agent.encoder=a.B"], 1)["agent"]["encoder"] == "a.B"
