import re
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

import jobs
import oarlock
from oarlock import OarlockError
from oarlock.core.settings import Count, build, describe
from oarlock.entry.config.composing import CONF
from oarlock.entry.config.loading import load_config
from oarlock.entry.config.settings import Settings

MISTAKES = {
    "agent=pop": "Unknown agent pop. Did you mean ppo?",
    "env=cartpole-v1": "Did you mean CartPole-v1?",
    "env=Pendulum-v0": "Did you mean Pendulum-v1?",
    "env=nowhere:Thing-v0": "No module named 'nowhere'",
    "env=LunarLander-v3": "needs a package that is missing: Box2D",
    "env=toys:Wordy-v0": "Observations of type Text are not supported",
    "total_step=5": "Unknown key total_step. Did you mean total_steps?",
    "lr=0.1": "Did you mean agent.learning_rate?",
    "+agent.gama=0.9": "Unknown key agent.gama. Did you mean agent.gamma?",
    "env.kwargs.g=9": "needs a plus: +env.kwargs.g=9",
    "+env.kwargs.gravity=9": "unexpected keyword argument 'gravity'",
    "env.count=0": "env.count=0 is not valid: it should be greater than or equal to 1",
    "env.count=1e9": "less than or equal to 65536",
    "total_steps=1.5": "total_steps=1.5 is not valid",
    "total_steps=1e30": "total_steps=1e+30 is not valid: it is too large",
    "env=MiniGrid-Empty-5x5-v0": "If a package registers it when imported, type env=PACKAGE:MiniGrid-Empty-5x5-v0.",
    "agent=td3 env=CartPole-v1": "TD3 cannot drive the actions Discrete(2)",
    "agent=droq env=toys:Guess-v0 +env.kwargs.actions=unbounded": "DroQ needs finite action bounds",
    "agent=sac env=CartPole-v1 agent.quantiles=5": "only with agent.quantiles=1",
    "agent=td3 +agent.tuned_like=sac env=Hopper-v5": "must name an agent that td3 builds on. It builds on ddpg.",
    "total_steps=1,000": "has several values",
    "agent.gamma=1.1": "agent.gamma=1.1 is not valid",
    "agent.schedule=linaer": "'linear'",
    "agent.network.hidden=64": "list",
    "agent.network.hidden=[64,0]": "greater than or equal to 1",
    "agent.rollout_steps=1e12": "Lower agent.rollout_steps",
    "log.formats=[cvs]": "'csv'",
    "agent=ddpg env=CartPole-v1": "DDPG cannot drive the actions Discrete(2). Use agent=dqn, agent=sac or agent=ppo.",
    "agent=sac env=toys:Guess-v0 +env.kwargs.actions=grid": "Use agent=ppo.",
    "agent=sac env=toys:Guess-v0 +env.kwargs.actions=unbounded": "SAC needs finite action bounds",
    "agent=ddpg env=toys:Guess-v0 +env.kwargs.actions=unbounded": "DDPG needs finite action bounds",
    "agent=sac agent.her.strategy=future": "which Pendulum-v1 lacks. Use agent.her=null",
    "agent=sac agent.buffer_size=1e12": "The replay buffer would take 19,898.6 GiB on one node",
    "agent=tqc agent.dropped_quantiles=25": "must be less than agent.quantiles=25",
    "agent.network.kind=simba agent.network.hidden=[8,16]": "must all have one width",
    "env.wrappers=[{_target_:gymnasium.wrappers.Nothing}]": "cannot be imported",
    "env.wrappers=[{_target_:oarlock.envs.wrappers.ObservationNoise,sd:1}]": "unexpected keyword argument 'sd'",
    "resume=true": "needs run_dir",
    "init_from=nowhere": "There is no model at nowhere",
    "tuned=non": "Did you mean none?",
    "ppo": "Cannot read 'ppo'",
    "run_dir=file/run": "file is not a folder",
    "run_dir=/proc/run": "cannot be used",
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_named_and_leaves_nothing(mistake):
    Path("file").touch()
    with pytest.raises(oarlock.OarlockError, match=re.escape(MISTAKES[mistake])):
        oarlock.train("threads=1", *mistake.split())
    assert list(Path().iterdir()) == [Path("file")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mistake", "words"),
    [("agent=pop", ["ppo"]), ("env=Pendulm-v1", ["Pendulum-v1"]), ("env.count=2", ["env.count", "scale_with_ranks"])],
)
def test_three_ranks_report_a_mistake_once(mistake, words):
    result = jobs.launch(mistake, ranks=3, fails=True)
    assert result.stderr.count("Error") == 1 and "Traceback" not in result.stderr
    assert all(word in result.stderr for word in words)
    assert not list(Path().iterdir())


@pytest.mark.slow
def test_a_missing_extra_is_named(monkeypatch):
    Path("mujoco.py").write_text("raise ModuleNotFoundError(\"No module named 'mujoco'\")")
    result = jobs.launch("env=Hopper-v5", env={"PYTHONPATH": str(Path.cwd())}, fails=True)
    assert "pip install '.[mujoco]'" in result.stderr and "Traceback" not in result.stderr


def test_numbers_and_paths_as_people_type_them():
    typed = ["total_steps=1e6", "eval.every=1_000", "agent.learning_rate=3e-4", "run_dir=my runs/it's (é), 007"]
    settings = build(load_config(typed, 1), "", Settings)
    assert (repr(settings.total_steps), settings.eval.every, settings.agent["learning_rate"]) == ("1000000", 1000, 3e-4)
    assert settings.run_dir == "my runs/it's (é), 007"


def test_the_command_line_wins_over_tuned_values_which_win_over_defaults():
    gammas = [load_config(typed, 1)["agent"]["gamma"] for typed in (["agent.gamma=0.5"], [], ["tuned=none"])]
    assert gammas == [0.5, 0.95, 0.99]
    tuned = {
        "env=CartPole-v1": "ppo/CartPole-v1",
        "env=CartPole-v1 env.backend=jax": "ppo/CartPole-v1.jax",
        "env=ALE/Pong-v5": "ppo/ALE",
        "env=ALE/Pong-v5 tuned=none": "none",
        "env=Other/Pong-v5": "none",
    }
    assert {typed: load_config(typed.split(), 1)["tuned"] for typed in tuned} == tuned


def test_sizes_per_rank_become_global():
    config = load_config(["scale_with_ranks=true", "env.count=2", "agent.minibatch_size=10"], 3)
    assert (config["env"]["count"], config["agent"]["minibatch_size"], config["scale_with_ranks"]) == (6, 30, False)


@pytest.mark.parametrize(
    "file", sorted(CONF.glob("tuned/*/[!_]*.yaml")), ids=lambda file: f"{file.parent.name}/{file.stem}"
)
def test_every_tuned_file_is_valid_and_has_room_for_8_ranks(file):
    agent = file.parent.name
    many_agents = [f"env=pettingzoo:{file.stem}"] * (agent == "mappo")
    settings = build(load_config([f"agent={agent}", f"tuned={agent}/{file.stem}", *many_agents], 1), "", Settings)
    assert settings.env.count >= 8
    assert build({key: value for key, value in settings.agent.items() if key != "name"}, "agent").gamma < 1


def test_a_tuple_reaches_the_environment_as_a_tuple():
    for typed in ("+env.kwargs.size=(3,(4,'(5)'),)", "+env.kwargs={size:{_tuple_:[3,{_tuple_:[4,'(5)']}]}}"):
        assert jobs.task("oddities:Odd-v0", typed).make().unwrapped.size == (3, (4, "(5)"))
    assert load_config(["agent.network.hidden=(8, 8)"], 1)["agent"]["network"]["hidden"] == [8, 8]
    with pytest.raises(OarlockError, match="round brackets"):
        jobs.task("oddities:Odd-v0", "+env.kwargs.size=[3,4]")


def test_the_configs_of_a_sweep_can_be_shown():
    configs = list(yaml.safe_load_all(jobs.cli("train", "-m", "seed=3,4", "--cfg")))
    assert [config["seed"] for config in configs] == [3, 4] and not list(Path().iterdir())


@dataclass(frozen=True)
class Layer:
    width: Count


@dataclass(frozen=True)
class Layered:
    stack: tuple[Layer, ...]
    named: dict[str, Layer] | None = None


def test_settings_may_hold_tuples_and_dicts_of_dataclasses():
    layered = build({"stack": [{"width": 1}, {"width": 2}], "named": {"a": {"width": 3}}}, "agent", Layered)
    assert layered == Layered((Layer(1), Layer(2)), {"a": Layer(3)})
    assert describe(layered)["stack"][1]["width"] == 2 and describe(layered)["named"]["a"]["width"] == 3
    with pytest.raises(oarlock.OarlockError, match=re.escape("agent.stack[1].width=0 is not valid")):
        build({"stack": [{"width": 1}, {"width": 0}]}, "agent", Layered)


def own_agent(*lines):
    Path("conf/agent").mkdir(parents=True, exist_ok=True)
    Path("conf/agent/mine.yaml").write_text("\n".join(["defaults: [ppo, _self_]", *lines]))
    return "config_dir=conf", "agent=mine", "env=CartPole-v1"


@pytest.mark.slow
def test_the_banner_names_a_parents_tuned_file_that_is_not_in_use():
    run = jobs.train("run", *own_agent(), *jobs.TINY_PPO[1:], "total_steps=1")
    assert "conf/tuned/ppo/CartPole-v1.yaml is not in use. The line 'tuned_like: ppo'" in jobs.log(run)


def test_one_line_inherits_it_with_the_agents_own_keys_and_the_command_line_winning():
    ours = load_config([*own_agent("tuned_like: ppo", "gamma: 0.99", "epochs: 3"), "agent.epochs=5"], 1)
    theirs = load_config(["env=CartPole-v1"], 1)
    assert theirs["agent"]["gamma"] == 0.98 and (ours["tuned"], ours["total_steps"]) == ("ppo/CartPole-v1", 98_304)
    assert ours["agent"] == theirs["agent"] | {"name": "mine", "gamma": 0.99, "epochs": 5}


def test_a_typed_tuple_replaces_a_files_list_and_the_reverse():
    Path("conf/env").mkdir(parents=True)
    Path("conf/env/Mine.yaml").write_text("kwargs: {a: [1], b: {_tuple_: [2]}}")
    kwargs = load_config(["config_dir=conf", "env=Mine", "env.kwargs.a=(3,)", "env.kwargs.b=[4]"], 1)["env"]["kwargs"]
    assert kwargs == {"a": {"_tuple_": [3]}, "b": [4]}


def test_threads_that_load_configs_at_once_each_get_their_own():
    envs, usual = ["CartPole-v1", "Pendulum-v1"] * 8, sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(4) as pool:
            configs = list(pool.map(lambda env: load_config([f"env={env}", "tuned=none"], 1), envs))
    finally:
        sys.setswitchinterval(usual)
    assert [config["env"]["id"] for config in configs] == envs
