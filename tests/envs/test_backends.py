import re
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import psutil
import pytest

import jobs
import oarlock
from jobs import QUIET, TINY_OFF_POLICY, TINY_PPO, rows, train
from oarlock import OarlockError
from oarlock.core.slots import Slots
from oarlock.core.stopwatch import Stopwatch
from oarlock.entry.config.loading import load_config
from oarlock.envs.episodes import Plan
from oarlock.envs.vector.process import worker_count
from oarlock.rollout.backends import open_collector
from policies import RandomPolicy

JAX_TOY = ("env=jax_toys:Counter", "env.backend=jax")


@pytest.fixture
def worker():
    opened = []

    def make(env, *settings, slots=None):
        task, slots = jobs.task(env, *settings), slots or Slots(5)
        policy = RandomPolicy(task.actions.shape)
        opened.append(open_collector(Plan(task, 0), slots, policy, {}, Stopwatch(), 2, lambda: None))
        return opened[-1]

    yield make
    for collector in opened:
        collector.envs.close()


def workers_of(process):
    return [
        child for child in process.children(recursive=True) if "oarlock.envs.vector.process_worker" in child.cmdline()
    ]


def test_worker_counts_follow_the_cores_and_the_sizes():
    assert [worker_count(*sizes) for sizes in ((8, 1), (2, 16), (8, 4), (8, 7), (10, 4))] == [1, 2, 4, 4, 4]


@pytest.mark.slow
def test_workers_give_what_the_rank_itself_would_and_take_over_its_episodes(worker):
    alone, apart = worker("CartPole-v1"), worker("CartPole-v1", "env.backend=process", "env.workers=3")
    assert len(workers_of(psutil.Process())) == 3 and len(apart.envs.groups) == 2
    for _ in range(2):
        np.testing.assert_equal(apart.collect({}, 40), alone.collect({}, 40))
    assert sorted(apart.envs.finished_episodes()) == sorted(alone.envs.finished_episodes()) != []

    later = worker("CartPole-v1", "env.backend=process", "env.workers=1")
    later.restore(alone.state())
    later.envs.restore(alone.envs.state())
    np.testing.assert_equal(later.collect({}, 40), alone.collect({}, 40))
    assert later.envs.restarted == 0
    later.envs.close()
    apart.envs.close()
    assert not workers_of(psutil.Process())


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise", r"(?s)slots \[0, 1\] failed.*toys.py.*the simulator broke"),
        ("segfault", r"(?s)Rank 0 on .*Segmentation fault.*toys.py"),
    ],
)
def test_a_crashed_worker_is_reported(worker, fault, message):
    settings = ("env.backend=process", "env.workers=1", f"+env.kwargs.fault={fault}")
    with pytest.raises(OarlockError, match=message):
        worker("toys:Faulty-v0", *settings, slots=Slots(2)).collect({}, 30)


@pytest.mark.slow
def test_a_stuck_worker_under_mpi_ends_the_job_with_its_stack_and_dies_with_its_rank():
    settings = ("env=toys:Faulty-v0", "+env.kwargs={fault:sleep,at:60}", "env.backend=process", "hang_timeout=4")
    job = jobs.start("run_dir=run", *QUIET, *TINY_PPO, *settings, "env.workers=1", ranks=2)
    jobs.wait_until(Path("fault_time").exists, job)
    children = workers_of(psutil.Process(job.pid))
    assert len(children) == 2 and not any(name.startswith(("PMI", "OMPI")) for name in children[0].environ())
    result = jobs.finish(job, fails=True)
    assert "made no progress" in result.stderr and re.search(r'toys.py", line \d+ in step', result.stderr)
    assert "4 environments in 1 worker processes" in jobs.log("run")
    assert not jobs.left_behind()


@pytest.mark.parametrize(
    ("kwargs", "terminated"), [("{ends_at:3}", 1), ("{max_episode_steps:3}", 0), ("{ends_at:3,max_episode_steps:3}", 1)]
)
def test_compiled_episodes_tell_an_ending_from_a_time_limit(worker, kwargs, terminated):
    collector = worker("jax_toys:Counter", "env.backend=jax", f"+env.kwargs={kwargs}", slots=Slots(2))
    rollout = collector.collect({}, 7)
    assert rollout.obs["vector"][:, 0, 0].tolist() == [0, 1, 2, 0, 1, 2, 0]
    assert rollout.next_obs["vector"][:, 0, 0].tolist() == [1, 2, 3, 1, 2, 3, 1]
    assert rollout.first[:, 0].tolist() == [1, 0, 0, 1, 0, 0, 1]
    assert rollout.terminated[:, 0].tolist() == [0, 0, terminated] * 2 + [0]
    assert rollout.truncated[:, 0].tolist() == [0, 0, 1 - terminated] * 2 + [0]
    assert len(np.unique(rollout.obs["vector"][..., 1])) == 14
    assert collector.envs.finished_episodes()[0][:3] == (pytest.approx(rollout.reward[:3, 0].sum()), 3, 1)


@pytest.mark.slow
def test_envpool_makes_up_no_step_between_episodes_and_its_slots_ignore_their_rank(worker):
    collector = worker("CartPole-v1", "env.backend=envpool")
    rollout = collector.collect({}, 100)
    obs, next_obs, ended = rollout.obs["vector"], rollout.next_obs["vector"], rollout.terminated
    assert (rollout.reward == 1).all() and (rollout.first[1:] == ended[:-1]).all() and ended.sum() > 10
    assert abs(obs[rollout.first]).max() <= 0.05 and abs(next_obs[ended][:, 2]).min() > 0.2
    np.testing.assert_array_equal(obs[1:][~ended[:-1]], next_obs[:-1][~ended[:-1]])
    apart = worker("CartPole-v1", "env.backend=envpool", slots=Slots(5, 1, 3)).collect({}, 100)
    np.testing.assert_array_equal(apart.obs["vector"], obs[:, [1, 4]])


@pytest.mark.slow
def test_an_envpool_run_is_evaluated_and_filmed_and_restarts_its_episodes_on_resume():
    train("run", *TINY_PPO, "env=CartPole-v1", "env.backend=envpool", "total_steps=128", "eval.episodes=2")
    assert rows("run")[-1]["reward"] > 5 and Path("run/videos/step_128.mp4").exists()
    oarlock.train("run_dir=run", "resume=true", "total_steps=256")
    assert "so their episodes restart" in jobs.log("run")
    with pytest.raises(OarlockError, match="cannot change env.backend from envpool to sync"):
        oarlock.train("run_dir=run", "resume=true", "env.backend=sync")


@pytest.mark.slow
def test_gymnax_cartpole_is_solved_and_filmed():
    run = jobs.learn("run", "env=CartPole-v1", "env.backend=jax", "total_steps=1e6", "eval.episodes=2")
    assert rows(run)[-1]["reward"] >= 475
    assert imageio_ffmpeg.count_frames_and_secs(next(run.glob("videos/*.mp4")))[0] > 475


@pytest.mark.slow
def test_a_compiled_run_resumes_exactly():
    settings = ("agent=ddpg", *TINY_OFF_POLICY, *JAX_TOY, "+env.kwargs.ends_at=7", "total_steps=240")
    jobs.assert_resumes_exactly(train("whole", *settings, "checkpoint.every=120", "agent.noise_correlation=0.5"), 120)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (("env=CartPol-v1", "env.backend=envpool"), "EnvPool has no CartPol-v1. Did you mean CartPole-v1"),
        (("env=toys:Wordy", "env.backend=jax"), "not a class with gymnax's reset_env"),
        (("env=Asterix-MinAtar",), "needs env.backend=jax"),
        ((*JAX_TOY, "+env.kwargs.colour=1"), "refuses env.kwargs"),
        ((*JAX_TOY, "env.wrappers=[{_target_:toys.Signalling}]"), "cannot apply env.wrappers"),
    ],
)
def test_what_a_back_end_cannot_do_is_refused_by_name(settings, message):
    with pytest.raises(OarlockError, match=message):
        train("run", *settings)
    assert not Path("run").exists()


@pytest.mark.slow
@pytest.mark.parametrize("env", ["DiscountingChain-bsuite", "BernoulliBandit-misc", "GaussianBandit-misc"])
def test_a_horizon_that_is_the_tasks_own_end_is_not_bootstrapped(worker, env):
    rollout = worker(env, "env.backend=jax", "+env.kwargs.max_episode_steps=3", slots=Slots(1)).collect({}, 3)
    assert rollout.terminated[:, 0].tolist() == [0, 0, 1] and not rollout.truncated.any()
    assert repr(jobs.task(env, "env.backend=jax").time_limit) == "100"


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["sync", "envpool"])
@pytest.mark.parametrize("press_fire", [False, True])
def test_both_back_ends_press_fire_only_when_asked(backend, press_fire):
    """Breakout's ball waits for FIRE, so a player who does nothing loses a life only if it was pressed."""
    settings = f"env.backend={backend}", f"env.press_fire={press_fire}", "+env.kwargs.repeat_action_probability=0.0"
    env = jobs.task("ALE/Breakout-v5", *settings).make()
    env.reset(seed=0)
    lives = [env.step(np.int64(0))[4]["lives"] for _ in range(60)]
    assert (lives[-1] < 5) == press_fire


def test_an_older_envpool_run_goes_on_pressing_fire():
    config = train("run", *TINY_PPO, "env=CartPole-v1", "env.backend=envpool", "total_steps=1") / "config.yaml"
    config.write_text(config.read_text().replace("  press_fire: false\n", ""))
    assert load_config(["run_dir=run", "resume=true"], 1)["env"]["press_fire"] is True


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "shape", "frames"),
    [
        ((), (4, 84, 84), 4),
        (("+env.kwargs.frameskip=2",), (4, 84, 84), 2),
        (("env.preprocess=false",), (210, 160, 3), 4),
    ],
)
def test_atari_is_preprocessed_unless_that_is_turned_off(settings, shape, frames):
    env = jobs.task("ALE/Pong-v5", "tuned=none", *settings).make()
    observation, before = env.reset(seed=0)
    after = env.step(np.int64(0))[4]
    assert (observation.shape, after["frame_number"] - before["frame_number"]) == (shape, frames)
