"""The seams between the layers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from oarlock.core.progress import Progress
from oarlock.core.types import Array, Episode, Metrics, Observation, Params, Rollout, State, Step, Tree


class Communicator(Protocol):
    """The job's ranks. Every rank must make the same collective calls in the same order."""

    rank: int  # this process's number, from 0
    size: int  # the number of ranks
    sums_on_devices: bool  # whether the learners' programs sum by JAX's collectives, and not by MPI

    @property
    def seconds(self) -> float:
        """The time spent in collectives so far."""

    def sum(self, flat: Array) -> Array:
        """Sum one float32 vector inside compiled code. Sums are made in the order in which they are written."""

    def host_sum(self, values: ArrayLike) -> np.ndarray:
        """Sum an array in float64, outside compiled code."""

    def gather(self, value: Any) -> list[Any]:
        """Every rank's JSON value, on every rank."""

    def heartbeat(self) -> None:
        """Show that this rank is making progress, and hear of failures elsewhere. Cheap, and no collective."""


class DeviceCommunicator(Communicator, Protocol):
    """A `Communicator` that can set `sums_on_devices`."""

    def device_program(self, function: Callable, jit: Callable[[Callable], Any]) -> Any:
        """Compile a function with `jit`, so that its calls of `sum` go from device to device."""


class Stateful(Protocol):
    """Something whose state is saved in checkpoints."""

    def state(self) -> State:
        """All that is needed to go on exactly from here."""

    def restore(self, state: State) -> None:
        """Go on from a saved `state()`."""


class Policy(Protocol):
    """A pure function from observations to actions. It must be a dataclass, so that a model file can describe it.

    A loaded model can be looked into if its policy also has `action_distribution(params, carry, obs, first)`, which
    returns a `Distribution`, and `state_value(params, carry, obs, first)`, which returns values [n].
    """

    def initial_carry(self, n: int) -> Tree:
        """What the policy remembers for each of `n` environments before their first step, or `()` if nothing."""
        return ()

    @abstractmethod
    def act(
        self, params: Params, carry: Tree, obs: Observation, first: Array, keys: Array, greedy: bool
    ) -> tuple[Array, Tree, dict[str, Array]]:
        """Return the actions [n, size], the next carry, and a dict of extras for the rollout.

        `first` [n] is true where an episode begins, and `keys` [n] has a random key for each row. With `greedy`, as in
        evaluation, the policy does not explore.
        """


class AgentDefaults:
    """The members of an `Agent` that it may leave out."""

    tolerates_odd_info = False  # whether one of the `info_fields` may arrive in another form, and then counts as NaN
    clips: Callable[[], Mapping[str, np.ndarray]] | None = None  # a method that gives RGB videos of its own, by name
    q_function: Any = None  # a `QFunction`, with which a loaded model gives Q-values
    replay_bytes: int = 0  # the memory that this rank's stored experience takes, for the logs
    is_behind: bool = False  # whether the last iteration has more to learn; the same on every rank
    takes_device_rollouts = False  # whether a GPU's JAX environments may give it rollouts of JAX arrays, not NumPy's

    def catch_up(self, progress: Progress) -> Metrics:
        """Make some more of the updates that the last iteration owes.

        While `is_behind` is true, the loop calls this in place of collecting, and can save or stop between the calls.
        """
        return {}


class Agent(AgentDefaults, ABC):
    """One rank's learner, as the training loop sees it. Yours may inherit from this, or only have its members."""

    policy: Policy  # it collects rollouts, is evaluated and is saved
    steps_per_turn: int  # the steps that each environment takes in an iteration
    grad_steps: int  # the optimizer steps so far
    info_fields: Mapping[str, tuple[int, ...]]  # the numeric `info` fields that rollouts must hold, by name and shape

    @abstractmethod
    def policy_params(self, progress: Progress) -> Params:
        """The weights that the policy collects with."""

    @abstractmethod
    def learn(self, rollout: Rollout, progress: Progress) -> Metrics:
        """Learn from one iteration's steps. `progress` is from before them.

        The result is logged as train/NAME, except for names that begin with test/.
        """

    @abstractmethod
    def weights(self) -> Params:
        """All networks and normalizers by name, as a saved model holds them. The policy can act with these.

        With `agent.averaged_share`, they are the running average, and not the weights that training goes on from.
        """

    @abstractmethod
    def load_weights(self, weights: Params) -> None:
        """Start from some of another run's `weights()`."""

    @abstractmethod
    def state(self) -> State:
        """All that a checkpoint must hold for training to go on exactly from here."""

    @abstractmethod
    def restore(self, state: State) -> None:
        """Go on from a saved `state()`."""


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

    def finished_episodes(self) -> list[Episode]:
        """The summaries of the episodes that have ended since the last call."""

    def close(self) -> None: ...


class Hook(Protocol):
    """Periodic work at the end of an iteration, on every rank.

    A hook that also has `state()` and `restore(state)` is checkpointed, and a `close()` is called when the run ends.
    """

    def due(self, progress: Progress) -> bool:
        """Whether to run now. If the hook makes a collective call, the answer must be the same on every rank."""

    def __call__(self, progress: Progress) -> None:
        """Do the work."""


Row = Mapping[str, float]
Heartbeat = Callable[[], None]


class Sink(Protocol):
    """A destination for log rows, on rank 0."""

    def write(self, row: Row) -> None:
        """Take one row of progress.csv, as a mapping from column names to numbers."""

    def close(self) -> None:
        """Finish writing, at the end of the run."""
