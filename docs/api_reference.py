"""Writes api.md from the docstrings and comments of the public names: ./run python docs/api_reference.py"""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import oarlock
from oarlock import extend
from oarlock.analysis.curves import Curve
from oarlock.core import types
from oarlock.policies.loaded import SavedPolicy

INTRODUCTION = """\
# API reference

This page lists the public Python interface: the names in `oarlock`, and those in `oarlock.extend`, which your own
methods, agents and hooks build on. Modules and members that are not shown here are internal. Shapes are written in
brackets, as in `[batch, size]`. `api_reference.py` writes the page from the docstrings, and a test keeps the two alike.
"""
SECTIONS = {
    "Training and loading": "train open_run Run load_policy SavedPolicy OarlockError",
    "Curves and figures": "curves Curve plot",
    "Types": "Array Tree Params Observation Metrics ActionShape Rollout State Progress Context",
    "Methods": "Method Objective Loss Policy Preprocessor",
    "On-policy methods": "OnPolicyMethod Outputs OnPolicyBatch ActorCriticPolicy RNNState ProximalPolicyOptimization",
    "Off-policy methods": (
        "OffPolicyMethod OffPolicyBatch SoftActorCritic DiscreteSoftActorCritic CategoricalSoftActorCritic "
        "DeepDeterministicPolicyGradient DeepQLearning CategoricalDeepQLearning BehaviourCloning ImplicitQLearning"
    ),
    "Networks": "Actor SquashedActor DeterministicActor Value Critics QFunction Torso Encoder conv features",
    "Distributions": "Distribution Categoricals Gaussian SquashedGaussian normal split_keys uniform_actions",
    "Targets and rewards": "gae clipped_double_q truncated_quantiles ReturnScaler",
    "Agents from scratch": "Algorithm Agent Communicator mean_gradients Adam Replay Transitions",
    "Hooks and sinks": "Hook RunView Sink",
}
# Members that Oarlock itself needs, but that are no promise to users.
INTERNAL = {
    "SavedPolicy": "__init__",
    "Progress": "turns previous pending pauses ended_early after paused to_checkpoint from_checkpoint",
    "Context": "node_slots node_memory node_ranks find_model agent_name require_memory claimed_bytes",
    "Method": "settings_type",
    "OnPolicyMethod": "settings_type",
    "OffPolicyMethod": "settings_type",
    "Algorithm": "learns_from_datasets rate_ends_at_zero",
    "Communicator": "seconds",
    "Distribution": "batched",
    "SquashedGaussian": "from_noise",
    "OnPolicyBatch": "advice",
    "ProximalPolicyOptimization": "settings policy",
    "SoftActorCritic": "settings",
    "DeepDeterministicPolicyGradient": "settings",
    **dict.fromkeys(("DeepQLearning", "BehaviourCloning", "ImplicitQLearning"), "settings settings_type"),
    "Replay": "of",
    "Preprocessor": "clip raw_clip encoder critic_only min_std set_apart",
}
_SPECIAL_METHODS = ("__init__", "__call__", "__len__")


def definition(name: str) -> str:
    """A public name as it stands in the source, without the bodies of its functions."""
    value = (vars(oarlock) | vars(extend) | {"SavedPolicy": SavedPolicy, "Curve": Curve})[name]
    if aliases := [line for line in inspect.getsource(types).splitlines() if line.startswith(f"{name}: TypeAlias")]:
        return aliases[0]
    lines, node = parsed(value)
    if inspect.isfunction(value):
        return head(lines, node)
    written = [re.sub(r"^Network\[.*", "nn.Module", ast.unparse(base)) for base in node.bases]
    bases = ", ".join(base for base in written if base in (*extend.__all__, "NamedTuple", "Exception", "nn.Module"))
    text = f"class {name}{f'({bases})' if bases else ''}:\n{source(lines, node.body[0])}\n"
    for owner in (value, *(base for base in value.__bases__ if base.__name__.endswith("Defaults"))):
        text += "".join(members(owner, INTERNAL.get(name, "").split()))
    return text.rstrip()


def members(kind: type, internal: list[str]) -> Iterator[str]:
    """A class's fields and documented methods. A method without a docstring is as its base class describes it."""
    lines, node = parsed(kind)
    fields = {source(lines, each): each.target.id for each in node.body if isinstance(each, ast.AnnAssign)}
    if shown := [text for text, name in fields.items() if not name.startswith("_") and name not in internal]:
        yield "\n" + "\n".join(shown) + "\n"
    for each in node.body:
        if isinstance(each, ast.FunctionDef) and each.name not in internal:
            is_special = each.name in _SPECIAL_METHODS
            if is_special or (ast.get_docstring(each) and not each.name.startswith("_")):
                yield f"\n{head(lines, each)}\n"


def head(lines: list[str], function: ast.FunctionDef) -> str:
    """A function's signature and docstring, with the decorators that matter to a caller."""
    indent, decorators = " " * function.col_offset, map(ast.unparse, function.decorator_list)
    marks = "".join(f"{indent}@{name}\n" for name in decorators if not name.startswith("nn."))
    first = function.body[0]
    if ast.get_docstring(function):
        return marks + "\n".join(lines[function.lineno - 1 : first.end_lineno])
    return marks + "\n".join(lines[function.lineno - 1 : first.lineno - 1]) + " ..."


def parsed(value: Any) -> tuple[list[str], Any]:
    text = textwrap.dedent(inspect.getsource(value))
    return [line.partition("  # noqa")[0] for line in text.splitlines()], ast.parse(text).body[0]


def source(lines: list[str], node: ast.stmt) -> str:
    return "\n".join(lines[node.lineno - 1 : node.end_lineno])


def page() -> str:
    text = INTRODUCTION
    for title, names in SECTIONS.items():
        text += f"\n## {title}\n"
        text += "".join(f"\n### {name}\n\n```python\n{definition(name)}\n```\n" for name in names.split())
    return text


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page())
