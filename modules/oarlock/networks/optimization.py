"""Any of optax's optimizers, with a schedule and penalties, for all of an agent's networks or for some."""

import functools
import inspect
import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from pydantic import Field

from oarlock.core.errors import OarlockError, suggest
from oarlock.core.progress import Progress
from oarlock.core.settings import NonNegative, Positive, Share, Whole, build
from oarlock.core.types import Array, Tree
from oarlock.networks.optimizer import Adam, Schedule, clipped, is_matrix, scheduled


@dataclass(frozen=True)
class Optimization:
    optimizer: str
    optimizer_kwargs: dict[str, Any]
    learning_rate: NonNegative
    schedule: Schedule
    rate_floor: Share
    rate_warmup_steps: Whole
    restart_steps: Whole
    restart_growth: Annotated[float, Field(ge=1, allow_inf_nan=False)]
    max_grad_norm: Positive | None
    weight_decay: NonNegative
    l2: NonNegative
    l2_to_initial: NonNegative
    initial_refresh_steps: Whole
    adam_epsilon: Positive

    def changed(self, changes: Mapping[str, Any], key: str) -> "Optimization":
        own = {field.name: getattr(self, field.name) for field in fields(Optimization)}
        own |= {"optimizer_kwargs": {}} if "optimizer" in changes else {}
        return build({**own, **changes}, key, Optimization)

    def rate(self, progress: Progress) -> float:
        fraction = progress.fraction
        if self.restart_steps:
            fraction = _within_period(progress.timesteps, self.restart_steps, self.restart_growth)
        share = self.rate_floor + (1 - self.rate_floor) * scheduled(1.0, self.schedule, fraction)
        if progress.timesteps < self.rate_warmup_steps:
            share *= 0.001 + 0.999 * progress.timesteps / self.rate_warmup_steps
        return self.learning_rate * share


def _within_period(step: int, first: int, growth: float) -> float:
    """The finished share of the present period. Each is `growth` times as long as the one before."""
    if growth == 1:
        return step % first / first
    done = math.floor(math.log(1 + step / first * (growth - 1), growth) + 1e-9)
    return max(0.0, (step - first * (growth**done - 1) / (growth - 1)) / (first * growth**done))


def penalty(params: Tree, initial: Tree, l2: float, l2_to_initial: float) -> Array:
    """On the weight matrices' distance from 0, and from their initial values (Kumar et al. 2023)."""

    def of(path: tuple, weight: Array, start: Array) -> Array:
        terms = l2 * jnp.square(weight) + l2_to_initial * jnp.square(weight - start)
        return terms.sum() if is_matrix(path) else 0.0

    return sum(jax.tree.leaves(jax.tree.map_with_path(of, params, initial)))


def gradient_statistics(gradient: Array, norm: Array) -> dict[str, Array]:
    mean = gradient.mean()
    variance = jnp.vdot(gradient - mean, gradient - mean) / max(gradient.size - 1, 1)
    return {"grad_norm": norm, "grad_mean": mean, "grad_variance": variance}


class Optimizer:
    """Its state is a dict, which has the `initial` weights if a penalty needs them."""

    def __init__(self, settings: Optimization, params: Tree, key: str) -> None:
        self.settings = settings
        # Plain Adam has a quicker form, on one flat vector.
        plain = settings.optimizer == "adam" and not settings.optimizer_kwargs
        flat = Adam(settings.adam_epsilon, settings.max_grad_norm, settings.weight_decay)
        self._rule = flat if plain else _FromOptax(settings, params, key)

    def init(self, params: Tree) -> Tree:
        return self._rule.init(params) | ({"initial": params} if self.settings.l2_to_initial else {})

    def step(self, params: Tree, state: Tree, gradient: Array, rate: Array) -> tuple[Tree, Tree, dict[str, Array]]:
        """From the flat gradient of the whole job. The statistics are from before clipping."""
        settings, statistics = self.settings, {}
        if settings.l2 or settings.l2_to_initial:
            terms = state.get("initial", params), settings.l2, settings.l2_to_initial
            statistics["penalty_loss"], of_penalty = jax.value_and_grad(penalty)(params, *terms)
            gradient = gradient + ravel_pytree(of_penalty)[0]
        moments = {name: x for name, x in state.items() if name != "initial"}
        params, moments, norm = self._rule.step(params, moments, gradient, rate)
        return params, state | moments, statistics | gradient_statistics(gradient, norm)

    def refreshed(self, params: Tree, state: Tree, progress: Progress) -> Tree:
        if "initial" not in state or not progress.passed(self.settings.initial_refresh_steps):
            return state
        return state | {"initial": jax.tree.map(lambda old, new: 0.9 * old + 0.1 * new, state["initial"], params)}


class _FromOptax:
    def __init__(self, settings: Optimization, params: Tree, key: str) -> None:
        known = {name: x for module in (optax.contrib, optax) for name, x in vars(module).items() if _takes_rate(x)}
        if settings.optimizer not in known:
            raise OarlockError(f"Unknown {key}.optimizer {settings.optimizer}. {suggest(settings.optimizer, known)}")
        self._settings, self._make = settings, known[settings.optimizer]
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
        return {"arrays": jax.jit(lambda params: jax.tree.leaves(self._start(params)))(params)}

    def step(self, params: Tree, state: Tree, gradient: Array, rate: Array) -> tuple[Tree, Tree, Array]:
        gradient, norm = clipped(gradient, self._settings.max_grad_norm)
        moments = jax.tree.unflatten(self._structure, state["arrays"])
        updates, moments = self._made(rate).update(ravel_pytree(params)[1](gradient), moments, params)

        def move(path: tuple, weight: Array, update: Array) -> Array:
            decay = rate * self._settings.weight_decay * weight if is_matrix(path) else 0.0
            return jnp.where(rate > 0, weight + update - decay, weight)  # not every optimizer rests at a rate of 0

        return jax.tree.map_with_path(move, params, updates), {"arrays": jax.tree.leaves(moments)}, norm

    def _start(self, params: Tree) -> Tree:
        return self._made(self._settings.learning_rate).init(params)

    def _made(self, rate: Array) -> optax.GradientTransformation:
        return self._make(learning_rate=rate, **self._kwargs)


def _takes_rate(value: Any) -> bool:
    is_function = inspect.isfunction(value) or isinstance(value, functools.partial)
    return is_function and next(iter(inspect.signature(value).parameters), None) == "learning_rate"
