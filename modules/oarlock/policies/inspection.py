"""A saved model's values and probabilities, in the environment's own units."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from oarlock.core import seeds
from oarlock.core.errors import OarlockError
from oarlock.core.settings import has_methods
from oarlock.core.types import Array, Observation, Params, Tree
from oarlock.maths.normalizers import reward_scale
from oarlock.networks.preprocessing import PreprocessedPolicy
from oarlock.policies.saved import SavedModel


class Inputs(NamedTuple):
    """What a policy reads for a batch."""

    carry: Tree
    obs: Observation  # not yet normalized
    first: Array


class Inspector:
    """Computes what a model's networks say of a batch. Actions are as policies have them, and results are [batch]."""

    def __init__(self, model: SavedModel) -> None:
        self._model, self._weights = model, jax.device_put(model.weights)
        self._policy: Any = model.policy
        self._preprocess: Callable[..., tuple[Tree, Observation]] = lambda params, carry, obs, first: (carry, obs)
        if isinstance(model.policy, PreprocessedPolicy):
            self._policy, self._preprocess = model.policy.policy, model.policy.inputs
        self._compiled: dict[str, Callable] = {}

    def value(self, inputs: Inputs) -> np.ndarray:
        if has_methods(self._policy, "state_value"):
            return self._reward_scale * self._run("value", self._policy.state_value, inputs)
        if self._q_function is None:
            raise OarlockError(f"{self._name} has no values: its policy has no state_value, and it has no q_function.")

        def greedy_value(params: Params, carry: Tree, obs: Observation, first: Array) -> Array:
            keys = seeds.as_keys(seeds.key_data(0, "act", np.arange(len(first))))
            return self._q_function(params, obs, self._policy.act(params, carry, obs, first, keys, True)[0])

        return self._reward_scale * self._run("value", greedy_value, inputs)

    def q_value(self, inputs: Inputs, action: np.ndarray) -> np.ndarray:
        if self._q_function is None:
            instead = " Use value(observation)." * has_methods(self._policy, "state_value")
            raise OarlockError(f"{self._name} has no critic of actions, as the off-policy agents do.{instead}")

        def q_value(params: Params, carry: Tree, obs: Observation, first: Array, action: Array) -> Array:
            return self._q_function(params, obs, action)

        return self._reward_scale * self._run("q_value", q_value, inputs, action)

    def log_prob(self, inputs: Inputs, action: np.ndarray) -> np.ndarray:
        def log_prob(params: Params, carry: Tree, obs: Observation, first: Array, action: Array) -> Array:
            return self._distribution(params, carry, obs, first).log_prob(action)

        result = self._run("log_prob", log_prob, inputs, action) - self._model.actions.log_stretch
        return np.where(self._is_masked(result), -np.inf, result)

    def entropy(self, inputs: Inputs) -> np.ndarray:
        result = self._run("entropy", lambda *arguments: self._distribution(*arguments).entropy(), inputs)
        return result + self._model.actions.log_stretch

    def _is_masked(self, log_prob: np.ndarray) -> np.ndarray:
        """A distribution gives an illegal action a very low logit, since minus infinity has no gradient."""
        return (log_prob < -1e8) & bool(self._model.mask_source)

    def _distribution(self, params: Params, carry: Tree, obs: Observation, first: Array) -> Any:
        if not has_methods(self._policy, "action_distribution"):
            raise OarlockError(
                f"{self._name} has no distribution of actions: its policy is deterministic, or lacks the method "
                "action_distribution."
            )
        return self._policy.action_distribution(params, carry, obs, first)

    def _run(self, name: str, function: Callable[..., Array], inputs: Inputs, *more: Array) -> np.ndarray:
        """Call `function(params, carry, obs, first, *more)` with preprocessed observations. It is compiled once."""

        def preprocessed(params: Params, inputs: Inputs, *more: Array) -> Array:
            return function(params, *self._preprocess(params, *inputs), inputs.first, *more)

        if name not in self._compiled:
            self._compiled[name] = jax.jit(preprocessed)
        return np.asarray(self._compiled[name](self._weights, inputs, *more), float)

    @cached_property
    def _q_function(self) -> Any:
        return self._model.q_function()

    @property
    def _reward_scale(self) -> float:
        statistics = self._model.weights.get("reward_scale")
        return reward_scale(statistics) if statistics else 1.0

    @property
    def _name(self) -> str:
        return f"This model of agent={self._model.card['agent']}"
