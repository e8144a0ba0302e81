"""An agent's settings: the dataclass that `agent._target_` names, and what the rest of Oarlock may ask of it."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from oarlock.core.errors import OarlockError
from oarlock.core.protocols import Agent
from oarlock.core.settings import TARGET, build, field_names, has_methods, locate
from oarlock.learners.context import Context
from oarlock.networks.torso import Torso


class AlgorithmDefaults:
    """The members of an `Algorithm` that it may leave out."""

    fixed_on_resume: ClassVar[tuple[str, ...]] = ()  # the keys that a checkpoint depends on, besides `network`
    learns_from_datasets: ClassVar[bool] = False  # whether it reads `context.task.dataset`

    @property
    def rate_ends_at_zero(self) -> bool:
        """Whether the learning rate is 0 from `schedule_steps` on, so that a longer run deserves a warning."""
        return False


class Algorithm(AlgorithmDefaults, ABC):
    """The `agent.*` settings, as a dataclass. Yours may inherit from this, or only have its `learner` method."""

    @abstractmethod
    def learner(self, context: Context) -> Agent:
        """Make this rank's agent, or raise an `OarlockError` if it cannot learn the task."""


def build_algorithm(agent: dict[str, Any]) -> Algorithm:
    """The settings object that the config's `agent` section describes, with every value checked."""
    values = {name: value for name, value in agent.items() if name != "name"}
    if TARGET not in values:
        raise OarlockError(f"agent={agent['name']} needs a {TARGET}, which names the dataclass of its settings.")
    if isinstance(network := values.get("network"), dict) and TARGET in network:
        # A user's network has no use for the keys that the agent's file gives to ours.
        unused = field_names(Torso) - field_names(locate(network[TARGET], f"agent.network.{TARGET}"))
        values["network"] = {name: value for name, value in network.items() if name not in unused}
    algorithm: Algorithm = build(values, "agent")
    if not has_methods(algorithm, "learner"):
        raise OarlockError(f"agent.{TARGET} must name a dataclass with a learner method.")
    return algorithm
