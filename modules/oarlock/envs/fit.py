"""Whether a policy can act in an environment other than its own."""

from typing import Any, Protocol

from gymnasium import spaces

from oarlock.core.errors import OarlockError
from oarlock.envs.actions import Actions
from oarlock.envs.observations import Observations
from oarlock.envs.task import Task


class Spaces(Protocol):
    observations: Observations
    actions: Actions


def require_fit(policy: Spaces, task: Task) -> None:
    """Only the bounds of real-valued observations may differ."""
    for kind, ours, theirs, form in (
        ("observations", policy.observations, task.observations, _observed),
        ("actions", policy.actions, task.actions, _driven),
    ):
        if form(ours) != form(theirs):
            ours_text, theirs_text = (" ".join(str(each.space).split()) for each in (ours, theirs))
            raise OarlockError(
                f"The policy does not fit {task.settings.id}: its {kind} are {ours_text}, "
                f"and the environment's {theirs_text}."
            )


def _observed(observations: Any) -> list[Any]:
    return [
        (leaf.path, leaf.part, leaf.space.shape if isinstance(leaf.space, spaces.Box) else leaf.space)
        for leaf in observations.leaves
    ]


def _driven(actions: Any) -> Any:
    space = actions.space
    return (
        (space.low.astype("f4").tolist(), space.high.astype("f4").tolist()) if isinstance(space, spaces.Box) else space
    )
