"""What on-policy and off-policy methods have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

from oarlock.core.progress import Progress
from oarlock.core.protocols import Policy
from oarlock.core.types import Array, Loss, Metrics, Observation, Params, Rollout, State
from oarlock.learners.context import Context
from oarlock.learners.settings import LearnerSettings
from oarlock.networks.preprocessing import Preprocessor


class Objective(NamedTuple):
    """One of a method's losses, and the weights that it trains. All other weights are constants to that loss."""

    loss: Callable[[Params, Any, Any], Loss]  # of (params, outputs, batch), or off-policy of (params, targets, batch)
    trains: tuple[str, ...]  # names of weights; `encoder` and `memory` may be named in a run that has none
    every: int = 1  # off-policy, the loss takes part in one of this many updates


class Method(ABC):
    """An algorithm's maths: its networks, its policy and its losses. A learner does everything else.

    The learner sets `settings`, `context` and `preprocessor`, and then calls `setup`. `settings` has an attribute for
    each `agent.*` key, and its `actor_torso()` and `critic_torso()` make the hidden layers that the config describes.
    If a subclass is a dataclass, its fields are the config keys `agent.method.NAME`.
    """

    settings_type: ClassVar[type] = LearnerSettings  # the agent that this method can be used with
    key_streams: ClassVar[tuple[str, ...]] = ()  # the names in `batch.keys`, each with a random key for every row

    settings: LearnerSettings  # the agent.* keys
    context: Context
    preprocessor: Preprocessor
    policy: Policy  # it acts on observations that are already normalized and encoded
    acting_weights: tuple[str, ...]  # the names of the weights that the policy needs

    @abstractmethod
    def setup(self) -> None:
        """Make the networks, which hold no weights, and set `policy` and `acting_weights`."""

    def init(self, key: Array, obs: Observation) -> Params:
        """Fresh weights by name, from a random key and a batch of one observation.

        The base class gives the weights of the shared encoder, if there is one. Extend it to add your networks.
        """
        return self.preprocessor.init(key, obs)

    @abstractmethod
    def objectives(self) -> list[Objective]:
        """The losses. An update adds them up, and makes one optimizer step. Untrained weights stay fixed."""

    def encode(self, params: Params, obs: Observation) -> Observation:
        """Pass a batch's normalized observations through the shared encoder, as is done before the policy acts."""
        return self.preprocessor.encode(params, obs)

    def optimizer_changes(self, weights: str) -> Mapping[str, Any]:
        """The optimizer keys that differ from the agent's for the weights of this name, such as `learning_rate`.

        Weights with any changes get an optimizer of their own. Off-policy, all weights have their own in any case.
        """
        return {}

    def scheduled_values(self, progress: Progress) -> Mapping[str, float]:
        """Numbers that may change from one iteration to the next, such as an exploration rate.

        Losses, and the policy while it collects, find these numbers in `params`. Both are compiled only once, so they
        would not notice a change in an attribute of the method. Evaluation and saved models act without the numbers.
        """
        return {}

    def rewards(self, params: Params, rollout: Rollout, progress: Progress) -> Array:
        """The rewards [time, column] to learn from, before any clipping and scaling. Logs show the environment's.

        This is ordinary Python, called once per iteration on every rank. The rollout's observations are raw: pass them
        through `self.preprocessor.normalize(params, obs)` to get them as a batch has them.
        """
        return rollout.reward

    def after_update(self, metrics: Metrics) -> Metrics:
        """Look at an iteration's metrics and return those to log. They are the same on all ranks.

        A loss's metric is an array with its mean for each of the iteration's updates.
        """
        return metrics

    def state(self) -> State:
        """What the method keeps besides its weights, for checkpoints."""
        return State({}, [])

    def restore(self, state: State) -> None:  # noqa: B027
        """Go on from a saved `state()`."""
