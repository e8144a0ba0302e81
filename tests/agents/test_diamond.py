import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import h5py
import imageio_ffmpeg
import jax
import minari
import numpy as np
import pytest
from gymnasium import spaces

import jobs
import oarlock
from jobs import cli, rows, train
from oarlock import OarlockError
from oarlock.agents.diamond.collection import Collection
from oarlock.core.slots import Slots
from oarlock.core.types import Rollout
from oarlock.entry.config.loading import load_config
from oarlock.envs.datasets import Dataset, Recording, write_dataset
from oarlock.learners.algorithm import build_algorithm
from oarlock.learners.context import Context
from oarlock.ranks.solo import Solo
from oarlock.stores import models

NETWORKS = ("denoiser", "reward", "actor")
SMALL = ("agent=diamond", "tuned=diamond/oarlock/Catch-v0", "agent.past_frames=2", "agent.horizon=2")
SMALL += (
    "agent.denoiser.channels=[8]",
    "agent.denoiser.conditioning=8",
    "agent.sampler.steps=1",
    "agent.batch_size=12",
)
SMALL += ("agent.rollout_steps=4", "agent.first_steps=[64,64]", "agent.held_out_every=3", "agent.test_every=32")
SMALL += ("agent.final_epochs=1", "log.every=32", "agent.autoregressive_steps=0", "agent.reward.channels=[4]")
SMALL += ("agent.frame_size=[2,2]",)
SIGNAL = (*SMALL, "env=toys:Signal-v0")


def updates(count, *parts):
    return [f"agent.{part}.{key}={count}" for part in parts for key in ("first_updates", "updates")]


@pytest.fixture(scope="module")
def dreamer(tmp_path_factory):
    settings = (*updates(60, "denoiser", "reward", "upsampler"), *updates(30, "actor"), "agent.actor.start_step=128")
    settings += (
        *(f"agent.{part}.learning_rate=6e-3" for part in ("denoiser", "upsampler", "actor")),
        "total_steps=160",
    )
    settings += ("agent.upsampler.enabled=true", "agent.upsampler.channels=[8]")
    return train(tmp_path_factory.mktemp("dreamer") / "run", *SIGNAL, *settings, "eval.episodes=16")


@pytest.mark.slow
def test_a_policy_learns_in_imagination_and_the_video_shows_it_beside_the_truth(dreamer):
    table = rows(dreamer)
    assert [row["grad_steps"] for row in table] == [0, 180, 360, 570, 990]
    assert table[-1]["reward"] == 1 and oarlock.load_policy(dreamer).act(np.tri(4, dtype="u1")[..., None] * 255) in (
        0,
        1,
    )
    assert table[-1]["test/end/yes/f1"] == table[-1]["test/reward/positive/recall"] == 1
    assert table[-1]["test/end/yes/taken_for_yes"] == table[-1]["test/end/no/taken_for_no"] > 5
    facts, *frames = imageio_ffmpeg.read_frames(str(dreamer / "videos/imagined/step_160.mp4"))
    video = (
        np.frombuffer(b"".join(frames), "u1").reshape(len(frames), *facts["size"][::-1], 3)[:, ::28, 14::28, 0] / 255
    )
    assert abs(video[:, :4, :4] - video[:, :4, 5:9]).mean() < 0.1 < video[:, :4, :4].std(axis=0).mean()


@pytest.mark.slow
def test_a_world_model_learns_from_a_saved_dataset_alone_and_one_part_can_start_from_a_model(dreamer):
    assert "80 episodes, of 160 steps" in cli("dataset", dreamer, "-o", "my data")
    assert len(minari.MinariDataset("my data/data")[79].observations) == 3
    settings = ("env=none", "env.dataset=my data", f"init_from={dreamer}", "init_parts=[reward]", "total_steps=128")
    run = train(
        "run", *SMALL, *settings, *updates(15, "denoiser"), *updates(0, "reward", "actor"), "video.enabled=false"
    )
    assert rows(run)[-1]["test/denoiser_loss"] < 0.7 * rows(run)[0]["test/denoiser_loss"]
    assert rows(run)[0]["test/end/yes/f1"] == 1 and rows(run)[-1]["episodes"] == 0
    with pytest.raises(OarlockError, match="can only learn from an env.dataset. Name an environment"):
        cli("eval", run)
    with pytest.raises(OarlockError, match="Name the environment that it came from, or env=none"):
        train("other", *SMALL, "env.dataset=my data")


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("rewards", None, "'rewards' doesn't exist"),
        ("rewards", [0, np.nan], "rewards holds something that is not a finite number"),
        ("actions", [0, 2], r"actions has a value that is not in Discrete\(2\)"),
        ("observations", np.zeros((2, 4, 4, 1), "u1"), r"observations has shape \(2, 4, 4, 1\), where"),
        ("terminations", [True, True], "terminations is set at step 0"),
    ],
)
@pytest.mark.slow
def test_a_malformed_dataset_is_refused_with_its_episode_and_field(dreamer, field, value, message):
    cli("dataset", dreamer, "-o", "data")
    with h5py.File("data/data/main_data.hdf5", "a") as file:
        del file["episode_7"][field]
        if value is not None:
            file["episode_7"][field] = value
    with pytest.raises(OarlockError, match=f"malformed, in episode 7: .*{message}"):
        train("run", *SMALL, "env=none", "env.dataset=data")
    assert not Path("run").exists()


def test_every_step_of_a_dataset_is_drawn_as_often_and_even_a_small_one_has_a_test_episode():
    def episode(n):
        return Recording(np.zeros((n + 1, 4, 4), "u1"), np.zeros(n, int), np.zeros(n), True)

    Path("data").mkdir()
    frames = spaces.Box(0, 255, (4, 4), np.uint8)
    write_dataset(Path("data").absolute(), frames, spaces.Discrete(2), map(episode, (2, 5, 22)), "none")
    words = ["agent=diamond", "env.dataset=data"]
    context = Context(Solo(), Slots(8), jobs.task("none", *words), 0, 8, 2**30)
    collection = Collection(build_algorithm(load_config(words, 1)["agent"]), context)
    ((episodes, steps, _),) = collection.draw("test", Slots(8).deal(0, 1, 9600))
    counts = Counter(zip((len(each.reward) for each in episodes), steps, strict=True))
    assert len(counts) == 24 and 330 < min(counts.values()) < max(counts.values()) < 470
    assert [len(each.reward) for shelf in collection.shelves for each in shelf.held_out] == [5]


def test_a_dataset_cannot_have_code_run_to_learn_its_spaces():
    Path("metadata.json").write_text(json.dumps({"env_spec": "{}", "data_format": "hdf5", "total_episodes": 1}))
    with pytest.raises(OarlockError, match=r"it has no \w+_space"):
        Dataset(".")


@pytest.mark.slow
def test_ranks_and_stops_change_nothing():
    common = [*SIGNAL, "agent.rollout_steps=3", "agent.batch_size=5", "video.enabled=false", "checkpoint.every=1"]
    dreaming = [
        *common,
        *updates(1, *NETWORKS),
        "total_steps=96",
        "agent.actor.gradient_accumulation=2",
        "agent.test_every=0",
    ]
    pausing = ["agent.updates_between_saves=2", "checkpoint.keep=9", "agent.sampler.churn=1"]
    # The centring leaves some biases with no gradient but rounding, which the usual epsilon would blow up.
    jobs.assert_same_on_any_ranks([*dreaming, "agent.adam_epsilon=1e-4", *pausing], on_2=0)
    jobs.assert_resumes_exactly("on_1/0", 48, pause=1)


@pytest.mark.slow
def test_the_model_free_mode_learns_in_the_real_environment():
    run = train("run", *SIGNAL, "agent.model_free=true", "total_steps=1600", "eval.episodes=16", "video.enabled=false")
    assert rows(run)[-1]["reward"] == 1 and models.read_weights(run / "models/final").keys() == {"actor"}


@pytest.mark.slow
def test_the_atari_config_has_the_papers_sizes(monkeypatch):
    words = ["agent=diamond", "env=ALE/Breakout-v5"]
    monkeypatch.setattr(Context, "fresh_weights", lambda _, initialize: jax.eval_shape(initialize, jax.random.key(0)))
    task = jobs.task("ALE/Breakout-v5", words[0])
    learner = build_algorithm(load_config(words, 1)["agent"]).learner(Context(Solo(), Slots(10), task, 0, 10, 2**40))
    sizes = {name: sum(x.size for x in jax.tree.leaves(part)) / 1e6 for name, part in learner.weights().items()}
    assert (
        task.observations.space.shape == (64, 64, 3) and 4 < sizes["denoiser"] < 4.8 and 13 < sum(sizes.values()) < 14
    )


def test_importing_oarlock_registers_catch_and_leaves_jax_unloaded():
    source = "import oarlock, sys; assert 'jax' not in sys.modules; import gymnasium"
    subprocess.run([sys.executable, "-c", f"{source}; gymnasium.make('oarlock/Catch-v0')"], check=True)
    assert load_config(["agent=diamond", "env=oarlock/Catch-v0"], 1)["total_steps"] == 3000
    env = jobs.task("oarlock/Catch-v0").make()
    for seed in range(20):
        frame = env.reset(seed=seed)[0]
        for step in range(7):
            frame, reward, ended, *_ = env.step(1 + np.sign(frame[step].argmax() - frame[7].argmax()))
            assert (reward, ended) == (step == 6, step == 6)


def test_what_diamond_cannot_model_is_refused():
    with pytest.raises(OarlockError, match="one image and nothing else"):
        train("run", "agent=diamond")
    with pytest.raises(OarlockError, match="agent=ppo cannot learn from env.dataset"):
        train("run", "env.dataset=somewhere")


def test_rows_are_weighted_so_that_each_episode_counts_by_its_job_wide_chance():
    words = [*jobs.TINY_DIAMOND, "agent.held_out_every=0"]
    task, ended = jobs.task("toys:Signal-v0"), np.stack([np.ones(7, bool), np.zeros(7, bool)], axis=1)
    collection = Collection(
        build_algorithm(load_config(words, 1)["agent"]), Context(Solo(), Slots(2), task, 0, 2, 2**30)
    )
    obs, reward = task.observations.zeros(7, 2), np.zeros((7, 2))
    collection.add(Rollout(obs, ended, task.actions.zeros(7, 2), {}, obs, reward, ended, ended, {}, ~ended, ()))
    ((episodes, _, weights),) = collection.draw("test", Slots(2).deal(0, 1, 100))
    # The second slot's one episode is among the job's two oldest, which share a tenth.
    assert np.average([len(episode.reward) == 7 for episode in episodes], weights=weights) == pytest.approx(0.05)


@pytest.mark.slow
def test_a_curriculum_sees_the_episodes_of_an_iteration_that_pauses():
    pausing = ("agent.updates_between_saves=2", "agent.first_steps=[40,40]", "total_steps=80", "video.enabled=false")
    last = rows(train("run", *jobs.TINY_DIAMOND, *pausing, "+curriculum.tasks={only:{}}"))[-1]
    assert last["curriculum/only/episodes"] == last["episodes"] == 40
