"""Recording episodes, and learning from them: as demonstrations, and alone."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import jax.numpy as jnp
import minari
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import jobs
import oarlock
from jobs import TINY_OFF_POLICY, cli, rows, train
from oarlock import OarlockError
from oarlock.core.progress import Progress
from oarlock.core.slots import Slots
from oarlock.envs.datasets import Dataset, Recorder, Recording, write_dataset
from oarlock.extend import OffPolicyBatch
from oarlock.replay.buffer import example_step
from oarlock.replay.recorded import RecordedBuffer, Stretches
from oarlock.replay.sampling import Sampler

SMALL = ("agent.network.hidden=[]", "agent.buffer_size=80")


def record(env, *settings, episodes=6, act=None, folder="data"):
    """A dataset of random actions, or of those that `act(env, obs)` gives."""
    task = jobs.task(env, *settings)
    recorder = Recorder(task.make(), task.mask_source == "info")
    recorder.action_space.seed(0)

    def episode(seed):
        (obs, _), ended = recorder.reset(seed=seed), [False]
        while not any(ended):
            action = act(recorder.unwrapped, obs) if act else recorder.action_space.sample()
            obs, _, *ended, _ = recorder.step(action)
        return recorder.recording()

    path = Path(folder).absolute()
    write_dataset(path, recorder.recorded_space, task.actions.space, map(episode, range(episodes)), "test")
    return path


@given(st.lists(st.integers(1, 9), min_size=1, max_size=6), st.integers(1, 7), st.integers(1, 3))
def test_the_slots_draw_every_step_of_a_dataset_alike_with_the_whole_rest_of_its_episode(lengths, count, ranks):
    def read_episode(number):
        obs, length = 100 * number + np.arange(lengths[number] + 1, dtype=np.float32)[:, None], lengths[number]
        steps = {"obs": {"vector": obs[:-1]}, "action": np.zeros((length, 1)), "reward": np.ones(length), "info": {}}
        return steps | {"terminated": np.arange(length) == length - 1}, {"vector": obs[-1:]}

    example, drawable = example_step({"vector": np.zeros(1)}, np.zeros(1), {}), []
    for rank in range(min(ranks, count)):
        slots = Slots(count, rank, min(ranks, count))
        buffer = RecordedBuffer(example, Stretches(lengths, count), slots, read_episode)
        drawable += [x for rollout in buffer.rollouts() for x in rollout.obs["vector"].ravel()]
        batch = Sampler(buffer, 0, 1.0, 9, False, None)(slots.deal(0, 1, 200)).transitions
        number, step = np.divmod(batch.obs["vector"][..., 0].astype(int), 100)
        np.testing.assert_array_equal(batch.reward, np.array(lengths)[number] - step)
        np.testing.assert_array_equal(batch.next_obs["vector"][..., 0], 100 * number + np.array(lengths)[number])
        assert not batch.discount.any() and set(batch.obs["vector"].ravel()) <= set(drawable)
    every_step = [100 * number + step for number, length in enumerate(lengths) for step in range(length)]
    assert set(drawable) == set(every_step) and len(drawable) - len(every_step) < count


@pytest.mark.parametrize(
    ("timesteps", "demonstrations", "cost"), [(99, "null", 1 / 32), (100, "null", 1 / 8), (99, "data", 1 / 8)]
)
def test_the_motion_bonus_lasts_for_its_steps_and_gives_way_to_demonstrations(timesteps, demonstrations, cost):
    record("toys:Line-v0")
    typed = "agent.her.motion_bonus=0.75", "agent.her.motion_bonus_steps=100", f"agent.demonstrations={demonstrations}"
    agent = jobs.learner("agent=sac", *SMALL, *typed, "env.count=2", env="toys:Line-v0")
    agent._experience.replay.add(jobs.collector("toys:Line-v0", info_fields=agent.info_fields).collect({}, 3))
    steps = agent._experience.draw(0, 1, Progress(1000, 1000, timesteps)).transitions
    assert set(steps.reward[steps.obs["vector"][..., 0] % 100 == 0].tolist()) == {-cost, 5 - 1 / 8}


@pytest.mark.parametrize("priorities", [0, 0.6])
def test_demonstrations_have_their_share_of_each_minibatch_and_are_relabelled(priorities):
    record("toys:Line-v0", act=lambda *_: np.float32([1]))
    typed = "agent.demonstrations=data", "agent.demonstration_share=0.25", f"agent.priority_exponent={priorities}"
    agent = jobs.learner("agent=sac", *SMALL, *typed, "env.count=2", env="toys:Line-v0")
    collector = jobs.collector("toys:Line-v0", info_fields=agent.info_fields)
    agent._experience.replay.add(collector.collect({}, 5))
    drawn = agent._experience.draw(0, 8, Progress(1, 1))
    steps, weight = drawn.transitions, drawn.valid if drawn.weight is None else drawn.weight
    is_shown = steps.action[..., 0] == 1
    assert np.sum(weight * is_shown, axis=1) == approx(64) and weight.sum(axis=1) == approx(256)
    goal, reached = steps.obs["desired_goal"][is_shown], steps.next_obs["achieved_goal"][is_shown]
    assert np.mean(goal != -1) == approx(0.8, abs=0.05)
    np.testing.assert_allclose(
        steps.reward[is_shown], (5 * (goal == reached) - reached % 100 / 8)[:, 0]
    )  # by its infos
    assert len(np.unique(drawn.key_data.reshape(-1, 2), axis=0)) == drawn.key_data.size // 2


def test_minaris_own_recording_gives_masks_from_its_infos_and_statistics_to_the_normalizer(monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("minari").absolute()))
    env = minari.DataCollector(gymnasium.make("Taxi-v4", max_episode_steps=8), record_infos=True)
    (state, info), masks = env.reset(seed=0), {}
    for _ in range(8):
        masks[int(state)] = info["action_mask"]
        state, *_, info = env.step(np.flatnonzero(info["action_mask"])[0])
    with pytest.warns(UserWarning):
        env.create_dataset("taxi/first-v0")
    agent = jobs.learner("agent=bc", *SMALL, "env.dataset=taxi/first-v0", env="Taxi-v4")
    obs = agent._experience.draw(0, 1, Progress(1, 1)).transitions.obs
    np.testing.assert_array_equal(obs["action_mask"][0], [masks[state] for state in obs["vector"][0].argmax(axis=-1)])
    assert set(np.flatnonzero(agent.weights()["normalizer"]["vector"]["mean"])) == masks.keys()


def test_nested_observations_come_back_in_the_environments_own_order():
    env = "toys:Guess-v0", "+env.kwargs.actions=grid"
    record(*env, episodes=1)
    agent, task = jobs.learner("agent=bc", *SMALL, "env.dataset=data", env[1], env=env[0]), jobs.task(*env)
    expected = task.observations.zeros(1)
    task.observations.writer(expected)(0, task.make().reset(seed=0)[0])
    drawn = agent._experience.draw(0, 1, Progress(1, 1)).transitions.obs
    np.testing.assert_equal({part: x[0, :1] for part, x in drawn.items()}, expected)


def test_a_clone_from_a_dataset_alone_plays_where_entries_are_not_in_order_and_the_mask_is_a_box():
    env = gymnasium.make("toys:Unsorted-v0")
    steps = {"z": np.zeros((2, 2)), "a": np.ones((2, 1)), "action_mask": np.int8([[0, 1, 1]] * 2)}
    write_dataset(
        Path("data").absolute(),
        env.observation_space,
        env.action_space,
        [Recording(steps, np.array([2]), np.ones(1), True)],
        "test",
    )
    typed = "agent=bc", *SMALL, "env.dataset=data", "total_steps=200", "agent.normalize_observations=false"
    for name, env_id in (("named", "toys:Unsorted-v0"), ("alone", "none")):
        train(name, *typed, f"env={env_id}")
        assert '"returns": [2.0]' in cli("eval", name, "--env", "toys:Unsorted-v0", "--episodes", 1, "--json")


def test_actions_that_a_mask_forbids_are_refused():
    record("Taxi-v4", "+env.kwargs.max_episode_steps=3", act=lambda *_: 5)
    with pytest.raises(OarlockError, match="episode 0 of the dataset .* step 0 is one that its action_mask forbids"):
        jobs.learner("agent=bc", *SMALL, "env.dataset=data", env="Taxi-v4")


def without_infos(folder):
    dataset = Dataset(folder)
    episodes = [dataset.read(number)._replace(infos={}) for number in range(dataset.episodes)]
    write_dataset(Path("bare").absolute(), dataset.observation_space, dataset.action_space, episodes, "test")


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        (
            ["agent=sac", "agent.demonstrations=data"],
            "observations of the dataset .*data are Dict.*env=Pendulum-v1 Box",
        ),
        (["agent=iql", "env.dataset=data"], "observations of the dataset .*data are Dict.*, or env=none"),
        (["agent=sac", "agent.demonstrations=2024"], "There is no dataset at 2024"),
        (
            ["agent=sac", "env=toys:Line-v0", "agent.demonstrations=bare"],
            "bare does not fit toys:Line-v0: a step earned",
        ),
        (["agent=iql", "env=none", "env.dataset=data"], "needs the environment's compute_reward"),
        (["agent=sac", "env=toys:Line-v0", "env.dataset=data"], "Use agent=bc.*agent.demonstrations"),
        (["agent=bc", "env=toys:Line-v0", "agent.demonstrations=data"], "learns from env.dataset alone"),
        (["agent=td3", "agent.demonstrations=data", "agent.demonstration_share=0.001"], "leaves none for one side"),
    ],
)
def test_a_dataset_that_does_not_fit_is_refused_by_name_before_training(typed, message):
    without_infos(str(record("toys:Line-v0")))
    with pytest.raises(OarlockError, match=message):
        train("run", "tuned=none", *SMALL, *typed)
    assert not Path("run").exists()


def test_the_losses_of_iql_on_worked_numbers():
    """The target critics say 3 and 2, and the trained ones 1 and 4. V is the observation: 1 or 4, and then 10."""
    record("toys:Cue-v0")
    method = jobs.learner("agent=iql", *SMALL, "env.dataset=data", "agent.max_weight=15", env="toys:Cue-v0").method
    method.critics = lambda weights, *_: jnp.tile(jnp.array(weights)[:, None, None], (1, 2, 1))
    method.value = SimpleNamespace(apply=lambda _, obs: obs["vector"])
    method.actor = SimpleNamespace(apply=lambda *_: SimpleNamespace(log_prob=lambda _: jnp.array([-1.0, -2])))
    obs, next_obs = {"vector": jnp.array([1.0, 4])}, {"vector": jnp.array([10.0, 10])}
    batch = OffPolicyBatch(obs, None, np.ones(2), np.array([0.5, 0]), next_obs, dict.fromkeys(method.key_streams))
    arguments = {"critic": [1.0, 4], "value": 0, "actor": 0}, {"critic": [3.0, 2]}, batch
    assert method.value_loss(*arguments).value == approx([0.7 * 1, 0.3 * 4])
    assert method.critic_loss(*arguments).value == approx([(25 + 4) / 2, (0 + 9) / 2])
    assert method.actor_loss(*arguments).value == approx([15, 2 * np.exp(-6)])


@pytest.mark.slow
@pytest.mark.parametrize("discrete", [False, True])
def test_bc_copies_the_commonest_action_and_iql_finds_the_best(discrete):
    random, env = np.random.default_rng(0), ("toys:Cue-v0", f"+env.kwargs={{steps:1,discrete:{discrete}}}")

    def mostly_wrong(env, obs):
        sign = env.sign * random.choice([1, -1], p=[0.3, 0.7])
        return int(sign > 0) if discrete else np.float32([0.5 * sign])

    record(*env, episodes=80, act=mostly_wrong)
    typed = f"env={env[0]}", env[1], "env.dataset=data", "total_steps=600", "agent.network.hidden=[16]", "agent.tau=0.1"
    typed += "agent.learning_rate=1e-2", "agent.batch_size=32", "eval.episodes=10", "video.enabled=false"
    assert [rows(train(agent, f"agent={agent}", *typed))[-1]["reward"] for agent in ("bc", "iql")] == [-1, 1]


@pytest.mark.slow
def test_a_policys_recorded_episodes_open_in_minari_and_teach_its_clone_without_an_environment():
    train("teacher", *jobs.TINY_PPO, "env=Taxi-v4", "+env.kwargs.max_episode_steps=6", "total_steps=128")
    assert "has 9 episodes, of 54 steps in all" in cli("dataset", "teacher", "--episodes", 9, "-o", "my data")
    episodes = list(minari.MinariDataset(Path("my data/data").absolute()))
    assert len({episode.observations[0] for episode in episodes}) > 5
    assert all(each.truncations[-1] and len(each.infos["prob"]) == 7 for each in episodes)

    typed = "env=none", "env.dataset=my data", "total_steps=200", "agent.learning_rate=0.03", "agent.network.hidden=[]"
    policy = oarlock.load_policy(train("clone", "agent=bc", *typed))
    for episode in episodes:
        infos = {"action_mask": episode.infos["action_mask"][:-1]}
        np.testing.assert_array_equal(policy.act(episode.observations[:-1], infos, batch=True), episode.actions)
    unmasked = jobs.learner("agent=bc", *SMALL, "env.dataset=my data", "env.masks=false", env="Taxi-v4")
    assert unmasked._experience.draw(0, 1, Progress(1, 1)).transitions.obs.keys() == {"vector"}
    assert "Taxi-v4" in cli("eval", "clone", "--env", "Taxi-v4", "--episodes", 1)
    with pytest.raises(OarlockError, match="exists already"):
        cli("dataset", "teacher", "--episodes", 1, "-o", "my data")
    with pytest.raises(OarlockError, match="add --episodes N"):
        cli("dataset", "teacher", "-o", "other")


@pytest.mark.slow
def test_demonstrations_teach_what_exploring_never_finds():
    def shortest_way(env, obs):
        return np.flatnonzero(obs["achieved_goal"] != obs["desired_goal"])[0]

    record("oarlock/BitFlip-v0", episodes=300, act=shortest_way)
    typed = "agent=dqn", "env=oarlock/BitFlip-v0", "agent.her=null", "total_steps=6000", "eval.episodes=50"
    typed += "agent.network.hidden=[128]", "agent.dueling=false"
    assert rows(jobs.learn("with", *typed, "agent.demonstrations=data"))[-1]["success_rate"] > 0.4
    assert rows(jobs.learn("without", *typed))[-1]["success_rate"] < 0.1


@pytest.mark.slow
def test_a_run_without_environments_is_not_taken_for_a_hung_one():
    record("toys:Cue-v0")
    typed = "agent=bc", "env=none", "env.dataset=data", "agent.network.hidden=[]", "total_steps=1e9"
    jobs.launch("run_dir=run", *jobs.QUIET, *typed, "hang_timeout=3", "max_minutes=0.2")
    assert jobs.status("run") == "stopped" and "no progress" not in jobs.log("run")


PRIORITIES = ("agent.priority_exponent=0.6",)
MEMORY = ("agent.memory=gru", "agent.memory_size=4", "agent.segment_steps=4", "agent.burn_in_steps=2")
REACH = ("env=FetchReach-v4", "+env.kwargs.max_episode_steps=6")
BITS = ("env=oarlock/BitFlip-v0", "+env.kwargs.bits=4")


@pytest.mark.slow
def test_each_part_and_all_together_are_the_same_on_any_ranks_and_resume_exactly():
    reach, bits = (
        record("FetchReach-v4", REACH[1], folder="reach"),
        record("oarlock/BitFlip-v0", BITS[1], folder="bits"),
    )
    common = (*TINY_OFF_POLICY, "total_steps=240", "log.every=80", "checkpoint.every=120", "agent.n_step=2")
    offline = (*common, "agent.warmup_steps=0", "agent.updates_per_step=0.05")
    experiments = [
        ["agent=sac", *REACH, *common, *PRIORITIES, *MEMORY, f"agent.demonstrations={reach}", "agent.her.candidates=2"],
        ["agent=td3", *REACH, *common, *PRIORITIES, *MEMORY, f"agent.demonstrations={reach}", "agent.memory=lstm"],
        ["agent=rainbow", *BITS, *common, *MEMORY, f"agent.demonstrations={bits}", "agent.target_every=4"],
        ["agent=dqn", "env=toys:Static-v0", "+env.kwargs.shape=[3,5,6]", *common, *PRIORITIES, "agent.buffer_size=80"],
        ["agent=dqn", "env=CartPole-v1", *common, *MEMORY],
        ["agent=ddpg", *REACH, *common, f"agent.demonstrations={reach}", "agent.her=null"],
        ["agent=iql", *REACH, *offline, f"env.dataset={reach}", *PRIORITIES],
        ["agent=bc", *BITS, *offline, f"env.dataset={bits}", *MEMORY],
    ]
    jobs.assert_same_on_any_ranks(*experiments)
    for number in range(len(experiments)):
        jobs.assert_resumes_exactly(Path(f"on_1/{number}"), 120)

    shutil.rmtree(reach)
    record("FetchReach-v4", REACH[1], episodes=5, folder="reach")
    with pytest.raises(OarlockError, match="has changed: the run began with 6 episodes"):
        oarlock.train("run_dir=on_1/5", "resume=true", "total_steps=400")
