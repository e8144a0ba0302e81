"""Actors and value networks: an observation goes through a torso of hidden layers, and then a linear head."""

import math
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import flax.linen as nn
import jax.numpy as jnp

from oarlock.core.types import CRITIC_ONLY, MASK, ActionShape, Array, Observation, Tree
from oarlock.maths.distributions import Categoricals, Distribution, Gaussian, Mixed, SquashedGaussian

Output = TypeVar("Output")


class Network(nn.Module, Generic[Output]):
    """A Flax module that tells type checkers what its `apply` returns."""

    if TYPE_CHECKING:

        def init(self, key: Array, *args: Any, **kwargs: Any) -> Tree: ...  # type: ignore[override]

        def apply(self, variables: Any, *args: Any, **kwargs: Any) -> Output: ...


def readable_parts(obs: Observation, critic: bool = False) -> Observation:
    """The parts of an observation that an actor or a critic reads. The mask is one only if there is no other."""
    parts = {part: x for part, x in sorted(obs.items()) if critic or not part.startswith(CRITIC_ONLY)}
    return {part: x for part, x in parts.items() if part != MASK or len(parts) == 1}


def features(obs: Observation, critic: bool = False) -> Array:
    """An observation's parts side by side as one array [batch, n], with any images flattened and scaled to [0, 1].

    The action mask is left out. So is all that `agent.critic_only` names, unless the features are for a `critic`.
    """
    parts = readable_parts(obs, critic).values()
    flat = [x.reshape(*x.shape[:-3], -1) / 255.0 if x.dtype == jnp.uint8 else x for x in parts]
    return jnp.concatenate(flat, axis=-1)


def linear_head(outputs: int, scale: float, name: str = "head") -> nn.Dense:
    """A last layer whose outputs start with about `scale` times the spread of its inputs."""
    return nn.Dense(outputs, kernel_init=nn.initializers.variance_scaling(scale**2, "fan_in", "uniform"), name=name)


class Actor(Network[Distribution]):
    """A stochastic policy network for any kind of action. Calling it on observations gives a `Distribution`.

    Discrete entries are categorical, and obey the observation's action mask. Continuous entries are Gaussian, with a
    standard deviation that is learned but does not depend on the observation.
    """

    torso: nn.Module
    actions: ActionShape
    initial_std: float = 1.0

    def __call__(self, obs: Observation) -> Distribution:
        distribution, _ = self._with_features(obs)
        return distribution

    @nn.nowrap
    def apply_with_features(self, variables: Tree, obs: Observation) -> tuple[Distribution, Array]:
        """As `apply`, and with the last hidden layer [batch, width] too."""
        return nn.apply(type(self)._with_features, self)(variables, obs)

    @nn.compact
    def _with_features(self, obs: Observation) -> tuple[Distribution, Array]:
        choices, numbers = self.actions.choices, self.actions.numbers
        logits = len(choices) * max(choices, default=0)
        hidden = self.torso(features(obs))
        x = linear_head(logits + numbers, 0.01)(hidden)
        if not numbers:
            return Categoricals.from_logits(x, choices, obs.get(MASK)), hidden
        log_std = self.param("log_std", nn.initializers.constant(math.log(self.initial_std)), (numbers,), jnp.float32)
        gaussian = Gaussian(x[..., logits:], log_std)
        if not choices:
            return gaussian, hidden
        return Mixed(Categoricals.from_logits(x[..., :logits], choices, obs.get(MASK)), gaussian), hidden


class SquashedActor(Network[SquashedGaussian]):
    """SAC's policy network. Calling it on observations gives a `SquashedGaussian` with a learned mean and spread."""

    torso: nn.Module
    actions: ActionShape

    @nn.compact
    def __call__(self, obs: Observation) -> SquashedGaussian:
        mean, log_std = jnp.split(linear_head(2 * self.actions.size, 0.1)(self.torso(features(obs))), 2, axis=-1)
        return SquashedGaussian(Gaussian(mean, jnp.clip(log_std, -20, 2)))


class DeterministicActor(Network[Array]):
    """DDPG's policy network. Calling it on observations gives actions [batch, size] within [-1, 1]."""

    torso: nn.Module
    actions: ActionShape

    @nn.compact
    def __call__(self, obs: Observation) -> Array:
        return jnp.tanh(linear_head(self.actions.size, 0.1)(self.torso(features(obs))))


class Value(Network[Array]):
    """A state-value network. Calling it on observations gives values [batch]."""

    torso: nn.Module

    def __call__(self, obs: Observation) -> Array:
        value, _ = self._with_features(obs)
        return value

    @nn.nowrap
    def apply_with_features(self, variables: Tree, obs: Observation) -> tuple[Array, Array]:
        """As `apply`, and with the last hidden layer [batch, width] too."""
        return nn.apply(type(self)._with_features, self)(variables, obs)

    @nn.compact
    def _with_features(self, obs: Observation) -> tuple[Array, Array]:
        hidden = self.torso(features(obs, critic=True))
        return linear_head(1, 1.0)(hidden)[..., 0], hidden
