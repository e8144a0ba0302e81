import signal

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jobs
from oarlock import OarlockError
from oarlock.core.slots import Slots
from oarlock.core.stopwatch import Stopwatch
from oarlock.envs.episodes import Plan
from oarlock.rollout.backends import open_collector
from oarlock.rollout.looped import LoopedCollector


class CountingPolicy:
    """Acts at random, and remembers how far into the episode it is."""

    def initial_carry(self, n):
        return np.zeros(n, np.float32)

    def act(self, params, carry, obs, first, keys, greedy):
        carry = jnp.where(first, 0, carry) + 1
        return jax.vmap(lambda key: jax.random.uniform(key, (1,), minval=-1))(keys), carry, {"count": carry}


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


A_WRAPPER = "env.wrappers=[{_target_:gymnasium.Wrapper}]"


@pytest.mark.parametrize("env", ["Pendulum-v1", "InvertedPendulum-v5"])  # one is truncated, and one terminates
def test_the_compiled_loop_collects_what_a_call_for_each_step_does(env):
    looped, stepped = (worker(env, "+env.kwargs.max_episode_steps=9", *more) for more in ((), (A_WRAPPER,)))
    assert isinstance(looped, LoopedCollector) and not isinstance(stepped, LoopedCollector)
    for steps in (20, 1, 20):
        ours, theirs = looped.collect({}, steps), stepped.collect({}, steps)
        jax.tree.map(lambda x, y: np.testing.assert_array_equal(x, y, strict=True), ours, theirs)
    assert ours.first.sum() >= 4
    assert looped.envs.finished_episodes() == stepped.envs.finished_episodes()


@pytest.mark.parametrize("settings", [("toys:Counter-v0",), ("Pendulum-v1", "+env.kwargs.render_mode=rgb_array")])
def test_environments_that_may_mind_are_not_stepped_from_compiled_code(settings):
    assert not isinstance(worker(*settings), LoopedCollector)


def test_an_error_comes_out_of_the_compiled_loop_as_it_is(monkeypatch):
    calls = []

    def step(self, action):
        calls.append(action)
        raise ZeroDivisionError("the simulator broke")

    monkeypatch.setattr("gymnasium.envs.classic_control.PendulumEnv.step", step)
    with pytest.raises(ZeroDivisionError, match="the simulator broke\nThat was Pendulum-v1, in slot 0"):
        worker("Pendulum-v1").collect({}, 10)
    assert len(calls) == 1


def test_the_compiled_loop_refuses_actions_that_are_transposed(monkeypatch):
    collector = worker("Pendulum-v1")
    monkeypatch.setattr(CountingPolicy, "act", lambda *_: (jnp.zeros((1, 2)), jnp.zeros(2), {}))
    with pytest.raises(ValueError, match="broadcast"):
        collector.collect({}, 3)


@pytest.fixture
def own_step(monkeypatch):
    """So that a task can be patched after it is made."""
    monkeypatch.setattr("oarlock.envs.vector.simulators.quick_step", lambda env: None)


def test_the_compiled_loop_names_a_bad_number(monkeypatch, own_step):
    collector = worker("Pendulum-v1")
    monkeypatch.setattr("gymnasium.envs.classic_control.PendulumEnv._get_obs", lambda _: np.full(3, np.nan, "f4"))
    with pytest.raises(OarlockError, match="slot 0 gave nan in its observation at its step 1"):
        collector.collect({}, 10)


def test_a_wrapper_that_comes_with_the_id_keeps_the_call_for_each_step(monkeypatch):
    spec = gymnasium.wrappers.ClipAction(gymnasium.make("Pendulum-v1")).spec
    monkeypatch.setitem(gymnasium.registry, "Pendulum-v1", spec)
    assert not isinstance(worker("Pendulum-v1"), LoopedCollector)


def test_simulators_keep_their_tiniest_numbers_in_the_compiled_loop(monkeypatch, own_step):
    collector, tiny = worker("Pendulum-v1"), np.full(3, 1e-20, "f4")
    monkeypatch.setattr("gymnasium.envs.classic_control.PendulumEnv._get_obs", lambda _: tiny * tiny)
    assert collector.collect({}, 2).next_obs["vector"].all()


def test_ctrl_c_in_the_compiled_loop_is_an_interruption():
    collector, usual = worker("Pendulum-v1", slots=Slots(1)), signal.signal(signal.SIGALRM, signal.default_int_handler)
    collector.collect({}, 2000)
    for attempt in range(30):  # some arrive while XLA computes, and some while the environment steps
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.005 + attempt * 1e-4)
            while True:
                collector.collect({}, 2000)
    signal.signal(signal.SIGALRM, usual)
