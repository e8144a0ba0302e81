"""Whether a policy can act in an environment other than its own."""

import dataclasses
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from gymnasium import spaces

from oarlock.core.errors import OarlockError
from oarlock.envs.settings import NO_ENVIRONMENT
from oarlock.envs.spaces.actions import Actions
from oarlock.envs.spaces.masks import find_source
from oarlock.envs.spaces.nested import in_order_of, space_to_json
from oarlock.envs.spaces.observations import Observations
from oarlock.envs.task import Task

if TYPE_CHECKING:
    from oarlock.envs.datasets import Dataset


class Spaces(Protocol):
    """Anything that has an observation space and an action space, such as a `Task` or a `SavedModel`."""

    observations: Observations
    actions: Actions


def require_fit(policy: Spaces, task: Task) -> None:
    """Raise an `OarlockError` unless the task has the observation and action spaces that the policy was made for."""
    if found := difference(policy, task):
        kind, ours, theirs = found
        raise OarlockError(
            f"The policy does not fit {task.settings.id}: its {kind} are {ours}, and the environment's {theirs}."
        )


def difference(one: Spaces, other: Spaces) -> tuple[str, str, str] | None:
    """Compare two pairs of spaces. Return "observations" or "actions" and both spaces as text, or None if they fit.

    Only the bounds of real-valued observations may differ.
    """
    if _observed(one.observations) != _observed(other.observations):
        return "observations", _on_one_line(one.observations.space), _on_one_line(other.observations.space)
    if _driven(one.actions) != _driven(other.actions):
        return "actions", _on_one_line(one.actions.space), _on_one_line(other.actions.space)
    return None


def _on_one_line(space: spaces.Space) -> str:
    return " ".join(str(space).split())


def _observed(observations: Any) -> list[Any]:
    if len(observations.leaves) == 1 and observations.leaves[0].columns is None:  # an image, in any of its layouts
        return [x.shape for x in observations.zeros().values()]
    return [
        (leaf.path, leaf.part, leaf.space.shape if isinstance(leaf.space, spaces.Box) else space_to_json(leaf.space))
        for leaf in sorted(observations.leaves, key=lambda leaf: leaf.part)  # only within a part does order matter
    ]


def _driven(actions: Any) -> list[Any]:
    def form(leaf: Any) -> Any:
        return np.array([leaf.low, leaf.high], "f4").tolist() if isinstance(leaf, spaces.Box) else space_to_json(leaf)

    return [(path, form(leaf)) for path, leaf in actions.leaves]


def require_fitting_dataset(dataset: "Dataset", task: Task) -> None:
    """Refuse a dataset whose spaces differ from those of the task. It may have the action masks in its infos."""
    space = dataset.observation_space
    space = task.masked(space) if task.mask_source == "info" or find_source(space, {}) else space
    observations = Observations(in_order_of(task.observations.space, space), bool(task.mask_source))
    recorded = _Recorded(observations, Actions(in_order_of(task.actions.space, dataset.action_space)))
    if found := difference(recorded, task):
        alone = f", or env={NO_ENVIRONMENT}" * (dataset is task.dataset)
        raise OarlockError(
            f"The {found[0]} of the dataset {dataset.name} are {found[1]}, and those of env={task.name} {found[2]}. "
            f"Name the environment that it came from{alone}."
        )


@dataclasses.dataclass
class _Recorded:
    observations: Observations
    actions: Actions
