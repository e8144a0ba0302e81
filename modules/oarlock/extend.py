"""The parts that a user's own agent, network, sink or hook may build on. docs/extending.md explains them."""

from oarlock.agents.context import Context
from oarlock.core.progress import Progress
from oarlock.core.types import Rollout, State
from oarlock.maths.returns import gae
from oarlock.networks.heads import Actor, Value
from oarlock.networks.optimizer import Adam, mean_gradients
from oarlock.training.plugins import RunView

__all__ = ["Actor", "Adam", "Context", "Progress", "Rollout", "RunView", "State", "Value", "gae", "mean_gradients"]
