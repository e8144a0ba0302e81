"""One optimizer: any of optax's, with gradient clipping, weight decay and penalties."""

import functools
import inspect
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree

from oarlock.core.errors import OarlockError, suggest
from oarlock.core.progress import Progress
from oarlock.core.types import Array, Tree
from oarlock.optim.adam import Adam, clipped, is_matrix
from oarlock.optim.settings import OptimizerSettings
from oarlock.ranks.devices import on_device


def penalty(params: Tree, initial: Tree, l2: float, l2_to_initial: float) -> Array:
    """The L2 penalties on the weight matrices' distance from 0, and from their initial values (Kumar et al. 2023)."""

    def of(path: tuple, weight: Array, start: Array) -> Array:
        terms = l2 * jnp.square(weight) + l2_to_initial * jnp.square(weight - start)
        return terms.sum() if is_matrix(path) else jnp.zeros(())

    return optax.tree.sum(jax.tree.map_with_path(of, params, initial))


def projected(params: Tree) -> Tree:
    """The weights, with those that enter each unit of a torso rescaled to length 1. Heads stay as they are."""

    def project(path: tuple, weight: Array) -> Array:
        if not (is_matrix(path) and any(jax.tree_util.DictKey(name) in path for name in ("torso", "value_torso"))):
            return weight
        return weight * jax.lax.rsqrt(jnp.square(weight).sum(axis=-2, keepdims=True) + 1e-12)

    return jax.tree.map_with_path(project, params)


class Optimizer:
    """Steps one tree of weights. Its state is a dict, which has the `initial` weights if a penalty needs them."""

    def __init__(self, settings: OptimizerSettings, params: Tree, key: str, detailed: bool = False) -> None:
        """`key` is the settings' place in the config. `detailed` adds the gradient's mean and variance to the logs."""
        self.settings, self._detailed = settings, detailed
        plain = settings.optimizer == "adam" and not settings.optimizer_kwargs
        flat = Adam(settings.adam_epsilon, settings.max_grad_norm, settings.weight_decay)
        self._rule = flat if plain else _FromOptax(settings, params, key)

    def init(self, params: Tree) -> Tree:
        """The state before the first step."""
        return self._rule.init(params) | ({"initial": params} if self.settings.l2_to_initial else {})

    def step(
        self, params: Tree, state: Tree, gradient: Array, rate: Array | float
    ) -> tuple[Tree, Tree, dict[str, Array]]:
        """Step along the whole job's flat gradient. Return the new weights, the new state and metrics."""
        settings, metrics = self.settings, {}
        if settings.l2 or settings.l2_to_initial:
            terms = state.get("initial", params), settings.l2, settings.l2_to_initial
            metrics["penalty_loss"], of_penalty = jax.value_and_grad(penalty)(params, *terms)
            gradient = gradient + ravel_pytree(of_penalty)[0]
        rule_state = {name: x for name, x in state.items() if name != "initial"}
        params, rule_state, metrics["grad_norm"] = self._rule.step(params, rule_state, gradient, rate)
        if settings.project_weights:
            params = projected(params)
        if self._detailed:
            mean = metrics["grad_mean"] = gradient.mean()
            # From the norm, to save a pass. That loses digits only if nearly all entries of the gradient are equal.
            squares = jnp.maximum(jnp.square(metrics["grad_norm"]) - gradient.size * jnp.square(mean), 0.0)
            metrics["grad_variance"] = squares / max(gradient.size - 1, 1)
        return params, state | rule_state, metrics

    def refreshed(self, params: Tree, state: Tree, progress: Progress) -> Tree:
        """The state, with its `initial` weights moved a tenth of the way to the present ones if that is due."""
        if "initial" not in state or not progress.passed(self.settings.initial_refresh_steps):
            return state
        return state | {"initial": jax.tree.map(lambda old, new: 0.9 * old + 0.1 * new, state["initial"], params)}


class _FromOptax:
    def __init__(self, settings: OptimizerSettings, params: Tree, key: str) -> None:
        known = {name: x for module in (optax.contrib, optax) for name, x in vars(module).items() if _takes_rate(x)}
        if settings.optimizer not in known:
            raise OarlockError(f"Unknown {key}.optimizer {settings.optimizer}. {suggest(settings.optimizer, known)}")
        self._settings, self._make = settings, known[settings.optimizer]
        self._is_ensemble = _is_ensemble(params)
        ours = {"weight_decay": 0.0} | ({"eps": settings.adam_epsilon} if "adam" in settings.optimizer else {})
        accepted = inspect.signature(self._make).parameters
        self._kwargs = {name: value for name, value in ours.items() if name in accepted} | settings.optimizer_kwargs
        try:
            self._structure = jax.tree.structure(jax.eval_shape(self._start, params))
            size = sum(weight.size for weight in jax.tree.leaves(params))
            jax.eval_shape(self.step, params, jax.tree.map(np.asarray, self.init(params)), np.zeros(size, "f4"), 1.0)
        except Exception as error:
            raise OarlockError(
                f"{key}.optimizer={settings.optimizer} cannot step from gradients alone with "
                f"{key}.optimizer_kwargs={settings.optimizer_kwargs}: {error}"
            ) from error

    def init(self, params: Tree) -> Tree:
        return {"arrays": on_device(jax.jit(lambda params: jax.tree.leaves(self._start(params)))(params))}

    def step(self, params: Tree, state: Tree, gradient: Array, rate: Array | float) -> tuple[Tree, Tree, Array]:
        gradient, norm = clipped(gradient, self._settings.max_grad_norm)
        optax_state = jax.tree.unflatten(self._structure, state["arrays"])
        updates, optax_state = self._made(rate).update(ravel_pytree(params)[1](gradient), optax_state, params)

        def move(path: tuple, weight: Array, update: Array) -> Array:
            decay = rate * self._settings.weight_decay * weight if is_matrix(path) else 0.0
            return jnp.where(rate > 0, weight + update - decay, weight)  # not every optimizer rests at a rate of 0

        return jax.tree.map_with_path(move, params, updates), {"arrays": jax.tree.leaves(optax_state)}, norm

    def _start(self, params: Tree) -> Tree:
        return self._made(self._settings.learning_rate).init(params)

    def _made(self, rate: Array | float) -> optax.GradientTransformation:
        rule = self._make(learning_rate=rate, **self._kwargs)
        # Muon, LAMB and others look at whole matrices, so each member must be stepped as a network of its own.
        return optax.GradientTransformation(jax.vmap(rule.init), jax.vmap(rule.update)) if self._is_ensemble else rule


def _is_ensemble(params: Tree) -> bool:
    """Whether these are several networks' weights, stacked along a first axis as those of `Critics` are."""
    weights = jax.tree.leaves_with_path(params)
    biases = [x for path, x in weights if jax.tree_util.keystr(path[-1:], simple=True) == "bias"]
    return any(bias.ndim == 2 for bias in biases) and len({x.shape[:1] for _, x in weights}) == 1


def _takes_rate(value: Any) -> bool:
    is_function = inspect.isfunction(value) or isinstance(value, functools.partial)
    return is_function and next(iter(inspect.signature(value).parameters), None) == "learning_rate"
