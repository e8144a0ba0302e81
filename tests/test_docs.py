import re
import runpy
import shlex
from pathlib import Path

import pytest

import jobs
import oarlock
from oarlock import extend
from oarlock.core.settings import leaves
from oarlock.entry.config.composing import CONF
from oarlock.entry.config.loading import load_config

REFERENCE = (jobs.ROOT / "docs/config.md").read_text()
API = runpy.run_path(jobs.ROOT / "docs/api_reference.py")
PAGES = sorted([*jobs.ROOT.glob("*.md"), *jobs.ROOT.glob("docs/*.md")])
RECIPES = "".join((jobs.ROOT / "docs" / name).read_text() for name in ("changing-a-loss.md", "new-agents.md"))
COMMANDS = re.findall(r"^    oarlock (train .*)", RECIPES, re.MULTILINE)


def test_the_config_reference_is_what_the_yaml_says():
    assert runpy.run_path(jobs.ROOT / "docs/config_reference.py")["page"]() == REFERENCE


@pytest.mark.parametrize("agent", sorted(file.stem for file in CONF.glob("agent/[!_]*.yaml")))
def test_the_config_reference_has_every_key(agent):
    keys = {key for key, _ in leaves(load_config([f"agent={agent}"], 1)) if not key.endswith(("_target_", "tuned"))}
    assert keys <= set(re.findall(r"^\| `(\S+)`", REFERENCE, re.MULTILINE))


def test_every_tuned_file_is_marked_as_measured_or_not():
    section = (jobs.ROOT / "docs/benchmarks.md").read_text().partition("### Which settings")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| `(\S+)` (.*)", section, re.MULTILINE)
    marked = {f"tuned/{folder}/{name}.yaml" for folder, cells in rows for name in re.findall(r"[\w./-]+", cells)}
    assert {str(file.relative_to(CONF)) for file in CONF.glob("tuned/**/[!_]*.yaml")} - marked == set()


def test_the_table_for_stable_baselines3_names_real_keys():
    named = set(
        re.findall(r"`((?:agent|env|eval|checkpoint|log)\.[\w.]+)", (jobs.ROOT / "docs/from-sb3.md").read_text())
    )
    assert len(named) > 20 and named <= set(re.findall(r"^\| `(\S+)`", REFERENCE, re.MULTILINE))


def test_the_api_reference_is_what_the_docstrings_say():
    assert API["page"]() == (jobs.ROOT / "docs/api.md").read_text()


def test_the_api_reference_explains_every_public_name():
    names = " ".join(API["SECTIONS"].values()).split()
    assert sorted(names) == sorted([*oarlock.__all__, *extend.__all__, "SavedPolicy", "Curve"])
    assert [name for name in names if not re.search('"""|  # ', API["definition"](name))] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings], path


@pytest.mark.slow
def test_the_programs_beside_those_of_stable_baselines3_run():
    blocks = re.findall(r"```python\n(.*?)```", (jobs.ROOT / "docs/from-sb3.md").read_text(), re.DOTALL)
    ours = re.sub(r"total_steps=(\d+)_000", lambda steps: f"total_steps={6 * int(steps[1])}", "".join(blocks[1::2]))
    names = {}
    exec(ours.replace("oarlock.train(", 'oarlock.train("video.enabled=false", "eval.episodes=2", '), names)
    assert len(blocks) == 14 and names["log_prob"] < 0 < names["mean"] and Path("curve.png").exists()


def write_the_recipes_files():
    Path("conf/agent").mkdir(parents=True)
    for name, code in re.findall(r"```\w+\n# (\S+)\n(.*?)```", RECIPES, re.DOTALL):
        Path(name).write_text(code)


@pytest.mark.slow
def test_the_recipe_of_a_new_agent_learns():
    write_the_recipes_files()
    (command,) = (command for command in COMMANDS if "agent=naf" in command)
    jobs.cli(*shlex.split(command), *jobs.QUIET, "eval.episodes=10", "run_dir=run")
    assert jobs.rows("run")[-1]["reward"] > -300


@pytest.mark.slow
@pytest.mark.parametrize("command", [command for command in COMMANDS if "agent=naf" not in command])
def test_a_recipe_trains_and_its_model_acts(command):
    write_the_recipes_files()
    tiny = jobs.TINY_OFF_POLICY if "agent=sac" in command else jobs.TINY_PPO
    jobs.cli(*shlex.split(command), *jobs.QUIET, *tiny, "total_steps=128", "run_dir=run")
    env = jobs.task(re.search(r"env=(\S+)", command)[1]).make()
    assert jobs.rows("run")[-1]["grad_steps"] >= 8
    assert env.action_space.contains(oarlock.load_policy("run").act(env.reset(seed=0)[0]))
