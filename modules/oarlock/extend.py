"""Everything that a user's own method, agent, network, hook or sink may build on. docs/extending.md explains how."""

from oarlock.agents.ddpg import DeepDeterministicPolicyGradient
from oarlock.agents.dqn import CategoricalDeepQLearning, DeepQLearning
from oarlock.agents.offline import BehaviourCloning, ImplicitQLearning
from oarlock.agents.ppo import ProximalPolicyOptimization
from oarlock.agents.sac import CategoricalSoftActorCritic, DiscreteSoftActorCritic, SoftActorCritic
from oarlock.core.progress import Progress
from oarlock.core.protocols import Agent, Communicator, Hook, Policy, Sink
from oarlock.core.types import ActionShape, Array, Loss, Metrics, Observation, Params, Rollout, State, Tree
from oarlock.learners.algorithm import Algorithm
from oarlock.learners.context import Context
from oarlock.learners.method import Method, Objective
from oarlock.learners.off_policy.method import OffPolicyBatch, OffPolicyMethod
from oarlock.learners.off_policy.replay import Replay
from oarlock.learners.on_policy.method import ActorCriticPolicy, OnPolicyBatch, OnPolicyMethod, Outputs
from oarlock.maths.distributions import (
    Categoricals,
    Distribution,
    Gaussian,
    SquashedGaussian,
    normal,
    split_keys,
    uniform_actions,
)
from oarlock.maths.normalizers import ReturnScaler
from oarlock.maths.returns import gae
from oarlock.networks.convolution import conv
from oarlock.networks.critics import Critics, QFunction, clipped_double_q, truncated_quantiles
from oarlock.networks.encoders import Encoder
from oarlock.networks.heads import Actor, DeterministicActor, SquashedActor, Value, features
from oarlock.networks.memory import RNNState
from oarlock.networks.preprocessing import Preprocessor
from oarlock.networks.torso import Torso
from oarlock.optim.adam import Adam
from oarlock.optim.gradients import mean_gradients
from oarlock.replay.sampling import Transitions
from oarlock.training.hooks.run_view import RunView

__all__ = [
    "ActionShape",
    "Actor",
    "ActorCriticPolicy",
    "Adam",
    "Agent",
    "Algorithm",
    "Array",
    "BehaviourCloning",
    "CategoricalDeepQLearning",
    "CategoricalSoftActorCritic",
    "Categoricals",
    "Communicator",
    "Context",
    "Critics",
    "DeepDeterministicPolicyGradient",
    "DeepQLearning",
    "DeterministicActor",
    "DiscreteSoftActorCritic",
    "Distribution",
    "Encoder",
    "Gaussian",
    "Hook",
    "ImplicitQLearning",
    "Loss",
    "Method",
    "Metrics",
    "Objective",
    "Observation",
    "OffPolicyBatch",
    "OffPolicyMethod",
    "OnPolicyBatch",
    "OnPolicyMethod",
    "Outputs",
    "Params",
    "Policy",
    "Preprocessor",
    "Progress",
    "ProximalPolicyOptimization",
    "QFunction",
    "RNNState",
    "Replay",
    "ReturnScaler",
    "Rollout",
    "RunView",
    "Sink",
    "SoftActorCritic",
    "SquashedActor",
    "SquashedGaussian",
    "State",
    "Torso",
    "Transitions",
    "Tree",
    "Value",
    "clipped_double_q",
    "conv",
    "features",
    "gae",
    "mean_gradients",
    "normal",
    "split_keys",
    "truncated_quantiles",
    "uniform_actions",
]
