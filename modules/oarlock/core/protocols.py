"""The seams between the layers."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from oarlock.core.progress import Progress
from oarlock.core.types import Array, Episode, Metrics, Observation, Rollout, State, Step, Tree


class Communicator(Protocol):
    """The job's ranks. Every rank must make the same collective calls in the same order."""

    rank: int
    size: int
    seconds: float  # spent in collectives so far

    def sum(self, flat: Array) -> Array:
        """Sum one float32 vector inside compiled code. Sums are made in the order in which they are written."""

    def host_sum(self, values: Array) -> np.ndarray:
        """Sum an array in float64, outside compiled code."""

    def gather(self, value: Any) -> list[Any]:
        """Every rank's JSON value, on every rank."""

    def pulse(self) -> None:
        """Show that this rank is making progress, and hear of failures elsewhere. Cheap, and no collective."""


class Stateful(Protocol):
    def state(self) -> State: ...

    def restore(self, state: State) -> None: ...


class Policy(Protocol):
    """A pure function from observations to actions. It is a dataclass, so that a model file can describe it."""

    def initial_carry(self, n: int) -> Tree: ...

    def act(
        self, params: Tree, carry: Tree, obs: Observation, first: Array, keys: Array, greedy: bool
    ) -> tuple[Array, Tree, dict[str, Array]]:
        """Action, next carry and extras for n columns, each with its own key."""


class Agent(Stateful, Protocol):
    """One rank's learner."""

    @property
    def policy(self) -> Policy: ...

    @property
    def grad_steps(self) -> int: ...

    steps_per_turn: int
    info_fields: Mapping[str, tuple[int, ...]]  # the numeric info that rollouts must hold, by name and shape

    def policy_params(self, progress: Progress) -> Tree:
        """What the policy acts with while it collects."""

    def learn(self, rollout: Rollout, progress: Progress) -> Metrics:
        """Learn from one turn. `progress` is that from before the turn."""

    def weights(self) -> dict[str, Tree]:
        """All networks and normalizers by name. The policy can act with these."""

    def load_weights(self, weights: dict[str, Tree]) -> None:
        """Start from some of another run's `weights()`."""


class Pausing(Agent, Protocol):
    """An agent whose turns can be too long to wait for. It learns in pieces, between which a run can be saved."""

    @property
    def is_behind(self) -> bool:
        """Whether the turn has more to learn. It is the same on every rank."""

    def catch_up(self, progress: Progress) -> Metrics: ...


class Group(Protocol):
    """Some of a rank's columns that step together. An episode that ends is followed at once by the next."""

    columns: slice
    obs: Observation
    first: np.ndarray
    acting: np.ndarray | None  # where agents come and go
    outcome: Step

    def send(self, actions: np.ndarray) -> None:
        """Start a step. The arrays above mean nothing until `receive` has returned."""

    def receive(self) -> None: ...


class Environments(Stateful, Protocol):
    """A rank's slots, whatever the back end."""

    restarted: int  # the episodes that `restore` could not bring back

    @property
    def groups(self) -> Sequence[Group]:
        """One can step while the policy acts for another. Environments that step in compiled code have none."""

    def finished_episodes(self) -> list[Episode]:
        """Those that ended since the last call."""

    def close(self) -> None: ...


class Hook(Protocol):
    """Periodic work. If it makes a collective call, `due` must give every rank the same answer."""

    def due(self, progress: Progress) -> bool: ...

    def __call__(self, progress: Progress) -> None: ...


Row = Mapping[str, float]
Pulse = Callable[[], None]


class Sink(Protocol):
    """A destination for log rows, on rank 0."""

    def write(self, row: Row) -> None: ...

    def close(self) -> None: ...
