"""Training from Python, with keywords and objects, and runs as objects."""

import dataclasses
import json
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import flax.linen as nn
import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jobs
import oarlock
import unregistered
from jobs import QUIET, TINY_PPO, cli
from oarlock import OarlockError
from oarlock.entry.config.composing import parse
from oarlock.entry.config.keywords import Keywords
from oarlock.entry.config.loading import load_config
from oarlock.extend import ProximalPolicyOptimization, State
from oarlock.learners.algorithm import build_algorithm
from unregistered import Harvest

FINISHING = "hooks=[{_target_:unregistered.finish_on_last_rank,at:256}]"


def train(*overrides, **settings):
    return oarlock.train(*QUIET, *TINY_PPO, *overrides, **{"run_dir": "run", "total_steps": 128} | settings)


def configured(*overrides, **settings):
    return load_config([*overrides, *Keywords(settings).overrides], 1)


def test_keywords_give_the_config_that_the_command_line_gives():
    typed = ["agent=sac", "env=CartPole-v1", "env.count=4", "agent.gamma=0.98", "agent.network.hidden=[8,8]"]
    typed += ["agent.her=null", "+env.kwargs.size=(3,4)", "run_dir=my runs/a,b", "seed=3", "+wandb.notes=hi"]
    assert load_config(typed, 1) == configured(
        "seed=3",
        agent={"name": "sac", "gamma": 0.98, "network": {"hidden": (8, 8)}, "her": None},
        env={"id": "CartPole-v1", "count": np.int64(4), "kwargs": {"size": (3, 4)}},
        run_dir=Path("my runs/a,b"),
        **{"wandb.notes": "hi"},
    )


PLAIN = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["a", "b c", "d:e", 1]), inner),
)


@given(PLAIN)
def test_any_plain_value_arrives_as_it_was_passed(value):
    (word,) = Keywords({"env": {"kwargs": {"x": value}}}).overrides
    assert parse(word).value() == value


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: oarlock.train(["agent=sac"]), r"not \[.*\]. Unpack it"),
        (lambda: oarlock.train(Harvest), "as in env=MyEnv"),
        (lambda: train(env=Harvest()), "cannot take an instance"),
        (lambda: train(env=3), r"env= takes an id, .* not 3 \(int\)"),
        (lambda: train(env=lambda: 3), "made 3"),
        (lambda: train(env=lambda size: Harvest()), "needs arguments, which go into env.kwargs"),
        (lambda: train(env=(lambda env=Harvest(): env)), "the same instance again"),  # noqa: B008
        (lambda: train(env={"id": lambda: Harvest(), "backend": "process"}), "Put it into a module"),
        (lambda: train(env={"kwargs": {"table": np.zeros(2)}}), "env.kwargs.table cannot be .* env=lambda"),
        (lambda: train(env="unregistered:Harvst"), "Did you mean Harvest"),
        (lambda: train(env=int), "the built-in"),
        (lambda: train(env=gymnasium.Env), "needs a gymnasium.Space as its observation_space"),
        (lambda: train(env={"wrappers": lambda env: None}), "returned None"),
        (lambda: train(init_from=5), "init_from must be a path"),
        (lambda: train(agent=3), "agent= takes a name"),
        (lambda: train(agent=ProximalPolicyOptimization), "cannot take a method"),
        (lambda: train(agent={"gama": 0.9}), "Did you mean agent.gamma"),
        (lambda: train(agent={"learning_rate": lambda share: share}), "cannot be .* set agent.schedule"),
        (lambda: train(total_steps="many"), "total_steps=many is not valid"),
        (lambda: train(total_timesteps=5), "see total_steps in docs/from-sb3.md"),
        (lambda: train(callback=print), "see hooks in"),
        (lambda: train(hooks=[3]), r"hooks\[0\] must be"),
        (lambda: train(hooks=lambda: None), r"cannot be called as hook\(run, progress\)"),
        (lambda: oarlock.open_run(None), "folder must be a path or a Run"),
        (lambda: oarlock.open_run("nowhere"), "There is no run in nowhere"),
        (lambda: oarlock.load_policy(3), "model must be a path or a Run"),
        (lambda: oarlock.curves([]), "runs is empty"),
    ],
)
def test_a_wrong_argument_is_named_before_anything_is_written(call, message):
    with pytest.raises(OarlockError, match=message):
        call()
    assert not list(Path().iterdir())


def test_a_class_is_not_taken_for_the_registered_id_of_its_name():
    assert jobs.task(configured(env=unregistered.CartPole)["env"]["id"]).actions.space == Harvest.action_space
    assert jobs.task("unregistered:CartPole").actions.space == gymnasium.spaces.Discrete(2)


def test_a_run_has_its_config_and_history_and_resumes_as_one_that_never_stopped():
    settings = {"env": Harvest, "schedule_steps": 256, "log": {"every": 128}}
    whole = train("eval.episodes=1", "video.enabled=false", total_steps=256, run_dir="whole", **settings)
    assert whole.config["env"]["id"] == "unregistered:Harvest" and whole.history["timesteps"].tolist() == [128, 256]
    assert np.isnan(whole.history["reward"][0]) and whole.history["reward"][1] == whole.metrics["reward"]
    assert oarlock.open_run("whole") == whole

    train(**settings)
    assert oarlock.open_run("run").resume(total_steps=256).metrics["timesteps"] == 256
    np.testing.assert_array_equal(jobs.weights("run"), jobs.weights(whole))
    with pytest.raises(OarlockError, match="already at step 256, and total_steps counts from its start"):
        whole.resume(total_steps=100)
    with pytest.raises(OarlockError, match="holds 2 runs"):
        oarlock.open_run(".")


@pytest.mark.slow
def test_what_cannot_be_imported_trains_and_films_and_later_commands_say_what_to_pass():
    run = train("eval.episodes=1", "eval.replays=1", env=lambda: Harvest(), hooks=lambda run, progress: None)
    assert (run.dir / "videos/step_128.mp4").exists() and "pass these again: hooks, env" in jobs.log(run)
    assert run.resume(total_steps=256).status == "finished"

    replay = "run/replays/step_256/episode_0.replay.json"
    for words in (["eval", "run"], ["play", replay, "--video", "a.mp4"]):
        with pytest.raises(OarlockError, match="--env MODULE:CLASS"):
            cli(*words)
        assert "Harvest" in cli(*words, "--env", "unregistered:Harvest") or words[0] == "play"
    with pytest.raises(OarlockError, match=r"pass hooks again.* hooks=\[\] goes on"):
        oarlock.open_run(run).resume(total_steps=384)
    with pytest.raises(OarlockError, match="pass it again as env="):
        oarlock.open_run(run).resume(total_steps=384, hooks=[])
    assert [curve.env for curve in oarlock.curves(run)] == ["Harvest"]
    cli("train", "run_dir=run", "resume=true", "total_steps=384", "hooks=[]", "env=unregistered:Harvest")
    assert run.config["env"]["id"] == "unregistered:Harvest" and "restart" not in jobs.log(run)


@pytest.mark.slow
def test_a_stored_file_calls_a_factory_only_if_it_is_trusted_or_typed():
    run = train("eval.episodes=1", "video.enabled=false", "env=unregistered:make_harvest")
    for words in (["eval", "run"], ["train", "run_dir=run", "resume=true"]):
        with pytest.raises(OarlockError, match="no gymnasium.Env class, and would be called. If you trust"):
            cli(*words)
    assert "make_harvest" in cli("eval", "run", "--trust", "--episodes", 1)

    # The commands that the run has printed need no edit.
    printed = dict(re.findall(r"^  (evaluate|watch|go on) +oarlock (.*)", jobs.log(run), re.MULTILINE))
    for name in ("evaluate", "watch", "go on"):
        cli(*shlex.split(printed[name]))
    assert Path("run/final.mp4").exists() and jobs.rows(run)[-1]["timesteps"] == 256


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "options"),
    [
        ({"id": "package:inner.make", "wrappers": [{"_target_": "package.inner.Same"}]}, []),  # which imports inner
        ({"id": "package.inner:make", "backend": "envpool"}, ["--backend", "sync"]),
        ({"wrappers": [{"_target_": "package.inner.make"}]}, []),
    ],
)
def test_no_detour_gets_a_stored_function_called(env, options, monkeypatch):
    Path("package").mkdir()
    Path("package/__init__.py").touch()
    Path("package/inner.py").write_text("from gymnasium import Wrapper as Same\ndef make(*_): open('called', 'w')")
    for name in ("package", "package.inner"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    file = train(env=Harvest).dir / "models/final/policy.json"
    card = json.loads(file.read_text())
    file.write_text(json.dumps(card | {"env": card["env"] | env}))
    with pytest.raises(OarlockError, match="If you trust that file, add --trust"):
        cli("eval", "run", *options)
    assert not Path("called").exists()


@pytest.mark.slow
def test_code_that_cannot_be_imported_may_only_be_replaced_by_its_like():
    class Local(Harvest):
        pass

    class Bonus(unregistered.Bonus):
        pass

    clipping = {"_target_": gymnasium.wrappers.ClipReward, "max_reward": 12}
    run = train(env={"id": Local, "wrappers": [clipping, Bonus]})
    for env in (Harvest, {"wrappers": []}, {"wrappers": [clipping | {"max_reward": 13}, Bonus]}):
        with pytest.raises(OarlockError, match="cannot change env"):
            run.resume(env=env)
    with pytest.raises(OarlockError, match="--env MODULE:FUNCTION"):
        cli("eval", "run", "--env", "unregistered:Harvest")
    assert run.resume(env={"wrappers": [clipping, unregistered.Bonus]}, total_steps=256).status == "finished"


def test_a_jax_class_may_have_a_registered_name():
    from gymnax.environments import CartPole

    assert jobs.task(configured(env=CartPole)["env"]["id"], "env.backend=jax").functional


def test_a_finished_run_names_its_score_model_and_checkpoint():
    run = train("eval.episodes=2", "video.enabled=false", env=Harvest)
    said = dict(re.findall(r"^  (score|model|checkpoint) +(.*)", jobs.log(run), re.MULTILINE))
    assert said["score"].startswith(f"{run.metrics['reward']:.2f} over 2 greedy episodes")
    assert (said["model"], said["checkpoint"]) == ("run/models/final", "run/checkpoints/step_128")


@pytest.mark.slow
def test_a_method_and_a_network_may_be_local_objects():
    @dataclasses.dataclass
    class Marked(ProximalPolicyOptimization):
        mark: float = 1.0

        def after_update(self, metrics):
            return {"mark": self.mark}

    def narrow(width):
        class Narrow(nn.Module):
            @nn.compact
            def __call__(self, x):
                return nn.tanh(nn.Dense(width)(x))

        return Narrow

    run = train(env=Harvest, agent={"method": Marked(mark=7.0), "network": narrow(3), "critic_network": narrow(5)()})
    assert run.resume(total_steps=256, agent={"network": narrow(3)}).metrics["train/mark"] == 7
    weights = oarlock.load_policy(run).weights
    assert [weights[name]["params"]["head"]["kernel"].shape for name in ("actor", "critic")] == [(3, 1), (5, 1)]
    assert "Define that class again" in jobs.launch("eval", "run", script=jobs.OARLOCK, fails=True).stderr


@pytest.mark.slow
def test_a_settings_object_trains_as_its_file_does():
    settings = build_algorithm(load_config(TINY_PPO, 1)["agent"])
    run = oarlock.train(*QUIET, agent=settings, env=Harvest, total_steps=128, schedule_steps=256)
    assert run.config["agent"]["name"] == "PPO"
    run = run.resume(agent=settings, total_steps=256)
    np.testing.assert_array_equal(jobs.weights(run), jobs.weights(train(env=Harvest, total_steps=256)))


def test_a_function_logs_and_ends_a_run_which_is_then_evaluated_saved_and_can_go_on():
    def enough(run, progress):
        run.log({"seen": run.metrics["timesteps"]})
        if progress.timesteps == 256:
            run.finish()

    run = train("eval.episodes=1", "video.enabled=false", "log.every=128", env=Harvest, total_steps=512, hooks=enough)
    assert (run.status, run.history["train/seen"].tolist()) == ("finished", [0, 128]) and "reward" in run.metrics
    assert json.loads(Path("run/models/final/policy.json").read_text())["timesteps"] == 256
    assert run.resume().metrics["timesteps"] == 512


def test_an_object_is_asked_whether_it_is_due_and_is_checkpointed_and_closed():
    class Counting:
        calls, closed = 0, False

        def due(self, progress):
            return progress.passed(256)

        def __call__(self, run, progress):
            self.calls += 1

        def state(self):
            return State({"calls": self.calls}, [])

        def restore(self, state):
            self.calls = state.shared["calls"]

        def close(self):
            self.closed = True

    first, second = Counting(), Counting()
    train(env=Harvest, total_steps=384, hooks=[first]).resume(total_steps=512, hooks=[second])
    assert (first.calls, first.closed, second.calls) == (1, True, 2)


def test_a_run_that_was_cut_off_after_a_hook_had_ended_it_stays_ended():
    class Broken:
        def write(self, row):
            raise RuntimeError("the sink broke")

        def close(self):
            pass

    with pytest.raises(RuntimeError, match="the sink broke"):
        train(FINISHING, env=Harvest, total_steps=1024, log={"sinks": [Broken()]})
    assert oarlock.open_run("run").resume(log={"sinks": []}).metrics["timesteps"] == 256


@pytest.mark.slow
def test_one_ranks_hook_ends_the_job_and_each_ranks_episodes_are_recorded():
    played = "eval.episodes=4", "eval.replays=3", "video.enabled=false"
    run = jobs.train("run", *TINY_PPO, *played, FINISHING, "env=unregistered:Harvest", ranks=2)
    assert jobs.status(run) == "finished" and jobs.rows(run)[-1]["timesteps"] == 256
    replays = sorted(run.glob("replays/step_256/*"))
    assert len(replays) == 3 and "in 5 steps, as recorded" in cli("play", replays[-1], "--video", "a.gif")


def test_periodic_models_stay():
    run = train(env=Harvest, total_steps=512, checkpoint={"model_every": 256})
    assert sorted(os.listdir("run/models")) == ["final", "step_256", "step_512"]  # noqa: PTH208
    np.testing.assert_array_equal(jobs.weights(run.dir / "models/step_512"), jobs.weights(run))


@pytest.mark.slow
def test_the_folder_keeps_the_users_own_source_and_that_of_each_changed_launch():
    Path("lab").mkdir()
    Path("lab/__init__.py").write_text("import huge")
    Path("huge.py").write_text("#" * 11 * 2**20)
    Path("late.py").write_text("LATE = 1")
    source = Path(shutil.copy(unregistered.__file__, "lab/farm.py"))
    source.write_text(source.read_text().replace("        self.left -= 1", "        import late; self.left -= 1"))
    first = source.read_text()
    said = jobs.launch(
        "train", *QUIET, *TINY_PPO, "env=lab.farm:Harvest", "total_steps=1", "run_dir=run", script=jobs.OARLOCK
    )
    kept = {str(file.relative_to("run/source")) for file in Path("run/source").rglob("*.py")} - {"sitecustomize.py"}
    assert kept == {"lab/__init__.py", "lab/farm.py", "late.py"} and "leaves out huge.py" in said.stderr

    source.write_text(first + "# changed")
    jobs.launch("train", "run_dir=run", "resume=true", script=jobs.OARLOCK)
    assert Path("run/source/lab/farm.py").read_text() == first
    assert Path("run/source.1/lab/farm.py").read_text() == source.read_text()
