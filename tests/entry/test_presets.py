"""Presets: named settings for an agent on any environment."""

import re
from pathlib import Path

import jax
import pytest
import yaml

import jobs
from oarlock import OarlockError
from oarlock.core.settings import build
from oarlock.entry.config.composing import CONF
from oarlock.entry.config.loading import load_config
from oarlock.entry.config.settings import Settings
from oarlock.entry.run.job import check_settings

WIDE = {file.stem: yaml.safe_load(file.read_text()) for file in sorted(CONF.glob("tuned/presets/wide/[!_]*.yaml"))}


def own_file(name, *lines):
    path = Path("conf", f"{name}.yaml")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines))


@pytest.mark.parametrize("agent", WIDE)
def test_wide_is_valid_and_divides_evenly_among_64_ranks(agent):
    settings = build(load_config([f"agent={agent}", "preset=wide"], 64), "", Settings)
    check_settings(settings, 64)
    algorithm = build({key: value for key, value in settings.agent.items() if key != "name"}, "agent")
    assert settings.env.count % 64 == 0
    assert (algorithm.minibatch_size if agent == "ppo" else algorithm.batch_size) % settings.env.count == 0


def test_a_preset_takes_the_tuned_files_place_and_the_command_line_wins():
    configs = [load_config(["preset=wide", f"env={env}", "agent.epochs=3"], 1) for env in ("CartPole-v1", "Ant-v5")]
    assert configs[0]["agent"] == configs[1]["agent"] and configs[0]["agent"]["epochs"] == 3
    assert configs[0]["env"]["count"] == WIDE["ppo"]["env"]["count"]
    assert load_config(["preset=wide", "tuned=none"], 1) == load_config(["preset=wide"], 1)
    assert load_config(["preset=none"], 1) == load_config(["preset=null"], 1) == load_config([], 1)


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("preset=wied", "Unknown preset wied. Did you mean wide?"),
        ("preset=wide tuned=ppo/CartPole-v1", "takes the tuned file's place, so leave out tuned=ppo/CartPole-v1."),
        ("preset=wide agent=diamond", "none for diamond. To give it some, put tuned/presets/wide/diamond.yaml in"),
    ],
)
def test_a_preset_that_cannot_be_used_is_refused(typed, message):
    with pytest.raises(OarlockError, match=re.escape(message)):
        load_config(typed.split(), 1)


def test_users_add_presets_and_their_agents_inherit_them():
    own_file("tuned/presets/gentle/ppo", "# @package _global_", "agent: {clip: 0.05, epochs: 2}")
    own_file("agent/mine", "defaults: [ppo, _self_]", "tuned_like: ppo", "epochs: 7")
    for agent, epochs in (("ppo", 2), ("mine", 7)):
        config = load_config(["config_dir=conf", "preset=gentle", f"agent={agent}"], 1)
        assert (config["agent"]["clip"], config["agent"]["epochs"]) == (0.05, epochs)


@pytest.mark.parametrize(
    ("env", "file"),
    [
        ("env=Pendulum-v1", "sac"),
        ("env=FetchPush-v4", "sac.goals"),
        ("env=CartPole-v1 env.backend=jax", "sac"),
    ],
)
def test_fast_has_a_setting_of_its_own_for_goal_tasks(env, file):
    assert load_config(["agent=sac", "preset=fast", *env.split()], 1)["tuned"] == f"presets/fast/{file}"


def test_a_sweep_compares_a_preset_with_the_tuned_file():
    configs = list(yaml.safe_load_all(jobs.cli("train", "-m", "preset=none,wide", "--cfg")))
    assert [config["tuned"] for config in configs] == ["ppo/Pendulum-v1", "presets/wide/ppo"]


@pytest.mark.slow
def test_the_banner_names_the_preset_and_a_resumed_run_keeps_it():
    typed = ["preset=wide", *jobs.TINY_PPO, "agent.minibatch_size=1024", "total_steps=1"]
    assert "\n  preset   wide\n" in jobs.log(jobs.train("run", *typed))
    for again in ([], typed):
        config = load_config([*again, "run_dir=run", "resume=true"], 1)
        assert (config["preset"], config["env"]["count"]) == ("wide", WIDE["ppo"]["env"]["count"])
    with pytest.raises(OarlockError, match="cannot change preset from wide to none"):
        load_config(["preset=none", "run_dir=run", "resume=true"], 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "weights"),
    [  # on Pendulum, whose observations have 3 numbers and whose actions 1
        ("ppo", {"actor": 4482, "critic": 4481}),
        ("sac", {"actor": 67_330, "critic": 2 * 67_329}),
        ("droq", {"actor": 67_330, "critic": 2 * (67_329 + 4 * 256)}),
        ("tqc", {"actor": 67_330, "critic": 5 * 540_697}),
        ("ddpg", {"actor": 122_201, "critic": 122_601}),
        ("td3", {"actor": 122_201, "critic": 2 * 122_601}),
    ],
)
def test_paper_builds_the_published_networks(agent, weights):
    learner = jobs.learner(f"agent={agent}", "preset=paper")
    assert {name: sum(x.size for x in jax.tree.leaves(learner.weights()[name])) for name in weights} == weights
    assert learner.context.slots.count == 1
