"""What an environment returns is taken as it was meant, or refused with its slot and field."""

import json
import os
import re
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest

import jobs
from jobs import TINY_OFF_POLICY, TINY_PPO, cli, collector, rows, train
from oarlock import OarlockError
from oarlock.core.slots import Slots
from oarlock.evaluation.evaluator import Evaluator
from oarlock.ranks.solo import Solo
from policies import RandomPolicy

REFUSED = {
    "short": "an observation of shape (1,), but its space has shape (3,)",
    "long": "an observation of shape (5,), but its space has shape (3,)",
    "words": "the observation ['a', 'b', 'c'], which is not in Box",
    "nothing": "the observation None",
    "above": "the observation 4, which is not in Discrete(4)",
    "below": "the observation -1, which is not in Discrete(4)",
    "between": "the observation 1.5, which is not in Discrete(4)",
    "spilling": "the observation [4, 0], which is not in MultiDiscrete([4 4])",
    "nested_short": "an observation['parts'][0] of shape (1,)",
    "nested_below": "the observation['parts'][1] 0, which is not in Discrete(4, start=1)",
    "nested_missing": "no observation['parts']",
    "dim_picture": "its observation values from 0.5 to 0.5, but its space is Box(0, 255",
    "bright_picture": "its observation values from 200 to 200, but its space is Box(0.0, 1.0",
    "two_rewards": "the reward [1.0, 1.0], which is not one number",
    "no_reward": "the reward None",
    "two_flags": "terminated=[False, False]",
    "list_info": "the info [1], which is not a dict",
    "text_success": "info['success'] as 'yes'",
}
ACCEPTED = ("column", "list", "array_reward", "array_flag", "no_info", "nan_success")
FILMED = (*TINY_PPO, "total_steps=128", "eval.episodes=1")


def evaluate(odd):
    task = jobs.task("oddities:Odd-v0", f"+env.kwargs.odd={odd}")
    return Evaluator(task, RandomPolicy(task.actions.shape), Solo(), 0, 100).evaluate({"w": np.zeros(1)}, 2)


@pytest.mark.parametrize("odd", REFUSED)
def test_training_refuses_with_the_slot_and_the_field(odd):
    with pytest.raises(OarlockError, match=re.escape(f"In slot 1, oddities:Odd-v0 gave {REFUSED[odd]}")):
        collector("oddities:Odd-v0", f"+env.kwargs.odd={odd}", slots=Slots(4, 1, 2)).collect({}, 5)


@pytest.mark.parametrize("odd", REFUSED)
def test_evaluation_refuses_the_same(odd):
    with pytest.raises(OarlockError, match=re.escape(f"In evaluation slot 0, oddities:Odd-v0 gave {REFUSED[odd]}")):
        evaluate(odd)


def test_evaluation_refuses_a_nan():
    with pytest.raises(OarlockError, match="evaluation episode 0 gave nan in its observation at its step 3"):
        evaluate("hole")


def test_a_worker_process_refuses_the_same():
    worker = collector("oddities:Odd-v0", "+env.kwargs.odd=above", "env.backend=process", "env.workers=1")
    with pytest.raises(OarlockError, match=re.escape(f"In slot 0, oddities:Odd-v0 gave {REFUSED['above']}")):
        worker.collect({}, 5)
    worker.envs.close()


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ("value", "In slot 1, jax_toys:Odd gave the observation['at'] 4, which is not in Discrete(4)"),
        ("shape", "In slot 1, jax_toys:Odd gave an observation['numbers'] of shape (1,), but its space has shape (2,)"),
        ("picture", "In slot 1, jax_toys:Odd gave its observation['picture'] values from 255 to 255"),
        ("reward", "jax_toys:Odd gave a reward of shape (2,)"),
    ],
)
def test_compiled_environments_are_refused_the_same(wrong, message):
    with pytest.raises(OarlockError, match=re.escape(message)):
        collector("jax_toys:Odd", "env.backend=jax", f"+env.kwargs.wrong={wrong}", slots=Slots(4, 1, 2)).collect({}, 5)


def test_one_of_many_agents_is_named():
    worker = collector("pettingzoo:multi_agent_toys", "+env.kwargs.short=late")
    with pytest.raises(
        OarlockError, match=r"In slot 0, .* of shape \(1,\), but its space has shape \(4,\).* agent late"
    ):
        worker.collect({}, 5)


@pytest.mark.parametrize("odd", ACCEPTED)
def test_a_form_that_leaves_no_doubt_gives_what_the_usual_one_does(odd):
    ours, usual = (collector("oddities:Odd-v0", f"+env.kwargs.odd={each}") for each in (odd, "none"))
    np.testing.assert_equal(ours.collect({}, 9), usual.collect({}, 9))
    assert ours.envs.finished_episodes() == usual.envs.finished_episodes() and evaluate(odd) == evaluate("none")


@pytest.mark.parametrize("env", ["OldGym", "BareOldGym"])  # behind a TimeLimit, and alone
@pytest.mark.parametrize("old", ["no_seed", "bare_reset", "four_values"])
def test_the_api_of_old_gym_is_named(env, old):
    with pytest.raises(OarlockError, match="the API of old Gym"):
        collector(f"oddities:{env}-v0", f"+env.kwargs.old={old}").collect({}, 1)


def test_an_environments_own_exception_keeps_its_traceback_and_names_its_slot():
    with pytest.raises(RuntimeError, match="the simulator broke\nThat was toys:Faulty-v0, in slot 0"):
        collector("toys:Faulty-v0", "+env.kwargs={fault:raise,at:2}").collect({}, 5)


@pytest.mark.slow
def test_no_json_file_has_a_bare_nan_or_infinity():
    settings = ("env=oddities:Odd-v0", "+env.kwargs={odd:nan_success,size:inf}", "log.formats=[json]")
    run = train("run", *FILMED, *settings, "video.enabled=false")
    texts = [file.read_text() for file in run.rglob("*.json*")] + [cli("eval", run, "--json", "--replays", "kept")]
    texts += [file.read_text() for file in Path("kept").rglob("*.json")]
    assert len(texts) > 6 and all(json.loads(text, parse_constant=pytest.fail) for text in texts)


def test_a_picture_of_floats_is_said_to_be_flattened_and_why():
    settings = (*TINY_PPO, "env=oddities:Odd-v0", "+env.kwargs.odd=float_picture", "env.count=2", "total_steps=1")
    assert "has a picture's shape, but is flattened into numbers. An image must be uint8" in jobs.log(
        train("run", *settings)
    )
    with pytest.raises(OarlockError, match="needs an image.*must be uint8"):
        train("other", *settings, "agent.encoder=nature")


@pytest.fixture(scope="module")
def filmable(tmp_path_factory):
    return train(tmp_path_factory.mktemp("filmable") / "run", *TINY_PPO, "env=oddities:Frames-v0", "total_steps=1")


@pytest.mark.parametrize("form", ["bytes", "growing", "unit", "floats", "grey", "first"])
def test_frames_of_any_usual_form_give_the_picture(filmable, form):
    cli("play", filmable, "--env-kwargs", f"{{form: {form}}}", "--video", "video.mp4")
    facts, *frames = imageio_ffmpeg.read_frames("video.mp4")
    width, height = facts["size"]
    video = np.frombuffer(b"".join(frames), "u1").reshape(5, height, width, 3)
    assert video[:, :, : width // 2 - 4].min() > 240 and video[:, :, width // 2 + 4 :].max() < 15


@pytest.mark.parametrize(
    ("form", "cause"),
    [("none", "None in place of a frame"), ("flat", r"a frame of shape \(3720,\)"), ("negative", "from -128 to 127")],
)
def test_what_is_no_frame_is_named(filmable, form, cause):
    with pytest.raises(OarlockError, match=f"oddities:Frames-v0 gave .*{cause}"):
        cli("play", filmable, "--env-kwargs", f"{{form: {form}}}", "--video", "video.mp4")


def test_a_run_that_films_leaves_the_process_as_it_was():
    before = dict(os.environ)
    run = train("run", *FILMED, "env=oddities:Frames-v0", "threads=3")
    assert (run / "videos/step_128.mp4").exists() and dict(os.environ) == before


def test_a_time_limit_among_the_wrappers_counts():
    limit = "env.wrappers=[{_target_:gymnasium.wrappers.TimeLimit,max_episode_steps:120}]"
    run = train("run", *FILMED, "env=oddities:Endless-v0", limit, "eval.max_steps=100", "video.enabled=false")
    assert rows(run)[-1]["eval/length_mean"] == 120 and "time limit" not in jobs.log(run)


@pytest.mark.parametrize("extra", ["array", "text", "none"])
def test_hindsight_ignores_an_odd_info_field_that_its_rules_never_read(extra):
    run = train(
        "run", "agent=sac", *TINY_OFF_POLICY, "env=oddities:Goal-v0", f"+env.kwargs.extra={extra}", "total_steps=120"
    )
    assert rows(run)[-1]["grad_steps"] > 0 and "WARNING" not in jobs.log(run)


def test_hindsight_names_an_odd_info_field_that_its_rules_read():
    with pytest.raises(OarlockError, match=r"its rules read info\['extra'\]"):
        train("run", "agent=sac", *TINY_OFF_POLICY, "env=oddities:Goal-v0", "+env.kwargs={extra:text,reads:true}")


def test_an_info_field_that_an_agent_asks_for_must_have_its_shape():
    with pytest.raises(OarlockError, match=r"In slot 0, .* info\['extra'\] as \[0\], where .* shape \(3,\)"):
        collector("oddities:Goal-v0", "+env.kwargs.extra=array", info_fields={"extra": (3,)}).collect({}, 1)


def test_info_fields_have_their_declared_shapes_in_compiled_code_too():
    def collect(**info_fields):
        return collector("jax_toys:Counter", "env.backend=jax", info_fields=info_fields).collect({}, 3)

    info = collect(success=(1,), absent=(4,)).info
    assert info["success"].tolist() == [[[0], [0]], [[0], [0]], [[1], [1]]]
    assert info["absent"].shape == (3, 2, 4) and not info["absent"].any()
    with pytest.raises(OarlockError, match=r"info\['success'\] of shape \(\), where .* shape \(3,\)"):
        collect(success=(3,))


def test_hindsight_warns_of_rewards_that_compute_reward_does_not_give():
    settings = ("env=oddities:Goal-v0", "env.wrappers=[{_target_:oddities.PlusHundred}]", "total_steps=80")
    log = jobs.log(train("run", "agent=sac", *TINY_OFF_POLICY, *settings, "agent.warmup_steps=99"))
    assert log.count("earned 99, where its compute_reward gives -1") == 1


def test_the_limit_of_an_environment_that_another_merely_holds_does_not_count():
    task = jobs.task("oddities:Rounds-v0")
    assert (task.time_limit, task.longest_episode) == (12, 12)


def test_a_mistake_in_a_users_wrapper_is_not_taken_for_the_old_api():
    with pytest.raises(ValueError, match="too many values to unpack"):
        collector("oddities:Odd-v0", "env.wrappers=[{_target_:oddities.Unpacking}]").collect({}, 1)
