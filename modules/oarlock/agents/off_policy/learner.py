"""Stores each turn, and decides which updates it is owed."""

import logging
import math
from fractions import Fraction

import jax
import numpy as np

from oarlock.agents.context import Context
from oarlock.agents.off_policy.method import Keys, Method
from oarlock.agents.off_policy.settings import OffPolicy
from oarlock.agents.off_policy.updates import Networks, Updates
from oarlock.core import seeds
from oarlock.core.errors import OarlockError
from oarlock.core.progress import Progress
from oarlock.core.types import Array, Metrics, Rollout, State, Tree
from oarlock.maths import normalizers
from oarlock.networks.encoders import Vision
from oarlock.networks.optimizer import scheduled
from oarlock.replay.hindsight import Relabeller, RewardCheck
from oarlock.replay.rings import Rings, bytes_per_step, example_step
from oarlock.replay.sampling import Sampler

log = logging.getLogger(__name__)

_BYTES_PER_UNIT = 12
_STEPS_TO_JUDGE_EPISODES = 16  # of each slot, after which very short episodes have shown themselves


class OffPolicyLearner:
    tolerates_odd_info = True  # it stores every numeric field for the goals' rules, which may read none of them

    def __init__(self, settings: OffPolicy, context: Context, method: Method) -> None:
        self.settings, self.context = settings, context
        if context.task.agents:
            raise OarlockError(f"{context.task.settings.id} has many agents, which need agent=ppo or agent=ppo_lstm.")
        example = context.task.observations.zeros(1)
        vision = Vision(settings.encoder, example)
        self.policy = vision.policy(method.policy)
        self.steps_per_turn = settings.rollout_steps
        self.grad_steps = 0
        self._has_trained_actor = False  # from another run, and so better at collecting than random actions

        self._turn = settings.rollout_steps * context.slots.count
        per_turn = settings.updates_per_turn
        self._updates_per_step = (
            Fraction(per_turn, self._turn) if per_turn else Fraction(str(settings.updates_per_step))
        )
        self._most_updates = math.ceil(self._updates_per_step * self._turn)
        goals = settings.her.goals_of(context.task) if settings.her else None
        if goals and settings.reward_clip:
            raise OarlockError("agent.reward_clip does not apply to the rewards of hindsight replay. Set one to null.")
        self.info_fields = goals.info_fields if goals else {}
        self._rings = self._make_rings()
        self._reward_check = RewardCheck(goals, context.task.name) if goals else None
        relabeller = Relabeller(settings.her, goals, self._rings, context.seed) if settings.her and goals else None
        if relabeller:
            log.info(
                f"Hindsight replay is on, for {relabeller.settings.k / (relabeller.settings.k + 1):.0%} of the rows."
            )
        self._sample = Sampler(
            self._rings, context.seed, settings.gamma, settings.n_step, settings.ignore_terminations, relabeller
        )

        normalize = settings.normalize_observations
        if normalize == "auto":
            normalize = context.task.observations.has_goals or getattr(settings.network, "kind", None) == "simba"
        self._moments = normalizers.observation_moments(example) if normalize else {}

        def initialize(key: Array) -> dict[str, Tree]:
            encoder, encoded = vision.initialize(key)
            return encoder | method.initialize(key, encoded)

        updates = Updates(settings, context.comm, method, vision)
        self._networks = updates.start(context.fresh_weights(initialize))
        # A row has an activation for each bias, in several passes and their gradients.
        units = sum(x.size for path, x in jax.tree.leaves_with_path(self._networks.params) if "bias" in str(path[-1]))
        activations = _BYTES_PER_UNIT * units * settings.batch_size / context.slots.count
        context.require_memory(activations, "An update", "agent.batch_size or the networks' sizes")
        self._compiled_updates = jax.jit(updates.__call__)

    @property
    def replay_bytes(self) -> int:
        return self._rings.nbytes

    def policy_params(self, progress: Progress) -> Tree:
        acting = {name: part for name, part in self._networks.params.items() if name in ("actor", "encoder")}
        warming_up = np.bool_(progress.timesteps < self.settings.warmup_steps and not self._has_trained_actor)
        return acting | {"normalizer": self._moments, "warming_up": warming_up}

    def learn(self, rollout: Rollout, progress: Progress) -> Metrics:
        settings, context = self.settings, self.context
        if settings.reward_clip:
            rollout = rollout._replace(reward=rollout.reward.clip(-settings.reward_clip, settings.reward_clip))
        if self._reward_check:
            self._reward_check(rollout)
        before = len(self._rings)
        self._rings.add(rollout)
        if before < _STEPS_TO_JUDGE_EPISODES <= len(self._rings):
            self._require_replay_memory(self._rings.capacity, self._rings.ending_share)
            log.debug(f"With episodes of this length, the run needs about {context.claimed_bytes / 2**20:,.0f} MiB.")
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
        step = self._example_step = example_step(task.observations.zeros(), task.actions.zeros(), self.info_fields)
        capacity = max(math.ceil(settings.buffer_size / slots.count), settings.rollout_steps)
        if capacity * slots.count != settings.buffer_size:
            log.info(f"agent.buffer_size is rounded up to {capacity * slots.count:,}: {capacity:,} per environment.")
        step_bytes = sum(array.nbytes for array in jax.tree.leaves(step))
        self._require_replay_memory(capacity, 1 / (task.time_limit or math.inf))
        sampled = self._most_updates * math.ceil(settings.batch_size / slots.count) * (4 * step_bytes + 200)
        self.context.require_memory(sampled, "A turn's minibatches", "agent.batch_size or agent.rollout_steps")
        return Rings(step, len(slots), capacity)

    def _require_replay_memory(self, capacity: int, ending_share: float) -> None:
        needed = capacity * bytes_per_step(self._example_step, ending_share)
        self.context.require_memory(needed, "The replay", "agent.buffer_size")

    def weights(self) -> dict[str, Tree]:
        return self._networks.params | {"normalizer": self._moments}

    def load_weights(self, weights: dict[str, Tree]) -> None:
        self._has_trained_actor |= "actor" in weights
        weights = self.weights() | weights
        self._moments = weights.pop("normalizer")
        params = jax.device_put(weights)
        self._networks = Networks(params, {name: params[name] for name in self._networks.targets}, self._networks.adam)

    def state(self) -> State:
        replay = self._rings.state()
        shared = {"normalizer": self._moments, "grad_steps": self.grad_steps, "replay": replay.shared}
        shared["has_trained_actor"] = self._has_trained_actor
        return State(shared | self._networks._asdict(), [{"replay": slot} for slot in replay.slots])

    def restore(self, state: State) -> None:
        self._networks = jax.device_put(Networks(*(state.shared[name] for name in Networks._fields)))
        self._moments, self.grad_steps = state.shared["normalizer"], state.shared["grad_steps"]
        self._has_trained_actor = state.shared.get("has_trained_actor", False)
        if "replay" in state.shared:
            self._rings.restore(State(state.shared["replay"], [slot["replay"] for slot in state.slots]))
        else:
            log.warning(
                "The checkpoint holds no replay. Updates pause until agent.warmup_steps of new steps are stored."
            )
