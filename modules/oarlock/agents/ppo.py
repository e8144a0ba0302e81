"""Proximal policy optimization (Schulman et al. 2017). Its loss and updates are in on_policy/updates.py."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from oarlock.agents.context import Context
from oarlock.agents.on_policy.advice import Advice, Adviser
from oarlock.agents.on_policy.optimizers import Optimizers
from oarlock.agents.on_policy.settings import OnPolicy
from oarlock.agents.on_policy.teachers import Teacher
from oarlock.agents.on_policy.updates import Updates
from oarlock.core.progress import Progress
from oarlock.core.types import Array, Metrics, Observation, Rollout, State, Tree
from oarlock.maths import normalizers
from oarlock.maths.priorities import annealed_correction
from oarlock.networks.compiling import compiled
from oarlock.networks.heads import Actor, Value
from oarlock.networks.memory import Memory, Past

_NOTABLE_BYTES = 2**27


@dataclass(frozen=True)
class PPO(OnPolicy):
    def learner(self, context: Context) -> "PPOLearner":
        return PPOLearner(self, context)


@dataclass(frozen=True)
class PPOPolicy:
    actor: Actor
    observation_clip: float
    memory: Memory | None = None

    def initial_carry(self, n: int) -> Tree:
        return self.memory.cell.initial_carry(n) if self.memory else ()

    def act(
        self, params: Tree, carry: Tree, obs: Observation, first: Array, keys: Array, greedy: bool
    ) -> tuple[Array, Tree, dict[str, Array]]:
        obs, carry = self._perceive(params, carry, obs, first)
        distribution: Tree = self.actor.apply(params["actor"], obs)
        return distribution.mode() if greedy else distribution.sample(keys), carry, {}

    def assess(self, params: Tree, carry: Tree, obs: Observation, first: Array) -> tuple[Any, Array, Tree]:
        """The distribution of actions, the value in the environment's units of reward, and the next carry."""
        obs, carry = self._perceive(params, carry, obs, first)
        value = Value(self.actor.torso.clone()).apply(params["critic"], obs)
        return self.actor.apply(params["actor"], obs), value * normalizers.spread(params["reward_scale"]), carry

    def _perceive(self, params: Tree, carry: Tree, obs: Observation, first: Array) -> Tree:
        obs = normalizers.normalize(params["normalizer"], obs, self.observation_clip)
        return self.memory.apply(params["memory"], obs, Past(carry, first)) if self.memory else (obs, carry)


class PPOLearner:
    def __init__(self, settings: OnPolicy, context: Context) -> None:
        self.settings, self.context = settings, context
        self.steps_per_turn = settings.rollout_steps
        self.grad_steps = 0
        self.info_fields: Mapping[str, tuple[int, ...]] = {}

        example, slots = context.task.observations.zeros(1), context.slots
        # A step has two observations, in the rollout and again in the update's inputs.
        self._row_bytes = (2 if settings.rollouts_on_host else 4) * sum(x.nbytes for x in example.values())
        self._row_bytes += 32 * settings.epochs
        turn_bytes = self._row_bytes * settings.rollout_steps * slots.seats
        context.require_memory(turn_bytes, "A turn's data", "agent.rollout_steps or env.count")
        self.advisers: dict[str, Adviser] = {
            f"teacher{n}": Teacher(
                typed, f"agent.teachers[{n}]", settings.teacher_steps, settings.teacher_fade, context
            )
            for n, typed in enumerate(settings.teachers)
        }

        self._updates = updates = Updates(settings, context)
        self.policy = updates.vision.policy(PPOPolicy(updates.actor, settings.observation_clip, updates.memory))
        self._params = context.fresh_weights(updates.initialize)
        self._optimizers = Optimizers(settings, settings.critic, self._params)
        self._optimizer_state = self._optimizers.init(self._params)
        self._moments = normalizers.observation_moments(example) if settings.normalize_observations else {}
        self._scaler = normalizers.ReturnScaler(context.comm, len(slots.columns), settings.gamma)
        self._compiled_update = compiled(functools.partial(updates.update, self._optimizers))
        self._require_memory_for_update()

    def policy_params(self, progress: Progress) -> Tree:
        return {name: part for name, part in self._params.items() if name != "critic"} | {"normalizer": self._moments}

    def learn(self, rollout: Rollout, progress: Progress) -> Metrics:
        settings, rates = self.settings, self._optimizers.rates(progress)
        if settings.reward_clip:
            rollout = rollout._replace(reward=rollout.reward.clip(-settings.reward_clip, settings.reward_clip))
        if settings.scale_rewards:
            rollout = rollout._replace(reward=self._scaler(rollout))
        draws = self._updates.batches.draw(progress.turns, settings.epochs)
        correction = annealed_correction(settings.priority_correction, settings.priority_exponent, progress.fraction)
        state = self._params, self._optimizers.refreshed(self._params, self._optimizer_state, progress)
        inputs = (
            self._moments,
            self._updates.feed.send(rollout),
            self._advice(rollout, progress),
            draws,
            correction,
            rates,
        )
        (self._params, self._optimizer_state), outcome = self._compiled_update(state, *inputs)
        statistics, epoch_ran, explained_variance = jax.device_get(outcome)
        self.grad_steps += int(epoch_ran.sum()) * self._updates.batches.count
        # Only now, so that the update saw the observations just as the acting policy did.
        self._moments = normalizers.observe(self.context.comm, self._moments, rollout)
        per_step = {name: values[epoch_ran].ravel() for name, values in statistics.items()}
        return per_step | {"explained_variance": explained_variance} | self._optimizers.logged(rates)

    def _require_memory_for_update(self) -> None:
        """Ask the compiler how much the update needs for itself, if that may be enough to be worth a compilation."""
        settings, task, slots = self.settings, self.context.task, self.context.slots
        weights = jax.tree.leaves(self._params)
        shape, widest = (settings.rollout_steps, len(slots.columns)), max(x.shape[-1] for x in weights if x.ndim)
        if math.prod(shape) * (self._row_bytes + 16 * widest) < _NOTABLE_BYTES or jax.default_backend() != "cpu":
            return

        def steps(x: Array) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct((*shape, *x.shape), x.dtype)

        obs, flag = task.observations.zeros(), np.bool_(False)
        step = Rollout(obs, flag, task.actions.zeros(), {}, obs, np.float32(0), flag, flag, {}, flag, None)
        rollout = jax.tree.map(steps, step)._replace(carry=self.policy.initial_carry(shape[1]))
        draws, rates = self._updates.batches.draw(0, settings.epochs), self._optimizers.rates(Progress(1, 1))
        inputs: Tree = self._moments, self._updates.feed.send(rollout), {}, draws, 0.0, rates
        program = self._compiled_update.lower((self._params, self._optimizer_state), *inputs).compile()
        # What the gradients take has been counted with the networks.
        needed = max(0, program.memory_analysis().temp_size_in_bytes - 2 * sum(x.nbytes for x in weights))
        keys = "agent.rollout_steps, env.count, agent.minibatch_size or the networks' sizes"
        self.context.require_memory(needed / len(slots), "A turn's update", keys)

    def _advice(self, rollout: Rollout, progress: Progress) -> dict[str, Advice]:
        """With values on the critic's scale."""
        given = {name: adviser.advise(rollout, self.weights(), progress) for name, adviser in self.advisers.items()}
        scale = self._scaler.moments
        return {name: a._replace(value=a.value / normalizers.spread(scale)) for name, a in given.items() if a}

    def weights(self) -> dict[str, Tree]:
        return self._params | {"normalizer": self._moments, "reward_scale": self._scaler.moments}

    def load_weights(self, weights: dict[str, Tree]) -> None:
        weights = self.weights() | weights
        self._params = jax.device_put({name: weights[name] for name in self._params})
        self._optimizer_state = self._optimizers.init(self._params)
        self._moments = weights["normalizer"]
        if self.settings.scale_rewards:
            self._scaler.moments = weights["reward_scale"]

    def state(self) -> State:
        shared = {"weights": self.weights(), "grad_steps": self.grad_steps} | self._optimizer_state
        slots = [{"return": own} for own in np.split(self._scaler.running, len(self.context.slots))]
        for name, adviser in self.advisers.items():
            shared[name], own = adviser.state()
            slots = [slot | {name: more} for slot, more in zip(slots, own, strict=True)]
        return State(shared, slots)

    def restore(self, state: State) -> None:
        self.load_weights(state.shared["weights"])
        self._optimizer_state = self._optimizers.restored(self._optimizer_state, state.shared)
        self.grad_steps = state.shared["grad_steps"]
        self._scaler.running = np.ravel([slot["return"] for slot in state.slots])
        for name in self.advisers.keys() & state.shared.keys():
            self.advisers[name].restore(State(state.shared[name], [slot[name] for slot in state.slots]))
