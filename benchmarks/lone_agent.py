"""An agent outside any run, for the benchmarks that fill its stores or time its parts themselves."""

from collections.abc import Sequence
from typing import Any

from oarlock.core.settings import build
from oarlock.core.slots import Slots
from oarlock.entry.config.loading import load_config
from oarlock.envs.settings import EnvSettings
from oarlock.envs.task import Task
from oarlock.learners.algorithm import build_algorithm
from oarlock.learners.context import Context
from oarlock.ranks.solo import Solo


def lone_agent(settings: Sequence[str], memory: int) -> tuple[Any, Context]:
    """The agent of a job of one rank that may use `memory` bytes, and what it knows of that job."""
    config = load_config(settings, 1)
    task, slots = Task(build(config["env"], "env", EnvSettings)), Slots(config["env"]["count"])
    context = Context(Solo(), slots, task, config["seed"], slots.count, memory, config["total_steps"])
    return build_algorithm(config["agent"]).learner(context), context
