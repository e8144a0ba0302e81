"""The off-policy seam: what a method gives to the learner, and what its losses are given."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from oarlock.core.errors import OarlockError
from oarlock.core.types import Array, Observation, Params
from oarlock.learners.method import Method
from oarlock.learners.off_policy.recurrence import ObservationWithPast
from oarlock.learners.off_policy.settings import OffPolicySettings
from oarlock.networks.critics import Critics, QFunction


class OffPolicyBatch(NamedTuple):
    """This rank's rows of one minibatch from the replay buffer. Every array is [batch, ...].

    With `agent.n_step`, a row spans up to that many steps. Its target is still reward + discount * V(next_obs).
    With `agent.memory`, the method's `encode` adds the part `memory` to `obs` and to `next_obs`.
    """

    obs: Observation  # normalized, but not encoded
    action: Array  # [batch, size]: integers if discrete, and otherwise within [-1, 1]
    reward: Array
    discount: Array  # gamma to the power of the row's steps, or 0 after a termination
    next_obs: Observation  # normalized, but not encoded
    keys: dict[str, Array]  # for each of the method's `key_streams`, a random key per row


@dataclass(eq=False)
class OffPolicyMethod(Method):
    """A method that learns from a replay buffer. It needs no actor, and may have any number of losses.

    Each loss is called as `loss(params, targets, batch)`. `targets` has a slowly following copy of the encoder, the
    memory, and the weights that the attribute `target_weights` names. While the run is within `agent.warmup_steps`,
    `params["warming_up"]` is true for the policy, which should then act at random.

    `agent.memory` and `agent.demonstrations` need nothing of a method, except that some loss trains `memory`.
    `agent.priority_exponent` needs a loss with the metric `td_error`, which becomes each row's priority.
    """

    settings_type: ClassVar[type] = OffPolicySettings

    if TYPE_CHECKING:  # to the dataclass, these would be config keys
        settings: OffPolicySettings = field(init=False)
        target_weights: tuple[str, ...] = field(init=False)
    else:
        target_weights = ()

    def init(self, key: Array, obs: Observation) -> Params:
        """Fresh weights by name, from a random key and a batch of one observation.

        The base class gives the weights of the encoder and the memory, if there are any. Extend it with your own.
        """
        params = super().init(key, obs)
        if memory := self.settings.action_memory(self.context.task.actions.shape):
            params["memory"] = memory.init(key, self.preprocessor, params, obs)
        return params

    def encode(self, params: Params, obs: Observation) -> Observation:
        """Pass a batch's `obs` or `next_obs` through the encoder and the memory, as is done before the policy acts."""
        if self.settings.memory == "none":
            return super().encode(params, obs)
        if not isinstance(obs, ObservationWithPast):
            raise OarlockError(
                "With agent.memory, encode takes batch.obs or batch.next_obs unchanged, since only those have a past."
            )
        return obs.encode(params)

    def optimizer_changes(self, weights: str) -> Mapping[str, Any]:
        """By default, the weights named `actor` differ, by the `agent.actor_*` keys for the rate, decay and L2."""
        of_actor = {
            "learning_rate": self.settings.actor_learning_rate,
            "weight_decay": self.settings.actor_weight_decay,
            "l2": self.settings.actor_l2,
        }
        return {key: value for key, value in of_actor.items() if value is not None and weights == "actor"}

    def make_critics(self, outputs: int) -> Critics:
        """An ensemble of `agent.critics` action-value networks with `outputs` each, as the settings describe them."""
        settings, torso = self.settings, self.settings.critic_torso()
        return Critics(
            torso, settings.critics, outputs, settings.critic_dropout, action_scale=settings.critic_action_scale
        )

    def q_function(self) -> QFunction | None:
        """What a loaded model computes `q_value` with, if the method has such critics."""
        return None

    def as_target(self, value: Array) -> Array:
        """A value as a regression target: clipped to `agent.target_range` if there is one, and with no gradient."""
        limits = self.settings.target_range
        return jax.lax.stop_gradient(jnp.clip(value, *limits) if limits else value)
