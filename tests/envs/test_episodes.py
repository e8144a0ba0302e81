from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse

import jobs
from oarlock import OarlockError
from oarlock.core.settings import build
from oarlock.core.slots import Slots
from oarlock.core.stopwatch import Stopwatch
from oarlock.entry.config.loading import load_config
from oarlock.envs.curriculum import CurriculumSettings, open_curriculum
from oarlock.envs.episodes import Plan, evaluation_seed
from oarlock.envs.infos import numbers_in
from oarlock.envs.task import Task
from oarlock.rollout.backends import open_collector
from policies import RandomPolicy


def plan(env, *settings, seed=0):
    task = Task(jobs.task(env, *settings).settings.seeded(seed))
    curriculum = build(load_config(settings, 1)["curriculum"], "curriculum", CurriculumSettings)
    return Plan(task, seed, open_curriculum(curriculum, task, lambda: None))


def worker(plan, count):
    slots = Slots(count, agents_per_env=plan.task.agents_per_env)
    return open_collector(plan, slots, RandomPolicy(plan.task.actions.shape), {}, Stopwatch(), 1, lambda: None)


def test_agents_that_leave_and_join_have_episodes_of_their_own():
    collector = worker(plan("pettingzoo:multi_agent_toys"), 2)
    rollout = collector.collect({}, 7)
    assert rollout.valid[:, 3:].T.tolist() == [[1] * 7, [1, 1, 0, 0, 1, 1, 1], [0, 0, 0, 1, 1, 1, 0]]
    assert np.argwhere((rollout.first & rollout.valid)[:, 3:]).tolist() == [
        [0, 0],
        [0, 1],
        [3, 2],
        [4, 1],
        [6, 0],
        [6, 1],
    ]
    assert np.argwhere(rollout.terminated[:, 3:]).tolist() == [[1, 1]]
    assert np.argwhere(rollout.truncated[:, 3:]).tolist() == [[5, 0], [5, 1], [5, 2]]
    assert rollout.next_obs["vector"][:, 4, 3].tolist() == [1, 2, 0, 4, 5, 6, 1]
    assert collector.envs.finished_episodes()[1][:2] == (pytest.approx(rollout.reward[:6, 3:].sum() / 3), 6)


def test_a_staggered_cut_is_a_time_limit_for_every_agent_and_counts_as_no_episode():
    collector = worker(plan("pettingzoo:multi_agent_toys", "env.stagger=true"), 40)
    steady = collector.collect({}, 12).truncated[:, ::3]
    cuts = steady.argmax(axis=0)
    assert set(cuts) == set(range(6)) and steady.sum() == 80 and steady[cuts + 6, range(40)].all()
    episodes = collector.envs.finished_episodes()
    assert {episode.length for episode in episodes} == {6} and len(episodes) == 40 + (cuts == 5).sum()


@pytest.mark.slow
def test_auto_staggers_only_where_it_can():
    cuts = {
        stagger: [plan("Pendulum-v1", f"env.stagger={stagger}").cut(slot, 0) for slot in range(3)]
        for stagger in ("auto", "true")
    }
    assert cuts["auto"] == cuts["true"] and len(set(cuts["auto"])) == 3
    assert plan("toys:Counter-v0", "env.stagger=auto").cut(0, 0) is None
    compiled = worker(plan("CartPole-v1", "env.backend=jax", "env.stagger=auto"), 200)
    assert not np.any(compiled.collect({}, 8).truncated)


def test_levels_follow_their_own_seed_and_evaluation_has_others():
    assert {plan("toys:Tagged-v0", "env.level_seed=100", seed=seed).reset_seed(3, 0) for seed in (0, 1)} == {103}
    few = plan("toys:Tagged-v0", "env.levels=10", "env.eval_levels=3", seed=7)
    collector = worker(few, 8)
    collector.collect({}, 9)
    assert {episode.numbers["level"] for episode in collector.envs.finished_episodes()} == set(range(7, 17))
    assert [evaluation_seed(few.task.settings, 99, number) for number in range(4)] == [17, 18, 19, 17]


def test_buckets_combine_and_draw_within_their_bins():
    curriculum = plan("toys:Menu-v0", "+curriculum.buckets={salt:{range:[0,9],bins:3},length:[2,4]}").curriculum
    assert [task_index.name for task_index in curriculum.all[::2]] == [
        f"salt={salt} length=2" for salt in ("0..2", "3..5", "6..9")
    ]
    assert len(curriculum.all) == 6 and {curriculum.drawn(5, seed)["salt"] for seed in range(50)} == {6, 7, 8, 9}


def test_tasks_come_as_often_as_their_weights_say():
    collector = worker(plan("toys:Tagged-v0", "+curriculum.tasks={a:{kwargs:{ends_at:1}},b:{weight:3}}"), 8)
    collector.collect({}, 200)
    episodes = collector.envs.finished_episodes()
    assert {(episode.task_index, episode.length) for episode in episodes} == {(0, 1), (1, 3)}
    assert np.mean([episode.task_index for episode in episodes]) == pytest.approx(0.75, abs=0.05)


def test_a_mask_may_be_empty_only_at_an_episodes_end():
    action = {"amount": np.float32([1]), "order": (1,)}
    env = jobs.task("toys:Menu-v0", "+env.kwargs.length=1").make()
    seed = next(seed for seed in range(9) if env.reset(seed=seed)[0]["action_mask"][0])
    assert not env.step(action)[0]["action_mask"].any()
    env = jobs.task("toys:Menu-v0", "+env.kwargs.closed_at=1").make()
    env.reset(seed=seed)
    with pytest.raises(OarlockError, match="no legal action, in an episode that goes on"):
        env.step(action)


def test_only_single_finite_numbers_of_an_info_are_kept():
    odd = {"sparse": scipy.sparse.eye(1), "tensor": SimpleNamespace(dtype="f"), "nan": np.nan, "list": [1], "text": "1"}
    assert numbers_in(odd | {"a\nb": {0: np.ones(1), "flag": np.True_}}) == {"a b/0": 1, "a b/flag": 1}


def test_a_mask_that_comes_only_with_steps_is_found():
    assert jobs.task("toys:Menu-v0", "+env.kwargs.mask_in=steps").mask_source == "info"
