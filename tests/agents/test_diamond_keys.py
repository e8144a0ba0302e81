"""What single keys of DIAMOND's shipped configs do."""

import jax
import numpy as np
import pytest
from pytest import approx

import jobs
from jobs import TINY_DIAMOND, rows, train
from oarlock.agents.diamond.frames import flattened
from oarlock.core.progress import Progress
from oarlock.core.types import Rollout
from oarlock.maths.diffusion import precondition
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
