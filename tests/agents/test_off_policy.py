import ctypes.util
import math

import gymnasium
import imageio_ffmpeg
import jax
import numpy as np
import pytest

import jobs
import oarlock
from jobs import TINY_OFF_POLICY, rows, train
from oarlock.entry.config.loading import load_config
from oarlock.envs.wrappers import ObservationNoise
from oarlock.stores import models
from oarlock.stores.trees import read_tree

SCORED = ("eval.episodes=40", "eval.every=0", "video.enabled=false")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "steps", "network"),
    [
        ("sac", 10_000, ["agent.network.kind=simba", "agent.network.hidden=[32]"]),
        ("ddpg", 8000, []),
        ("td3", 12_000, []),
        ("droq", 6400, []),
        ("tqc", 8000, []),
    ],
)
def test_learns_pendulum(agent, steps, network):
    run = jobs.learn("run", f"agent={agent}", *network, f"total_steps={steps}", *SCORED)
    assert rows(run)[-1]["reward"] > -260  # random play gets about -1200
    assert gymnasium.make("Pendulum-v1").action_space.contains(oarlock.load_policy(run).act(np.array([1, 0, 0.5])))


@pytest.mark.slow
def test_hindsight_solves_what_discrete_sac_alone_cannot():
    settings = ["agent=sac", "env=toys:Bits-v0", "total_steps=15000", "agent.warmup_steps=800", "agent.gamma=0.9"]
    settings += ["agent.network.hidden=[128,64]", "agent.batch_size=128", "agent.rollout_steps=12", "agent.tau=0.05"]
    settings += ["agent.learning_rate=3e-3", "agent.updates_per_step=0.15", "agent.temperature=0.3"]
    settings += SCORED
    assert rows(jobs.learn("with", *settings, "agent.her.ends_on_success=true"))[-1]["success_rate"] > 0.9
    assert rows(jobs.learn("without", *settings, "agent.her=null"))[-1]["success_rate"] < 0.2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "agents"),
    [
        (("env=Pendulum-v1", "+env.kwargs.max_episode_steps=7"), ["td3", "droq", "tqc"]),
        (("env=toys:Line-v0",), ["sac", "ddpg"]),
    ],
)
def test_ranks_do_not_change_the_experiment(env, agents):
    common = [
        *TINY_OFF_POLICY,
        "total_steps=200",
        "log.every=80",
        "agent.n_step=2",
        "agent.her.candidates=2",
        "agent.max_grad_norm=1",
    ]
    discrete = ["agent=sac", "env=toys:Bits-v0" if "Line" in env[0] else "env=CartPole-v1", *common]
    extras = {"ddpg": ["agent.noise_correlation=0.5", "agent.random_actions=0.2"], "droq": ["agent.policy_delay=3"]}
    continuous = [[f"agent={agent}", *env, *common, *extras.get(agent, [])] for agent in agents]
    continuous.append(["agent=sac", *env, *common, *jobs.NEWER_PARTS])
    jobs.assert_same_on_any_ranks(discrete, *continuous, on_2=0)  # test_order.py has 2 ranks
    assert ("Hindsight replay is on" in jobs.log("on_3/1")) == ("Line" in env[0])
    assert [row["grad_steps"] for row in rows("on_3/1")] == [math.floor(0.13 * (n - 60)) for n in (80, 160, 200)]


@pytest.mark.slow
def test_a_termination_on_one_rank_starts_n_step_returns_on_all():
    waiting = "agent.n_step=3", "agent.n_step_needs_termination=true", "agent.warmup_steps=0", "agent.rollout_steps=1"
    jobs.assert_same_on_any_ranks(["agent=sac", "env=Hopper-v5", *TINY_OFF_POLICY, *waiting, "total_steps=200"], on_2=0)


def test_models_hold_the_average_of_the_weights_and_training_ignores_it():
    settings = ["agent=sac", *TINY_OFF_POLICY, "agent.warmup_steps=0", "agent.updates_per_turn=2", "total_steps=160"]
    plain = train("plain", *settings, "checkpoint.every=40", "checkpoint.keep=4")
    run = train("run", *settings, "agent.averaged_share=0.5")

    def actor(run, step):
        return read_tree(run / f"checkpoints/step_{step}/shared.safetensors")["agent"]["params"]["actor"]

    np.testing.assert_equal(actor(run, 160), actor(plain, 160))
    # The four iterations move the average by 1, 1, 2/3 and 1/2 of the way.
    known = jax.tree.map(lambda b, c, d: b / 6 + c / 3 + d / 2, *(actor(plain, step) for step in (80, 120, 160)))
    saved = read_tree(run / "models/final/weights.safetensors")["actor"]
    jax.tree.map(lambda ours, theirs: np.testing.assert_allclose(ours, theirs, atol=1e-6), saved, known)


def test_targets_follow_by_tau_and_a_delayed_actor_waits():
    settings = ["agent=td3", *TINY_OFF_POLICY, "agent.warmup_steps=40", "agent.updates_per_turn=1", "agent.tau=0.25"]
    run = train("run", *settings, "total_steps=120", "checkpoint.every=40", "checkpoint.keep=3")
    start, one, two = (read_tree(run / f"checkpoints/step_{n}/shared.safetensors")["agent"] for n in (40, 80, 120))
    np.testing.assert_equal(start["targets"], start["params"])
    np.testing.assert_equal((one["params"]["actor"], one["targets"]), (start["params"]["actor"], start["targets"]))
    for old, trained, target in zip(
        *map(jax.tree.leaves, (start["params"], two["params"], two["targets"])), strict=True
    ):
        assert not np.array_equal(old, trained)
        np.testing.assert_allclose(target, 0.75 * old + 0.25 * trained, atol=1e-7)


def test_plapperts_protocol_has_its_sizes_per_rank():
    config = load_config(["agent=ddpg_plappert", "env=FetchPush-v4"], 19)
    agent = config["agent"]
    assert (config["env"]["count"], agent["batch_size"], agent["updates_per_turn"]) == (38, 19 * 256, 40)
    assert config["log"]["every"] == 50 * config["env"]["count"] * agent["rollout_steps"]


def test_observation_noise_is_seeded_clipped_and_spares_goals():
    env = ObservationNoise(gymnasium.make("Pendulum-v1"), std=2.0)
    clean, (noisy, again) = env.env.reset(seed=1)[0], (env.reset(seed=1)[0] for _ in range(2))
    assert (noisy == again).all() and (noisy != clean).all() and env.observation_space.contains(noisy)
    line = jobs.task("toys:Line-v0", "env.wrappers=[{_target_:oarlock.envs.wrappers.ObservationNoise,std:1}]").make()
    obs = line.reset(seed=0)[0]
    assert obs["observation"] != 0 and (obs["achieved_goal"], obs["desired_goal"]) == (0, -1)


@pytest.mark.slow
@pytest.mark.skipif(not ctypes.util.find_library("OSMesa"), reason="needs libosmesa6")
def test_fetch_is_filmed_without_a_display():
    settings = ("agent=sac", "env=FetchReach-v4", "+env.kwargs.max_episode_steps=5", "env.count=1", "total_steps=10")
    result = jobs.launch(*settings, "eval.episodes=1", "video.episodes=1", "run_dir=run", env={"DISPLAY": ""})
    _, *frames = imageio_ffmpeg.read_frames("run/videos/step_10.mp4")
    assert len(frames) == 6 and np.frombuffer(frames[0], np.uint8).std() > 20 and result.stderr == ""


def moved_by_one_update(*settings):
    """How far the first update moves each of SAC's weights at most. Adam's first step is as long as its rate."""
    common = ("agent=sac", *TINY_OFF_POLICY, "agent.warmup_steps=40", "agent.updates_per_turn=1", *settings)
    before = jobs.learner(*common).weights()
    after = models.read_weights(train("run", *common, "total_steps=80") / "models/final")
    distances = jax.tree.map(lambda old, new: np.abs(new - old).max(), before, after)
    return [max(jax.tree.leaves(distances[name])) for name in ("critic", "actor", "temperature")]


@pytest.mark.slow
def test_the_actor_and_the_temperature_can_have_rates_of_their_own():
    rates = ("agent.learning_rate=0.01", "agent.actor_learning_rate=0.02", "agent.temperature_learning_rate=0.03")
    assert moved_by_one_update(*rates) == pytest.approx([0.01, 0.02, 0.03], rel=1e-3)


@pytest.mark.slow
def test_all_weights_follow_the_chosen_optimizer_and_schedule():
    # Lion's steps are as long as its rate, which has fallen by half when the update comes.
    chosen = ("agent.optimizer=lion", "agent.schedule=linear", "agent.learning_rate=0.01", "agent.adam_epsilon=100")
    assert moved_by_one_update(*chosen) == pytest.approx([0.005] * 3, rel=1e-3)


@pytest.mark.slow
def test_targets_wait_for_target_every():
    settings = ["agent=sac", *TINY_OFF_POLICY, "agent.warmup_steps=40", "agent.updates_per_turn=1", "agent.tau=1"]
    run = train("run", *settings, "agent.target_every=2", "total_steps=120", "checkpoint.every=40", "checkpoint.keep=3")
    start, one, two = (read_tree(run / f"checkpoints/step_{n}/shared.safetensors")["agent"] for n in (40, 80, 120))
    np.testing.assert_equal(one["targets"]["critic"], start["params"]["critic"])
    np.testing.assert_equal(two["targets"]["critic"], two["params"]["critic"])


@pytest.mark.slow
@pytest.mark.parametrize("env", ["FetchReach-v4", "CartPole-v1"])
def test_atoms_scaled_rewards_and_held_noise_resume_exactly(env):
    settings = ["agent=sac", f"env={env}", *TINY_OFF_POLICY, *jobs.NEWER_PARTS, "total_steps=240", "log.every=40"]
    jobs.assert_resumes_exactly(train("run", *settings, "checkpoint.every=120"), 120)
