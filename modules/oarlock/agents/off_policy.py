"""An off-policy agent whose method is the user's own, and what our off-policy agents share beyond the learner."""

from dataclasses import dataclass

import jax.numpy as jnp

from oarlock.core.errors import OarlockError
from oarlock.core.types import Array
from oarlock.learners.context import Context
from oarlock.learners.keys import PROPER_NAMES
from oarlock.learners.learner import chosen_method
from oarlock.learners.off_policy.learner import OffPolicyLearner
from oarlock.learners.off_policy.method import OffPolicyMethod
from oarlock.learners.off_policy.settings import OffPolicySettings


@dataclass(frozen=True, kw_only=True)
class OffPolicy(OffPolicySettings):
    """An off-policy agent's settings: the keys of conf/agent/_off_policy.yaml, with `method` for its maths."""

    method: OffPolicyMethod | None = None

    def learner(self, context: Context) -> OffPolicyLearner:
        method = chosen_method(self.method or self.default_method(context), OffPolicyMethod, self)
        return OffPolicyLearner(self, context, method)

    def default_method(self, context: Context) -> OffPolicyMethod:
        """The method to use if `agent.method` is null."""
        raise OarlockError(f"agent={context.agent_name} needs an agent.method, which names an OffPolicyMethod.")


def require_bounded_box(context: Context) -> None:
    """Refuse a task whose actions are not all continuous and bounded."""
    actions, agent = context.task.actions, PROPER_NAMES.get(context.agent_name, f"agent={context.agent_name}")
    if actions.shape.choices:
        instead = "agent=dqn, agent=sac or agent=ppo" if actions.shape.size == 1 else "agent=ppo"
        raise OarlockError(f"{agent} cannot drive the actions {actions.space}. Use {instead}.")
    if not actions.bounded:
        raise OarlockError(
            f"{agent} needs finite action bounds, and {actions.space} has infinite ones. "
            "Give the environment bounds, with a wrapper in env.wrappers if need be, or use agent=ppo."
        )


def require_one_choice(context: Context) -> int:
    """Refuse a task that has anything but one discrete action, and return the number of that action's values."""
    actions, agent = context.task.actions, PROPER_NAMES.get(context.agent_name, f"agent={context.agent_name}")
    if not len(actions.shape.choices) == actions.shape.size == 1:
        instead = "agent=bc" if context.task.dataset else "agent=ppo" if actions.shape.choices else "agent=sac"
        raise OarlockError(f"{agent} cannot drive the actions {actions.space}. Use {instead}.")
    return actions.shape.choices[0]


def critic_metrics(loss: Array, q: Array, target: Array) -> dict[str, Array]:
    """What is logged of the critics, from their loss [batch], values [member, batch, n] and target [batch, n]."""
    td_error = jnp.abs(q.mean(axis=-1) - target.mean(axis=-1)).mean(axis=0)
    return {
        "critic_loss": loss,
        "q_mean": q.mean(axis=(0, 2)),
        "target_mean": target.mean(axis=-1),
        "td_error": td_error,
    }
