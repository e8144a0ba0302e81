"""Rules of the package's layout that the import linter cannot state."""

import ast
import graphlib
import re
from dataclasses import MISSING, fields

import grimp
import pytest

import jobs
from oarlock.entry.config.loading import load_config
from oarlock.learners.algorithm import build_algorithm

PACKAGE = jobs.ROOT / "modules/oarlock"


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions, and those for type checkers alone, count too."""
    graph = grimp.build_graph("oarlock", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > 100


@pytest.mark.parametrize("layer", ["agents", "learners", "optim", "networks", "rollout", "evaluation", "training"])
def test_members_are_declared_and_never_probed(layer):
    trees = [ast.parse(file.read_text()) for file in (PACKAGE / layer).rglob("*.py")]
    names = {node.id for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Name)}
    assert names and not names & {"getattr", "hasattr"}


def test_the_entry_layer_names_no_key_of_an_agent():
    keys = {key for agent in ("ppo", "sac", "ddpg", "diamond") for key in load_config([f"agent={agent}"], 1)["agent"]}
    trees = [ast.parse(file.read_text()) for file in (PACKAGE / "entry").rglob("*.py")]
    texts = [node.value for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant)]
    named = {word for text in texts for word in re.findall(r"^\w+$|(?<=agent\.)\w+", str(text))}
    # These mean other things there: the chosen file's name, a log column, a kind of resource, and Optuna's sampler.
    assert named & keys <= {"name", "reward", "memory", "sampler"}


@pytest.mark.parametrize("agent", ["sac", "ddpg", "diamond"])
def test_a_config_from_before_a_key_existed_gets_the_value_that_the_yaml_has(agent):
    settings = build_algorithm(load_config([f"agent={agent}", "tuned=none"], 1)["agent"])
    defaults = {field.name: field.default for field in fields(settings) if field.default is not MISSING}
    assert defaults and defaults == {name: vars(settings)[name] for name in defaults}
