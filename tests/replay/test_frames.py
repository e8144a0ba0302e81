import copy

import jax
import numpy as np
import pytest

import jobs
from oarlock import OarlockError
from oarlock.core.slots import Slots
from oarlock.extend import Context, Replay
from oarlock.ranks.solo import Solo

STACKED = "env.wrappers=[{_target_:gymnasium.wrappers.FrameStackObservation,stack_size:4,padding_type:%s}]"


def replay_of(env, *settings, size=40, memory=2**40):
    return Replay(Context(Solo(), Slots(2), jobs.task(env, *settings), 0, 2, memory), size, 3, 0.9)


@pytest.mark.parametrize(
    ("env", "setting", "stored_channels"),
    [
        ("toys:Static-v0", "+env.kwargs={shape:[4,5,6]}", 1),
        ("toys:Static-v0", "+env.kwargs={shape:[3,5,6,2]}", 2),
        ("toys:Static-v0", "+env.kwargs={shape:[3,5,6],stops_at:0}", 3),
        ("toys:Static-v0", "+env.kwargs={shape:[3,5,6],stops_at:35}", 3),
        ("oarlock/Catch-v0", STACKED % "reset", 1),
        ("oarlock/Catch-v0", STACKED % "zero", 1),
    ],
)
def test_each_frame_is_held_once_and_every_stack_comes_back_also_from_a_checkpoint(env, setting, stored_channels):
    replay, collector, seen = replay_of(env, setting), jobs.collector(env, setting), []
    for _ in range(15):
        replay.add(rollout := collector.collect({}, 3))
        seen.extend(np.stack([rollout.obs["image"], rollout.next_obs["image"]], axis=1))
        restored = replay_of(env, setting)
        restored.restore(copy.deepcopy(replay.state()))
        steps = np.arange(len(seen))[-20:]
        for buffer in (replay.sampler.buffer, restored.sampler.buffer):
            addresses = np.broadcast_arrays(np.arange(2), steps[:, None])
            held = [buffer.read(field, *addresses)["image"] for field in ("obs", "next_obs")]
            np.testing.assert_array_equal(np.stack(held, axis=1), seen[-20:])
    assert restored.state().slots[0]["steps"]["obs"]["image"].shape[-1] == stored_channels


def test_a_million_atari_steps_are_admitted_in_8_gigabytes():
    replay = replay_of("ALE/Pong-v5", size=1_000_000, memory=8 * 10**9)
    replay.add(jobs.collector("ALE/Pong-v5").collect({}, 3))
    assert sum(x.nbytes for x in jax.tree.leaves(replay.state().slots[0]["steps"])) == 3 * (84 * 84 + 9)


@pytest.mark.parametrize("stops_at", [0, 3])
def test_an_image_that_is_no_stack_is_refused_as_soon_as_that_shows_if_it_does_not_fit_whole(stops_at):
    env, replay = ("toys:Static-v0", f"+env.kwargs={{shape:[3,100,100],stops_at:{stops_at}}}"), None
    with pytest.raises(OarlockError, match="The replay buffer would take 2.8 GiB"):
        replay = replay_of(*env, size=100_000, memory=2 * 10**9)
        replay.add(jobs.collector(*env).collect({}, 3))
    assert (replay is None) == (stops_at == 0)
