import gymnasium
import numpy as np
import pytest

import jobs
from oarlock.envs import registry
from oarlock.envs.quick.choice import quick_step

TASKS = ["HalfCheetah-v5", "Hopper-v5", "Walker2d-v5"]


def make(name, **kwargs):
    return gymnasium.make(registry.find(name), **kwargs)


@pytest.mark.parametrize("name", TASKS)
def test_the_quick_step_gives_gymnasiums_own_numbers(name):
    ours, theirs = (make(name, max_episode_steps=25) for _ in range(2))
    step, random, endings = quick_step(ours), np.random.default_rng(0), set()
    for episode in range(40):
        for env in (ours, theirs):
            env.reset(seed=episode)
            env.unwrapped.data.qvel[-1] = 40 * episode  # past the clipping, and past Hopper's healthy range
        flags = [False, False]
        while not any(flags):
            action = random.uniform(-1, 1, ours.action_space.shape).astype(np.float32)
            obs, reward, *flags, info = theirs.step(action)
            our_obs, *rest = step(action)
            assert our_obs.tobytes() == obs.astype(np.float32).tobytes()
            assert rest == [reward, *flags, info]
            assert list(rest[-1]) == list(info)
        endings.add("terminated" if flags[0] else "truncated")
    assert endings == ({"truncated"} if name == "HalfCheetah-v5" else {"terminated", "truncated"})


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("CartPole-v1", {}),
        ("CartPole-v1", {"length": np.float32(0.7), "x_threshold": 0.1}),
        ("CartPole-v1", {"kinematics_integrator": "implicit"}),
        ("CartPole-v1", {"_sutton_barto_reward": True}),
        ("Pendulum-v1", {}),
        ("Pendulum-v1", {"max_torque": np.float64(2.5)}),
        ("Pendulum-v1", {"m": np.float32(0.3), "l": 1.3, "max_speed": 3, "max_torque": 1.5}),
    ],
)
def test_a_quick_classic_task_has_gymnasiums_own_state(name, changes):
    ours, theirs = (make(name, max_episode_steps=25) for _ in range(2))
    step, endings = quick_step(ours), set()
    theirs.action_space.seed(0)
    for episode in range(60):
        for env in (ours, theirs):
            vars(env.unwrapped).update(changes)
            env.reset(seed=episode)
        flags = [False, False]
        while not any(flags):
            obs, reward, *flags, info = theirs.step(action := theirs.action_space.sample())
            our_obs, *rest = step(action)
            assert (our_obs.tobytes(), rest) == (obs.tobytes(), [reward, *flags, info])
            assert ours.unwrapped.state.tobytes() == theirs.unwrapped.state.tobytes()
        endings.add("terminated" if flags[0] else "truncated")
    assert endings == ({"truncated"} if name == "Pendulum-v1" else {"terminated", "truncated"})


@pytest.mark.parametrize("name", ["FetchPush-v4", "FetchPickAndPlace-v4", "FetchSlideDense-v4"])
def test_a_quick_fetch_task_gives_its_own_numbers_while_the_hand_moves_the_object(name):
    ours, theirs = make(name), make(name)
    step, random, farthest = quick_step(ours), np.random.default_rng(0), 0
    for episode in range(3):
        ours.reset(seed=episode)
        obs, _ = theirs.reset(seed=episode)
        start, flags = obs["achieved_goal"], [False, False]
        while not any(flags):
            to_object = np.append(10 * obs["observation"][6:9], 0)
            action = (to_object + random.uniform(-1, 1, 4)).astype(np.float32)
            obs, reward, *flags, info = theirs.step(action)
            our_obs, *rest = step(action)
            assert {key: x.tobytes() for key, x in our_obs.items()} == {key: x.tobytes() for key, x in obs.items()}
            assert rest == [reward, *flags, info]
        farthest = max(farthest, np.linalg.norm(obs["achieved_goal"] - start))
    assert farthest > 0.02


def test_a_changed_task_keeps_its_own_step(monkeypatch):
    monkeypatch.setattr("gymnasium.envs.classic_control.PendulumEnv._get_obs", lambda _: np.zeros(3, "f4"))
    assert not quick_step(make("Pendulum-v1"))
    assert not quick_step(make("Hopper-v5", ctrl_cost_weight=1.0))
    assert not quick_step(gymnasium.wrappers.ClipReward(make("Hopper-v5"), 0, 1))
    assert not quick_step(make("CartPole-v1", sutton_barto_reward=True))
    assert not quick_step(make("Ant-v5"))
    ending_early = make("FetchPush-v4")
    ending_early.unwrapped.compute_terminated = lambda *_: True
    assert not quick_step(ending_early)


def test_arguments_that_an_entry_point_gives_count_as_a_change():
    from gymnasium.envs.mujoco.hopper_v5 import HopperEnv

    spec = gymnasium.envs.registration.EnvSpec(
        "Costly-v0", lambda: HopperEnv(ctrl_cost_weight=1.0), order_enforce=False, disable_env_checker=True
    )
    assert not quick_step(gymnasium.make(spec, max_episode_steps=9))


@pytest.mark.parametrize(
    ("name", "skipped"),
    [
        ("Hopper-v5", "gymnasium.envs.mujoco.MujocoEnv.do_simulation"),
        ("FetchPush-v4", "gymnasium_robotics.utils.mujoco_utils.mocap_set_action"),
    ],
)
def test_training_uses_the_quick_step_and_collects_the_same(name, skipped, monkeypatch):
    theirs = jobs.collector(name, "env.wrappers=[{_target_:gymnasium.Wrapper}]")
    expected = theirs.collect({}, 60)
    ours = jobs.collector(name)
    monkeypatch.delattr(skipped)
    rollout = ours.collect({}, 60)
    np.testing.assert_equal(dict(rollout.next_obs), dict(expected.next_obs))
    np.testing.assert_array_equal(rollout.reward, expected.reward)
    assert ours.envs.finished_episodes() == theirs.envs.finished_episodes() != []
