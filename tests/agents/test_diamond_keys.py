"""What single keys of DIAMOND's shipped configs do."""

import jax
import numpy as np
import pytest
from pytest import approx

import jobs
from jobs import TINY_DIAMOND, rows, train
from oarlock.agents.diamond.collection import Collection
from oarlock.agents.diamond.denoiser import Denoiser, Given
from oarlock.agents.diamond.frames import flattened
from oarlock.core import seeds
from oarlock.core.progress import Progress
from oarlock.core.slots import Slots
from oarlock.core.types import Rollout
from oarlock.entry.config.loading import load_config
from oarlock.learners.algorithm import build_algorithm
from oarlock.learners.context import Context
from oarlock.maths.diffusion import precondition
from oarlock.ranks.solo import Solo
from oarlock.stores import models

MODEL_FREE = (*TINY_DIAMOND, "agent.model_free=true", "log.every=1")


def learner(*settings):
    return jobs.learner(*TINY_DIAMOND, *settings, env="toys:Signal-v0")


@pytest.mark.slow
@pytest.mark.parametrize(("ends", "lengths"), [(True, [2, 3]), (False, [5])])
def test_a_lost_life_can_end_a_stored_episode(ends, lengths):
    agent = learner(f"agent.ends_on_life_loss={ends}", "env.count=1", "agent.held_out_every=0")
    obs, never, zeros = {"image": np.zeros((5, 1, 4, 4, 1), "u1")}, np.zeros((5, 1), bool), np.zeros((5, 1), "f4")
    first, lives = np.arange(5)[:, None] == 0, {"lives": np.array([[3], [2], [2], [2], [2]])}
    rollout = Rollout(obs, first, zeros[..., None].astype(int), {}, obs, zeros, never, never, lives, ~never, ())
    agent.learn(rollout, Progress(1000, 1000))
    assert [len(episode.reward) for episode in agent._collection.shelves[0].training] == lengths


@pytest.mark.slow
def test_the_rate_rises_over_warmup_updates_and_then_follows_the_schedule():
    rates = ("agent.actor.learning_rate=0.008", "agent.actor.warmup_updates=2", "agent.schedule=linear")
    table = rows(train("run", *MODEL_FREE, *rates, "total_steps=64"))
    assert [row["train/actor_learning_rate"] for row in table] == approx([0.004, 0.006, 0.004, 0.002])


@pytest.mark.slow
def test_the_chosen_optimizer_makes_the_steps():
    lion = (*MODEL_FREE, "agent.optimizer=lion", "agent.actor.learning_rate=0.01", "agent.actor.warmup_updates=0")
    before = learner(*lion).weights()["actor"]
    after = models.read_weights(train("run", *lion, "total_steps=16") / "models/final")["actor"]
    steps = np.concatenate(jax.tree.leaves(jax.tree.map(lambda old, new: np.abs(new - old).ravel(), before, after)))
    assert set(steps.astype(float).round(6)) == {0, 0.01}  # Lion moves by its rate wherever there is a gradient


@pytest.mark.slow
def test_pooling_halves_each_side_of_what_the_actors_memory_reads():
    def inputs(pooling):
        sizes = (f"agent.actor.pooling={pooling}", "agent.frame_size=null", "agent.actor.memory_size=5")
        weights = jax.tree.leaves(learner(*MODEL_FREE, *sizes).weights()["actor"])
        return max(len(x) for x in weights if x.shape[1:] == (4 * 5,))  # of the matrices that feed the four gates

    assert (inputs(True), inputs(False)) == (2 * 2 * 4, 4 * 4 * 4)


def test_centered_features_ignore_a_plain_background():
    maps = np.random.default_rng(0).normal(size=(1, 3, 3, 2))
    np.testing.assert_allclose(flattened(maps + 5, True), flattened(maps, True), atol=1e-5)
    assert not np.allclose(flattened(maps + 5, False), flattened(maps, False))


def test_offset_noise_adds_its_variance_to_the_noise_level():
    assert precondition(np.array(0.4), 0.3).skip == approx(precondition(np.array(0.5), 0).skip)


@pytest.mark.parametrize(("needed", "steps"), [(0, 10), (2, 15), (3, 30)])
def test_the_first_epoch_waits_for_rare_rewards_until_the_most_steps(needed, steps):
    """Rewards are -1, but for 0 at step 4 and 1 at step 12."""
    typed = *TINY_DIAMOND, "agent.first_steps=[10,30]", f"agent.first_rewards={needed}"
    task, never = jobs.task("toys:Signal-v0"), np.zeros((5, 1), bool)
    collection = Collection(
        build_algorithm(load_config(typed, 1)["agent"]), Context(Solo(), Slots(1), task, 0, 1, 2**30)
    )
    rewards, obs, enough = np.full(40, -1.0), task.observations.zeros(5, 1), []
    rewards[[4, 12]] = 0, 1
    for reward in rewards.reshape(-1, 5, 1):
        collection.add(Rollout(obs, never, task.actions.zeros(5, 1), {}, obs, reward, never, never, {}, ~never, ()))
        enough.append(collection.is_enough())
    assert enough == [5 * iterations >= steps for iterations in range(1, 9)]


class Linear:
    """Stands in for a denoiser's network, whose output is this function of what it is given."""

    def __init__(self, function):
        self.apply = lambda params, noisy, noise, given: function(noisy, given)


def denoiser(output, *settings):
    config = build_algorithm(load_config(["agent=diamond", "agent.denoiser.offset_noise=0", *settings], 1)["agent"])
    made = Denoiser(config.denoiser, config.sampler, ())
    made._network = Linear(output)
    return made


KEYS = seeds.as_keys(seeds.key_data(0, "test", np.arange(4)))
BLANK = np.zeros((4, 32, 32, 1), "f4")


def test_heuns_steps_find_the_spread_of_the_data_where_eulers_fall_short():
    """With an output of 0, the denoiser is the ideal one for Gaussian pixels with a standard deviation of 0.5."""

    def spread(method):
        sampler = f"agent.sampler={{method:{method},steps:8,sigma_range:[0.002,2],initial_std:2.0616}}"
        frames = denoiser(lambda noisy, _: 0 * noisy, sampler).sample(None, BLANK, Given(BLANK, None), KEYS)
        return np.median(np.abs(frames)) / 0.6745  # which the clipping to [-1, 1] does not move

    assert spread("heun") == approx(0.5, abs=0.03) and spread("euler") < 0.44


@pytest.mark.parametrize("past_noise", ["null", 0.2])
def test_past_noise_blurs_the_past_frames_and_tells_the_network_by_how_much(past_noise):
    seen = []

    def watching(noisy, given):
        jax.debug.callback(seen.append, given)
        return noisy

    model = denoiser(watching, f"agent.denoiser.past_noise={past_noise}", "agent.sampler.steps=1")
    model.loss(None, BLANK, Given(BLANK, None), KEYS)
    model.sample(None, BLANK, Given(BLANK, None), KEYS)
    training, sampling = seen
    if past_noise == "null":
        assert all(given.sigma is None and not given.frames.any() for given in seen)
        return
    assert np.asarray(sampling.sigma) == approx(0.2) and len(set(training.sigma.tolist())) == 4
    for given in seen:
        assert np.std(np.asarray(given.frames), axis=(1, 2, 3)) == approx(np.asarray(given.sigma), rel=0.1)
