"""The data that passes between environments, agents and the loop."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, Union

import numpy as np

from oarlock.core.errors import OarlockError

if TYPE_CHECKING:  # so that this module imports quickly
    import jax

Array: TypeAlias = Union["jax.Array", np.ndarray]  # an array of JAX or of NumPy
Tree: TypeAlias = Any  # a JAX pytree: containers of any shape, with arrays as their leaves
Params: TypeAlias = dict[str, Tree]  # the weights of each of an agent's networks, by name
Observation: TypeAlias = dict[str, Array]  # a batch, by part: vector, image, action_mask and so on
HostArrays: TypeAlias = dict[str, Any]  # NumPy arrays by name that are written in place, and also serve as the above
Metrics: TypeAlias = Mapping[str, Array | float | Sequence[float]]  # each a number, or one number per optimizer step

MASK = "action_mask"  # the part of an observation that says which values of the choices are legal
CRITIC_ONLY = "critic_only."  # begins the names of the parts of an observation that actors do not read
SIMULATOR = "simulator"  # the info field that holds the state of a JAX environment before each step


class Loss(NamedTuple):
    """What a loss function returns. It has one value for each row of the minibatch, and is never averaged by hand."""

    value: Array  # [batch]
    metrics: dict[str, Array]  # each [batch] or a scalar; the means are logged as train/NAME, a bool's as a share
    batch_stats: Mapping[str, Tree] = {}  # by the weights' name, what `apply(..., mutable="batch_stats")` gave


class Episode(NamedTuple):
    """The summary of a finished episode."""

    reward: float
    length: int
    success: float | None
    numbers: dict[str, float] | None = None  # those in its last info; these three are known only in training
    slot: int = 0
    task_index: int = 0


class Step(NamedTuple):
    """The outcome of one action in each column. The arrays are reused by the next step."""

    next_obs: Observation  # what the action led to, even where the episode then ended
    reward: Array
    terminated: Array
    truncated: Array
    info: dict[str, Array]


class Rollout(NamedTuple):
    """The steps that this rank's environments took in one iteration.

    Arrays are [time, column, ...], with a column for each agent of each environment. The next iteration reuses them.
    """

    obs: Observation
    first: Array  # whether obs begins an episode
    action: Array
    extras: dict[str, Array]  # what else the policy returned
    next_obs: Observation  # what the action led to, even where the episode then ended
    reward: Array
    terminated: Array
    truncated: Array
    info: dict[str, Array]  # the fields that the agent asked for
    valid: Array  # false where one of many agents was absent
    carry: Tree  # the policy's state before the first step, [column, ...]


class State(NamedTuple):
    """What an agent, a method or a hook saves in a checkpoint, as nested dicts of arrays and JSON values."""

    shared: Tree  # the same on every rank
    slots: list[Tree]  # one entry for each of this rank's environments, or an empty list

    def with_nested(self, name: str, inner: "State") -> "State":
        """This state, whose entries must be dicts, with another added under `name`."""
        if not isinstance(inner, State) or (self.slots and len(inner.slots) not in (0, len(self.slots))):
            raise OarlockError(
                f"The {name}'s state() must return an oarlock.extend.State, whose slots are an empty list or have an "
                "entry for each of this rank's environments."
            )
        outer = self.slots or [{} for _ in inner.slots]
        slots = [slot | {name: own} for slot, own in zip(outer, inner.slots, strict=False)]
        return State(self.shared | {name: inner.shared}, slots or self.slots)

    def nested(self, name: str) -> "State":
        """The state that `with_nested` has added under `name`."""
        return State(self.shared[name], [slot[name] for slot in self.slots if name in slot])


class ActionShape(NamedTuple):
    """An action as policies see it: `size` entries, of which the first are indices and the rest lie in [-1, 1]."""

    size: int
    choices: tuple[int, ...] = ()  # the number of values of each index

    @property
    def numbers(self) -> int:
        """How many of the entries are continuous."""
        return self.size - len(self.choices)
