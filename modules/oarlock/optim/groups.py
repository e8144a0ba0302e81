"""An agent's optimizers, each of which steps one group of its networks."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import jax
import numpy as np

from oarlock.core.errors import OarlockError
from oarlock.core.progress import Progress
from oarlock.core.types import Array, Params, Tree
from oarlock.optim.gradients import Gradients
from oarlock.optim.optimizer import Optimizer
from oarlock.optim.settings import OptimizerSettings
from oarlock.ranks.devices import on_device

BATCH_STATS = "batch_stats"  # Flax's collection of running statistics, which no gradient moves


class OptimizerGroup(NamedTuple):
    """Networks that share an optimizer, and so also the limit on their gradient's norm."""

    weights: tuple[str, ...]  # the networks' names
    settings: OptimizerSettings
    key: str  # the settings' place in the config, for messages
    prefix: str  # of the optimizer's metrics


class Optimizers:
    """The optimizers of some groups. States, gradients and rates are dicts by the groups' names."""

    def __init__(self, groups: Mapping[str, OptimizerGroup], params: Params, detailed: bool = False) -> None:
        self.groups = groups
        self._optimizers = {
            name: Optimizer(groups[name].settings, weights, groups[name].key, detailed)
            for name, weights in self.split(params).items()
        }

    def split(self, params: Params, trained: Collection[str] | None = None) -> dict[str, Params]:
        """The trainable weights by group: of all groups, or of those that have any of the `trained` networks."""
        return {
            name: {network: _without_batch_stats(params[network]) for network in group.weights}
            for name, group in self.groups.items()
            if trained is None or any(network in trained for network in group.weights)
        }

    def join(self, params: Params, groups: Mapping[str, Params]) -> Params:
        """`params` with the trainable weights of some groups replaced."""
        replaced = {network: weights for group in groups.values() for network, weights in group.items()}
        return params | {
            network: params[network] | weights if has_batch_stats(params[network]) else weights
            for network, weights in replaced.items()
        }

    def init(self, params: Params) -> dict[str, Tree]:
        """The states before the first step."""
        return {name: self._optimizers[name].init(weights) for name, weights in self.split(params).items()}

    def rates(self, progress: Progress) -> dict[str, float]:
        """The learning rates at this point of the run."""
        return {name: group.settings.rate(progress) for name, group in self.groups.items()}

    def step(
        self, params: Params, states: dict[str, Tree], gradients: Gradients, rates: Mapping[str, Array | float]
    ) -> tuple[Params, dict[str, Tree], dict[str, Array]]:
        """Step the groups that have a gradient. Return the new weights, the new states, and all metrics."""
        weights, stepped, states, metrics = self.split(params), {}, dict(states), dict(gradients.metrics)
        for name, gradient in gradients.flat.items():
            optimizer = self._optimizers[name]
            stepped[name], states[name], own = optimizer.step(weights[name], states[name], gradient, rates[name])
            metrics |= {self.groups[name].prefix + key: value for key, value in own.items()}
        params = self.join(params, stepped)
        params |= {network: params[network] | dict(new) for network, new in gradients.batch_stats.items()}
        return params, states, metrics

    def refreshed(self, params: Params, states: dict[str, Tree], progress: Progress) -> dict[str, Tree]:
        """The optimizers' states, with the anchors of `l2_to_initial` moved towards the weights if that is due."""
        groups = self.split(params)
        return {name: each.refreshed(groups[name], states[name], progress) for name, each in self._optimizers.items()}

    def restored(self, fresh: dict[str, Tree], saved: dict[str, Tree]) -> dict[str, Tree]:
        """Take over the optimizer states that a checkpoint has `saved`, if they have the form of the `fresh` ones."""
        if jax.tree.map(np.shape, saved) != jax.tree.map(np.shape, fresh):
            raise OarlockError(
                "A resumed run cannot change which optimizers it has, or switch agent.l2_to_initial on or off. "
                "Start a new run, with init_from."
            )
        return on_device(saved)


def has_batch_stats(weights: Tree) -> bool:
    """Whether a network's weights include running statistics."""
    return isinstance(weights, dict) and BATCH_STATS in weights


def _without_batch_stats(weights: Tree) -> Tree:
    return {name: x for name, x in weights.items() if name != BATCH_STATS} if has_batch_stats(weights) else weights
