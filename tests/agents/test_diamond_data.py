"""DIAMOND's frames on disk, and its networks off the device."""

import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from gymnasium import spaces

import jobs
from jobs import TINY_DIAMOND, train
from oarlock import OarlockError
from oarlock.agents.diamond.frame_store import FrameStore
from oarlock.envs.datasets import Recording, write_dataset

RECORDED = (*TINY_DIAMOND, "env=none", "env.dataset=data", "agent.held_out_every=4", "agent.test_every=40")
ON_DISK = "agent.cache_gib=0"


@pytest.fixture(autouse=True)
def dataset():
    """Episodes of 3 to 7 steps, with frames of 6 x 4. Those of odd length end with a reward, and the rest are cut."""
    random, frames = np.random.default_rng(0), spaces.Box(0, 255, (6, 4, 3), np.uint8)

    def episode(n):
        return Recording(
            random.integers(0, 256, (n + 1, 6, 4, 3), "u1"), np.arange(n) % 2, np.eye(n)[-1] * (n % 2), n % 2 == 1
        )

    write_dataset(Path("data").absolute(), frames, spaces.Discrete(2), map(episode, range(3, 8)), "test")


def test_the_store_keeps_to_its_limit_and_leaves_no_file():
    Path("scratch").mkdir()
    store, episodes = FrameStore(100, "scratch"), np.arange(240, dtype="u1").reshape(4, 5, 2, 2, 3)
    kept = [store.keep(frames) for frames in episodes]
    assert (store.in_memory, store.on_disk) == (60, 180) and not list(Path("scratch").iterdir())
    for ours, frames in zip(kept, episodes, strict=True):
        for window in (slice(0, 5), slice(2, 3), slice(3, 9)):
            np.testing.assert_array_equal(ours[window], frames[window], strict=True)


@pytest.mark.slow
def test_frames_on_disk_and_idle_networks_on_the_host_change_no_bit():
    typed = *RECORDED, "agent.upsampler.enabled=true", "total_steps=80", "checkpoint.every=40"
    plain, frugal = train("plain", *typed), train("frugal", *typed, ON_DISK, "agent.offload_idle=true")
    np.testing.assert_array_equal(jobs.weights(frugal), jobs.weights(plain))
    assert jobs.rows(frugal) == jobs.rows(plain) and "test/upsampler_loss" in jobs.rows(plain)[-1]
    summary = (
        "21 steps in 4 episodes, of which 3 terminate. 3 rewards are positive and 0 negative. Held out are 4 steps"
    )
    assert summary in jobs.log(frugal) and (frugal / "videos/imagined/step_80.mp4").exists()
    jobs.assert_resumes_exactly(frugal, 40)


@pytest.mark.slow
def test_only_the_upsampler_reads_full_frames_and_only_a_trainers_own_networks_are_on_the_device(monkeypatch):
    agent = jobs.learner(*RECORDED, ON_DISK, "agent.upsampler.enabled=true", "agent.offload_idle=true", env="none")
    reads, read = [], os.pread
    monkeypatch.setattr(os, "pread", lambda file, size, offset: reads.append(size) or read(file, size, offset))

    def on_device(tree):
        return any(isinstance(x, jax.Array) for x in jax.tree.leaves(tree))

    for name, trainer in agent._trainers.items():
        ((window, *_),) = trainer.minibatches(agent._collection, 1)
        assert window.frames.shape[2:4] == ((6, 4) if name == "upsampler" else (2, 2))
        assert sum(reads) == window.frames[window.seen].nbytes
        reads.clear()
        agent._make_room_for(trainer)
        needed = {"denoiser", "reward", "actor"} if name == "actor" else {name}
        assert {part for part, weights in agent.weights().items() if on_device(weights)} == needed
        assert [part for part, each in agent._trainers.items() if on_device(each.optimizer_state)] == [name]


def test_a_scratch_folder_that_is_missing_or_too_small_is_refused(monkeypatch):
    with pytest.raises(OarlockError, match="agent.scratch_dir=2024 is not a folder"):
        train("run", *RECORDED, ON_DISK, "agent.scratch_dir=2024")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100))
    with pytest.raises(OarlockError, match="frames need .* Name another agent.scratch_dir"):
        train("run", *RECORDED, ON_DISK)
    assert not Path("run").exists()
