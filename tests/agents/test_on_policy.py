from pathlib import Path

import imageio_ffmpeg
import numpy as np
import onnxruntime
import pytest

import jobs
import oarlock
from jobs import TINY_OFF_POLICY, TINY_PPO, cli, rows, train
from multi_agent_toys import Shifts
from oarlock import OarlockError
from oarlock.evaluation.recordings import RecordedEpisode
from oarlock.stores import models
from toys import Menu

RECURRENT = ("agent=ppo_lstm", *TINY_PPO, "agent.memory_size=16", "agent.segment_steps=4")
QUICK = ("agent.learning_rate=0.01", "agent.gamma=0.5", "agent.epochs=4")
MENU, SHIFTS = "env=toys:Menu-v0", "env=pettingzoo:multi_agent_toys"


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    run = tmp_path_factory.mktemp("teacher") / "run"
    return train(run, *RECURRENT, *QUICK, MENU, "total_steps=6400", "eval.episodes=16", "video.enabled=false")


@pytest.mark.slow
def test_an_lstm_recalls_a_cue_under_masks_with_mixed_actions_also_when_loaded_exported_or_replayed(teacher):
    assert rows(teacher)[-1]["reward"] > 2.8
    cli("export", teacher, "--onnx", "policy.onnx")
    env, policy, session = Menu(), oarlock.load_policy(teacher), onnxruntime.InferenceSession("policy.onnx")
    carry = np.ones((1, 32), "f4")
    for seed in range(8):
        observation, info = env.reset(seed=seed)
        policy.reset()
        for step in range(3):
            action = policy.act(observation, info)
            feed = {"observation": [observation], "action_mask": [env.mask * 1.0], "first": [step == 0], "carry": carry}
            amount, order, carry = session.run(["action.amount", "action.order.0", "next_carry"], feed)
            assert order[0] == action["order"][0] == env.dish + 1
            assert amount[0] == pytest.approx(action["amount"], abs=1e-5)
            observation, *_, info = env.step(action)
    assert policy.act(observation, {"action_mask": np.arange(3) != env.dish}, greedy=False)["order"][0] != env.dish + 1

    with pytest.warns(UserWarning, match="learned under action masks"):
        policy.act(observation)

    cli("eval", teacher, "--episodes", 1, "--replays", "kept")
    assert RecordedEpisode(next(Path("kept").glob("*/*"))).play(env, lambda: None)[0] > 2.5


@pytest.mark.slow
def test_a_teacher_halves_the_steps_to_its_score(teacher):
    def steps(run, *settings):
        watched = ("seed=1", "total_steps=1280", "schedule_steps=6400", "eval.episodes=16", "eval.every=1")
        table = rows(train(run, *RECURRENT, *QUICK, "agent.learning_rate=4e-3", MENU, *watched, *settings))
        return next((row["timesteps"] for row in table if row["reward"] > 0.95 * rows(teacher)[-1]["reward"]), 1281)

    assert steps("student", f"agent.teachers=[{teacher}]") <= steps("alone") / 2


@pytest.mark.slow
def test_a_shared_gru_learns_while_agents_come_and_go_and_is_filmed():
    settings = (
        *RECURRENT,
        *QUICK,
        SHIFTS,
        "+env.kwargs.masked=false",
        "agent.memory=gru",
        "agent.minibatch_size=96",
    )
    last = rows(train("run", *settings, "total_steps=8000", "eval.episodes=10"))[-1]
    assert last["reward"] == pytest.approx(13 / 3) and last["env/clock/steps"] == 6
    assert imageio_ffmpeg.count_frames_and_secs(next(Path("run/videos").iterdir()))[0] == 7
    env, policy, total = Shifts(masked=False), oarlock.load_policy("run"), 0
    observations, _ = env.reset(seed=5)
    while env.agents:
        observations, rewards, *_ = env.step(policy.act({agent: observations[agent] for agent in env.agents}))
        total += sum(rewards.values())
    assert total == 13


@pytest.mark.slow
def test_ranks_and_stops_change_nothing_with_everything_switched_on(teacher):
    common = [*RECURRENT, "log.every=1", "checkpoint.every=1", "checkpoint.keep=9", "env.stagger=3", "env.levels=50"]
    common += ["curriculum.sampling=progress", "curriculum.refresh=3", "curriculum.score_range=[-1,4]"]
    alone = [*common, MENU, "total_steps=512", "+curriculum.buckets={length:[3,5],salt:{range:[0.0,1],bins:2}}"]
    alone += [f"agent.teachers=[{teacher},{{model:{teacher},value_weight:0}}]", "agent.teacher_steps=2000"]
    alone += ["agent.vtrace=true", "agent.priority_exponent=0.7", "agent.gradient_accumulation=2"]
    alone += ["agent.entropy_floor=2", "agent.l2=1e-3", "agent.l2_to_initial=0.1", "agent.initial_refresh_steps=256"]
    alone += ["+agent.critic={optimizer:rmsprop,schedule:cosine,restart_steps:200}", "agent.rate_warmup_steps=200"]
    shifts = [
        *common,
        SHIFTS,
        "total_steps=1000",
        "+curriculum.buckets.render_mode=[a,b]",
        "env.backend=process",
    ]
    shifts += ["env.workers=1", "agent.memory=gru", "agent.priority_exponent=0.5", "agent.minibatch_size=96"]
    jobs.assert_same_on_any_ranks(alone, shifts, on_2=0)

    for whole in ("on_1/0", "on_1/1"):
        jobs.assert_resumes_exactly(whole, rows(whole)[1]["timesteps"])
    last = rows("on_3/0")[-1]
    assert last["curriculum/length=5 salt=0.5..1/probability"] != 0.25 and 0 < last["env/bill/salt"] < 1
    assert last["train/teacher1_value_loss"] == last["train/teacher0_value_loss"] > 0
    assert min(last[f"train/{name}"] for name in ("critic_grad_variance", "penalty_loss", "entropy_floor_loss")) > 0
    assert not [name for name in last if "waiter" in name or "table" in name]


@pytest.mark.slow
def test_segments_start_from_the_state_that_acted_and_a_frozen_actor_stays():
    frozen = ("agent.learning_rate=0", "+agent.critic.learning_rate=0.01", "agent.minibatch_size=30")
    run = train("run", *RECURRENT, *frozen, "agent.segment_steps=5", "total_steps=256", "checkpoint.every=128")
    assert rows(run)[-1]["train/kl"] < 1e-9
    assert "segment_steps is adjusted from 5 to 4" in jobs.log(run) and "to 32, which" in jobs.log(run)
    before, after = (models.read_weights(run / f"checkpoints/step_{step}") for step in (128, 256))
    np.testing.assert_equal([after["actor"], after["memory"]], [before["actor"], before["memory"]])
    assert (after["critic"]["params"]["head"]["kernel"] != before["critic"]["params"]["head"]["kernel"]).all()
    with pytest.raises(OarlockError, match="cannot change which optimizers it has"):
        oarlock.train("run_dir=run", "resume=true", "agent.l2_to_initial=1")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "illegal"),
    [(TINY_PPO, False), ((*TINY_PPO, "env.masks=false"), True), (("agent=sac", *TINY_OFF_POLICY), False)],
)
def test_taxis_masks_are_used_by_themselves(settings, illegal):
    taxi = ("env=Taxi-v4", "env.wrappers=[{_target_:worlds.CountingIllegal}]", "+env.kwargs.max_episode_steps=15")
    assert (rows(train("run", *taxi, *settings, "total_steps=256"))[-1]["env/illegal"] > 0) == illegal


@pytest.mark.slow
def test_learning_progress_prefers_the_locks_that_can_be_learned_and_starves_none():
    settings = ("env=worlds:Lock-v0", "agent.epochs=4", "agent.learning_rate=2e-3", "agent.schedule=constant")
    settings += ("agent.entropy_weight=0.03", "agent.normalize_observations=false")
    settings += (
        "curriculum.rate=0.4",
        "curriculum.refresh=5",
        "+curriculum.buckets.length=[1,2,9,10]",
        "curriculum.sampling=progress",
        "eval.episodes=0",
    )
    table = rows(train("run", *settings, "agent.rollout_steps=64", "total_steps=1e4", "log.every=1"))
    episodes = [table[-1][f"curriculum/length={length}/episodes"] for length in (1, 2, 9, 10)]
    assert min(episodes[:2]) > 1.2 * max(episodes[2:]) and table[-1]["curriculum/length=2/score"] > 0.5
    assert min(row["curriculum/length=10/probability"] for row in table) >= 0.25 / 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ((MENU, "+env.kwargs={closed_at:0,mask_in:observation}"), "Menu-v0 gave an action_mask with no legal action"),
        (
            (SHIFTS, "+env.kwargs.odd_one=true"),
            r"actions of steady are Discrete\(3\), and those of late Discrete\(4\)",
        ),
        ((SHIFTS, "agent=sac"), "has many agents, which need agent=ppo"),
        (("env=pettingzoo:toys",), "needs a module with a parallel_env"),
        (("agent.teachers=[TEACHER]",), r"teachers\[0\]=\S+ The policy does not fit Pendulum-v1: its observations"),
        (("agent.teachers=[nowhere]",), "There is no model at nowhere"),
        (("+curriculum.tasks.pole=CartPole-v1",), "task pole: its observations are .* All tasks need the same spaces"),
        (("+curriculum.tasks.a={weight:-1}",), "curriculum.tasks.a.weight=-1 is not valid"),
        (("+curriculum.tasks.a={weight:0}",), "weights of curriculum.tasks are all 0"),
        (("+curriculum.buckets.gee=[1]",), "task gee=1: Pendulum-v1 refuses env.kwargs"),
        (("+curriculum.buckets={g:{range:[0.0,9],bins:999},h:[1,2]}",), "1,998 tasks, and the limit is 1,000"),
        (("curriculum.buckets.g=[1]",), "needs a plus"),
        (("env=toys:Counter-v0", "env.stagger=true"), "has no time limit, so give env.stagger"),
        (("env=jax_toys:Counter", "env.backend=jax", "env.levels=5"), "jax has no curricula, levels or stagger"),
        ((*TINY_PPO, "agent.priority_exponent=0.5"), "needs agent.segment_steps to be at most half"),
        ((*TINY_PPO, "agent.optimizer=loin"), "Unknown agent.optimizer loin. Did you mean lion"),
        ((*TINY_PPO, "+agent.critic.optimizer=lbfgs"), "agent.critic.optimizer=lbfgs cannot step from gradients alone"),
        ((*TINY_PPO, "+agent.critic.gamma=1"), "Unknown key agent.critic.gamma"),
    ],
)
def test_bad_input_is_named_before_training(settings, message, request):
    if "TEACHER" in settings[0]:
        settings = [settings[0].replace("TEACHER", str(request.getfixturevalue("teacher")))]
    with pytest.raises(OarlockError, match=message):
        train("run", *settings)
    assert not Path("run").exists()
