import jax.numpy as jnp
import numpy as np
import pytest

import jobs
from oarlock import OarlockError
from oarlock.core.slots import Slots
from oarlock.core.stopwatch import Stopwatch
from oarlock.envs.episodes import Plan
from oarlock.maths.distributions import normal
from oarlock.rollout.backends import open_collector


class CountingPolicy:
    """Acts at random, and remembers how far into the episode it is."""

    def initial_carry(self, n):
        return np.zeros(n, np.float32)

    def act(self, params, carry, obs, first, keys, greedy):
        carry = jnp.where(first, 0, carry) + 1
        return normal(keys, 1), carry, {"count": carry}


def worker(env, *settings, slots=None, seed=0):
    slots = slots or Slots(2)
    return open_collector(
        Plan(jobs.task(env, *settings), seed), slots, CountingPolicy(), {}, Stopwatch(), 2, lambda: None
    )


@pytest.mark.parametrize(("ending", "flag"), [("ends_at", "terminated"), ("max_episode_steps", "truncated")])
def test_episodes_follow_each_other_with_no_made_up_step(ending, flag):
    collector = worker("toys:Counter-v0", f"+env.kwargs.{ending}=3")
    rollout = collector.collect({}, 7)
    assert rollout.obs["vector"][:, 0, 0].tolist() == [0, 1, 2, 0, 1, 2, 0]
    assert rollout.next_obs["vector"][:, 0, 0].tolist() == [1, 2, 3, 1, 2, 3, 1]
    assert rollout.first[:, 0].tolist() == [1, 0, 0, 1, 0, 0, 1]
    assert getattr(rollout, flag)[:, 0].tolist() == [0, 0, 1, 0, 0, 1, 0]
    assert rollout.terminated.sum() + rollout.truncated.sum() == 4
    assert rollout.reward.sum() == rollout.valid.sum() == 14
    assert rollout.extras["count"][:, 0].tolist() == [1, 2, 3, 1, 2, 3, 1]
    assert [episode[:3] for episode in collector.envs.finished_episodes()] == [(3, 3, None)] * 4
    again = collector.collect({}, 7)
    assert again.carry.tolist() == [1, 1]
    assert again.reward is rollout.reward


def test_a_slot_lives_the_same_life_on_any_rank():
    together, apart = (worker("Pendulum-v1", slots=slots).collect({}, 5) for slots in (Slots(5), Slots(5, 1, 3)))
    np.testing.assert_allclose(apart.next_obs["vector"], together.next_obs["vector"][:, [1, 4]], atol=1e-6)


def test_seeds_0_and_1_share_no_stream():
    rollouts = [worker("Pendulum-v1", slots=Slots(8), seed=seed).collect({}, 1) for seed in (0, 1)]
    assert len(np.unique([rollout.obs["vector"][0, :, 2] for rollout in rollouts])) == 16
    assert len(np.unique([rollout.action for rollout in rollouts])) == 16


@pytest.mark.parametrize(
    ("fault", "at", "message"),
    [
        ("nan_observation", 5, "nan in its observation"),
        ("nan_observation", 7, "nan in its observation"),  # an episode's last
        ("inf_reward", 5, "inf in its reward"),
    ],
)
def test_bad_numbers_are_named(fault, at, message):
    collector = worker("toys:Faulty-v0", f"+env.kwargs={{fault:{fault},at:{at}}}", slots=Slots(4, 1, 2))
    with pytest.raises(OarlockError, match=f"slot 1 gave {message} at its step {at}"):
        collector.collect({}, 10)
