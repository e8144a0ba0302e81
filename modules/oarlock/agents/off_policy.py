"""An off-policy agent whose method is the user's own, and what SAC and DDPG share beyond the learner."""

from dataclasses import dataclass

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
        instead = "agent=sac or agent=ppo" if actions.shape.size == 1 else "agent=ppo"
        raise OarlockError(f"{agent} cannot drive the actions {actions.space}. Use {instead}.")
    if not actions.bounded:
        raise OarlockError(
            f"{agent} needs finite action bounds, and {actions.space} has infinite ones. "
            "Give the environment bounds, with a wrapper in env.wrappers if need be, or use agent=ppo."
        )


def critic_metrics(loss: Array, q: Array, target: Array) -> dict[str, Array]:
    """What is logged of the critics, from their loss [batch], values [member, batch, n] and target [batch, n]."""
    return {"critic_loss": loss, "q_mean": q.mean(axis=(0, 2)), "target_mean": target.mean(axis=-1)}
