"""What SAC, DDPG and their relatives share: replay, warm-up, target networks and the compiled run of updates."""

import logging
import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Annotated, ClassVar, Literal, NamedTuple, Protocol

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from pydantic import Field

from oarlock.agents.context import Context
from oarlock.core import seeds
from oarlock.core.errors import OarlockError
from oarlock.core.progress import Progress
from oarlock.core.protocols import Policy
from oarlock.core.settings import Count, NonNegative, Positive, Share, Whole
from oarlock.core.types import Array, Metrics, Observation, Rollout, State, Tree
from oarlock.maths import normalizers
from oarlock.networks.critics import Critics, Pooling
from oarlock.networks.optimizer import Adam, Schedule, mean_gradients, scheduled
from oarlock.replay.hindsight import Hindsight, Relabeller
from oarlock.replay.rings import Rings, example_step
from oarlock.replay.sampling import Sampler, Transitions

log = logging.getLogger(__name__)

Loss = tuple[Array, dict[str, Array]]  # per sample, with named statistics


@dataclass(frozen=True)
class OffPolicy:
    """The settings in conf/agent/_off_policy.yaml."""

    rollout_steps: Count
    batch_size: Count
    updates_per_step: Positive
    updates_per_turn: Count | None
    warmup_steps: Whole
    buffer_size: Count
    gamma: Share
    n_step: Annotated[Count, Field(le=1000)]
    ignore_terminations: bool
    her: Hindsight | None
    tau: Share
    target_every: Count
    target_range: tuple[float, float] | None
    policy_delay: Count
    critics: Annotated[Count, Field(le=1000)]
    actor_follows: Pooling
    quantiles: Annotated[Count, Field(le=1000)]
    dropped_quantiles: Whole
    critic_dropout: Annotated[float, Field(ge=0, lt=1)]
    critic_layer_norm: bool
    normalize_observations: Literal["auto"] | bool
    observation_clip: Positive
    raw_observation_clip: Positive | None
    learning_rate: NonNegative
    actor_learning_rate: NonNegative | None
    schedule: Schedule
    max_grad_norm: Positive | None
    weight_decay: NonNegative
    actor_weight_decay: NonNegative | None
    adam_epsilon: Positive
    network: nn.Module

    fixed_on_resume: ClassVar = (
        *("buffer_size", "her", "critics", "quantiles", "critic_layer_norm"),
        *("normalize_observations", "learn_temperature", "target_actor"),
    )

    def __post_init__(self) -> None:
        if self.dropped_quantiles >= self.quantiles:
            raise OarlockError(f"agent.dropped_quantiles must be less than agent.quantiles={self.quantiles}.")
        if self.target_range and self.target_range[0] >= self.target_range[1]:
            raise OarlockError(f"agent.target_range={list(self.target_range)} must be [lowest,highest].")

    def make_critics(self, outputs: int) -> Critics:
        torso = self.network.clone(layer_norm=True) if self.critic_layer_norm else self.network.clone()
        return Critics(torso, self.critics, outputs, self.critic_dropout)

    def target(self, batch: Transitions, next_value: Array) -> Array:
        """From and to [batch, n]."""
        target = batch.reward[:, None] + batch.discount[:, None] * next_value
        return jnp.clip(target, *self.target_range) if self.target_range else target


def require_bounded_box(context: Context, agent: str) -> None:
    actions = context.task.actions
    if actions.shape.choices:
        instead = "agent=sac or agent=ppo" if actions.shape.size == 1 else "agent=ppo"
        raise OarlockError(f"{agent} cannot drive the actions {actions.space}. Use {instead}.")
    if not actions.bounded:
        raise OarlockError(
            f"{agent} needs finite action bounds, and {actions.space} has infinite ones. "
            "Give the environment bounds, with a wrapper in env.wrappers if need be, or use agent=ppo."
        )


class Keys(NamedTuple):
    """A key per row for each use, so that a row's noise does not depend on the rank that holds it."""

    next_action: Array
    next_value: Array
    value: Array
    new_action: Array
    new_value: Array


class Method(Protocol):
    """An algorithm's maths. Each loss must hold constant the parameters that it does not train."""

    @property
    def policy(self) -> Policy: ...

    with_targets: tuple[str, ...]  # the parameters that have a slowly following copy

    def initialize(self, key: Array, obs: Observation) -> dict[str, Tree]: ...

    def critic_loss(self, params: Tree, targets: Tree, batch: Transitions, keys: Keys) -> Loss: ...

    def actor_loss(self, params: Tree, batch: Transitions, keys: Keys) -> Loss:
        """Trains all parameters but the critic."""


class Networks(NamedTuple):
    params: dict[str, Tree]
    targets: dict[str, Tree]
    adam: dict[str, Tree]


class OffPolicyLearner:
    def __init__(self, settings: OffPolicy, context: Context, method: Method) -> None:
        self.settings, self.context, self._method = settings, context, method
        self.policy = method.policy
        self.steps_per_turn = settings.rollout_steps
        self.grad_steps = 0

        self._turn = settings.rollout_steps * context.slots.count
        per_turn = settings.updates_per_turn
        self._updates_per_step = (
            Fraction(per_turn, self._turn) if per_turn else Fraction(str(settings.updates_per_step))
        )
        self._most_updates = math.ceil(self._updates_per_step * self._turn)
        goals = settings.her.goals_of(context.task) if settings.her else None
        self.info_fields = goals.info_fields if goals else {}
        self._rings = self._make_rings()
        relabeller = Relabeller(settings.her, goals, self._rings, context.seed) if settings.her and goals else None
        if relabeller:
            log.info(
                f"Hindsight replay is on, for {relabeller.settings.k / (relabeller.settings.k + 1):.0%} of the rows."
            )
        self._sample = Sampler(
            self._rings, context.seed, settings.gamma, settings.n_step, settings.ignore_terminations, relabeller
        )

        example, normalize = context.task.observations.zeros(1), settings.normalize_observations
        if normalize == "auto":
            normalize = context.task.observations.has_goals or getattr(settings.network, "kind", None) == "simba"
        self._moments = normalizers.observation_moments(example) if normalize else {}
        params = context.fresh_weights(lambda key: method.initialize(key, example))
        adam = {name: self._adam(name).init(part) for name, part in params.items()}
        self._networks = Networks(params, {name: params[name] for name in method.with_targets}, adam)
        self._compiled_updates = jax.jit(self._updates)

    def policy_params(self, progress: Progress) -> Tree:
        warming_up = np.bool_(progress.timesteps < self.settings.warmup_steps)
        return {"actor": self._networks.params["actor"], "normalizer": self._moments, "warming_up": warming_up}

    def learn(self, rollout: Rollout, progress: Progress) -> Metrics:
        settings, context = self.settings, self.context
        self._rings.add(rollout)
        self._moments = normalizers.observe(context.comm, self._moments, rollout, settings.raw_observation_clip)
        updates = self._updates_due(progress.timesteps + self._turn) - self._updates_due(progress.timesteps)
        # After warm-up, the replay is this empty only if a checkpoint left it out.
        refilling = len(self._rings) < min(settings.warmup_steps / context.slots.count, self._rings.capacity)
        if updates == 0 or refilling:
            return {}

        rows = context.slots.deal(self.grad_steps, self._most_updates, settings.batch_size)
        keys = seeds.key_data(context.seed, "update", rows.number[:, None], np.arange(len(Keys._fields))[:, None])
        number = self.grad_steps + 1 + np.arange(self._most_updates)
        with_actor, with_targets = number % settings.policy_delay == 0, number % settings.target_every == 0
        factor = scheduled(1.0, settings.schedule, progress.fraction)
        inputs = self._sample(rows), rows.valid, keys, with_actor, with_targets
        self._networks, statistics = self._compiled_updates(self._networks, self._moments, inputs, updates, factor)
        self.grad_steps += updates

        of_critic, of_actor = jax.tree.map(lambda values: np.asarray(values)[:updates], statistics)
        if with_actor[:updates].any():
            # Between its updates, the actor's figures are those of the update to come, or else of the last.
            made = np.flatnonzero(with_actor[:updates])
            nearest = made[np.searchsorted(made, np.arange(updates)).clip(max=len(made) - 1)]
            of_critic |= {name: values[nearest] for name, values in of_actor.items()}
        return of_critic | {"learning_rate": factor * settings.learning_rate}

    def _updates_due(self, timesteps: int) -> int:
        return math.floor(self._updates_per_step * max(0, timesteps - self.settings.warmup_steps))

    def _make_rings(self) -> Rings:
        settings, task, slots = self.settings, self.context.task, self.context.slots
        action = np.zeros(task.actions.shape.size, np.int32 if task.actions.shape.choices else np.float32)
        step = example_step(task.observations.zeros(), action, self.info_fields)
        capacity = max(math.ceil(settings.buffer_size / slots.count), settings.rollout_steps)
        if capacity * slots.count != settings.buffer_size:
            log.info(f"agent.buffer_size is rounded up to {capacity * slots.count:,}: {capacity:,} per environment.")
        step_bytes = sum(array.nbytes for array in jax.tree.leaves(step))
        self.context.require_memory(capacity * step_bytes, "The replay", "agent.buffer_size")
        sampled = self._most_updates * math.ceil(settings.batch_size / slots.count) * (2 * step_bytes + 200)
        self.context.require_memory(sampled, "A turn's minibatches", "agent.batch_size or agent.rollout_steps")
        return Rings(step, len(slots), capacity)

    def _adam(self, part: str) -> Adam:
        settings = self.settings
        own = settings.actor_weight_decay if part == "actor" else None
        return Adam(settings.adam_epsilon, settings.max_grad_norm, settings.weight_decay if own is None else own)

    def _rate(self, part: str) -> float:
        own = self.settings.actor_learning_rate if part == "actor" else None
        return self.settings.learning_rate if own is None else own

    def _update(
        self, networks: Networks, batch: Transitions, valid: Array, keys: Keys, factor: Array, with_actor: bool
    ) -> tuple[Networks, tuple[Metrics, Metrics]]:
        """All gradients are taken at the same parameters, so that one allreduce serves them all."""
        params, adam = dict(networks.params), dict(networks.adam)
        critic_names = []

        def loss(trained: Tree) -> Loss:
            total, statistics = self._method.critic_loss(params | trained, networks.targets, batch, keys)
            critic_names.extend([*statistics, "critic_grad_norm"])
            if with_actor:
                actor_loss, more = self._method.actor_loss(params | trained, batch, keys)
                total, statistics = total + actor_loss, statistics | more
            return total, statistics

        trained = dict(params) if with_actor else {"critic": params["critic"]}
        gradients, statistics = mean_gradients(self.context.comm, loss, trained, valid)
        for part, gradient in gradients.items():
            stepped = self._adam(part).step(params[part], adam[part], gradient, factor * self._rate(part))
            params[part], adam[part], statistics[f"{part}_grad_norm"] = stepped
        of_critic = {name: statistics.pop(name) for name in critic_names}
        return networks._replace(params=params, adam=adam), (of_critic, statistics)

    def _updates(self, networks: Networks, moments: Tree, inputs: Tree, updates: Array, factor: Array) -> Tree:
        """The first `updates` of the minibatches in `inputs`. Their number may vary without a new compilation."""
        settings = self.settings

        def scale(obs: Observation) -> Observation:
            return normalizers.normalize(moments, obs, settings.observation_clip, settings.raw_observation_clip)

        def step(networks: Networks, index: Array, with_actor: bool) -> Tree:
            batch, valid, key_data = jax.tree.map(lambda x: x[index], inputs[:3])
            batch = batch._replace(obs=scale(batch.obs), next_obs=scale(batch.next_obs))
            return self._update(networks, batch, valid, Keys(*map(seeds.as_keys, key_data)), factor, with_actor)

        full_step = jax.jit(lambda networks, index: step(networks, index, True), inline=True)  # traced once
        nothing = jax.tree.map(jnp.zeros_like, full_step.eval_shape(networks, updates)[1])

        def critic_step(networks: Networks, index: Array) -> Tree:
            networks, (of_critic, _) = step(networks, index, False)
            return networks, (of_critic, nothing[1])

        def body(index: Array, carry: Tree) -> Tree:
            networks, history = carry
            with_actor, with_targets = (flags[index] for flags in inputs[3:])
            if settings.policy_delay == 1:
                networks, statistics = full_step(networks, index)
            else:
                networks, statistics = jax.lax.cond(with_actor, full_step, critic_step, networks, index)
            followed = {name: networks.params[name] for name in networks.targets}
            targets = optax.incremental_update(followed, networks.targets, with_targets * settings.tau)
            history = jax.tree.map(lambda past, now: past.at[index].set(now), history, statistics)
            return networks._replace(targets=targets), history

        history = jax.tree.map(lambda _: jnp.zeros(self._most_updates), nothing)
        return jax.lax.fori_loop(0, updates, body, (networks, history))

    def weights(self) -> dict[str, Tree]:
        return self._networks.params | {"normalizer": self._moments}

    def load_weights(self, weights: dict[str, Tree]) -> None:
        weights = self.weights() | weights
        self._moments = weights.pop("normalizer")
        params = jax.device_put(weights)
        self._networks = Networks(params, {name: params[name] for name in self._networks.targets}, self._networks.adam)

    def state(self) -> State:
        replay = self._rings.state()
        shared = {"normalizer": self._moments, "grad_steps": self.grad_steps, "replay": replay.shared}
        return State(shared | self._networks._asdict(), [{"replay": slot} for slot in replay.slots])

    def restore(self, state: State) -> None:
        self._networks = jax.device_put(Networks(*(state.shared[name] for name in Networks._fields)))
        self._moments, self.grad_steps = state.shared["normalizer"], state.shared["grad_steps"]
        if "replay" in state.shared:
            self._rings.restore(State(state.shared["replay"], [slot["replay"] for slot in state.slots]))
        else:
            log.warning(
                "The checkpoint holds no replay. Updates pause until agent.warmup_steps of new steps are stored."
            )
