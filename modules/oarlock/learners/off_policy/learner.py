"""The off-policy learner: it stores each rollout, and makes the updates that the steps so far have earned."""

import logging
import math
from fractions import Fraction

import jax
import numpy as np
from jax.stages import Lowered

from oarlock.core import seeds
from oarlock.core.errors import OarlockError
from oarlock.core.progress import Progress
from oarlock.core.types import Array, Metrics, Params, Rollout, State
from oarlock.learners.context import Context
from oarlock.learners.learner import MethodLearner
from oarlock.learners.objectives import existing_weights
from oarlock.learners.off_policy.method import OffPolicyMethod
from oarlock.learners.off_policy.replay import Replay
from oarlock.learners.off_policy.settings import OffPolicySettings
from oarlock.learners.off_policy.update import Minibatches, OffPolicyState, OffPolicyUpdate
from oarlock.maths import normalizers
from oarlock.networks.compiling import compiled
from oarlock.optim.groups import OptimizerGroup, Optimizers
from oarlock.ranks.devices import on_device
from oarlock.replay.sampling import Transitions

log = logging.getLogger(__name__)

_BYTES_PER_UNIT = 32


class OffPolicyLearner(MethodLearner[OffPolicyMethod]):
    """The agent that trains an `OffPolicyMethod`, on minibatches from a replay buffer of its rollouts."""

    tolerates_odd_info = True  # it stores every numeric field for the goals' rules, which may read none of them

    def __init__(self, settings: OffPolicySettings, context: Context, method: OffPolicyMethod) -> None:
        if context.task.agents:
            raise OarlockError(f"{context.task.settings.id} has many agents, which need agent=ppo or agent=ppo_lstm.")
        self.settings = settings
        self._iteration_steps = settings.rollout_steps * context.slots.count
        self._updates_per_step = Fraction(str(settings.updates_per_step))
        if settings.updates_per_turn:
            self._updates_per_step = Fraction(settings.updates_per_turn, self._iteration_steps)
        self._most_updates = math.ceil(self._updates_per_step * self._iteration_steps)
        self._has_trained_policy = False  # from another run, and so better at collecting than random actions

        normalize = settings.normalizes(context.task.observations)
        super().__init__(settings, context, method, normalize, settings.raw_observation_clip)
        self._replay = Replay(
            context,
            settings.buffer_size,
            settings.rollout_steps,
            settings.gamma,
            settings.n_step,
            settings.ignore_terminations,
            settings.her,
            settings.recency_steps,
        )
        self._scaler = None
        if settings.scale_rewards:
            self._scaler = normalizers.BoundedReturnScaler(context.comm, context.slots, settings.gamma)
        if self._replay.relabels and settings.reward_clip:
            raise OarlockError("agent.reward_clip does not apply to the rewards of hindsight replay. Set one to null.")
        self.info_fields, self.q_function = self._replay.info_fields, method.q_function()

        followed = (*existing_weights(method.target_weights, self._params, "target_weights"), "encoder")
        self._targets = {name: weights for name, weights in self._params.items() if name in followed}
        self._optimizers = Optimizers({name: self._optimizer_group(name) for name in self._trained}, self._params)
        self._optimizer_state = self._optimizers.init(self._params)
        self._update = OffPolicyUpdate(method, self._objectives, self._optimizers)
        self._compiled_update = compiled(self._update.update, has_long_sums=True)
        self._require_memory_for_updates()

    @property
    def replay_bytes(self) -> int:  # type: ignore[override]
        return self._replay.nbytes

    def policy_params(self, progress: Progress) -> Params:
        warming_up = progress.timesteps < self.settings.warmup_steps and not self._has_trained_policy
        return super().policy_params(progress) | {"warming_up": np.bool_(warming_up)}

    def learn(self, rollout: Rollout, progress: Progress) -> Metrics:
        self._store(rollout, progress)
        earned_before = self._updates_earned(progress.timesteps)
        count = self._updates_earned(progress.timesteps + self._iteration_steps) - earned_before
        if count == 0 or self._is_refilling():
            return {}
        # As many minibatches as an iteration can need, so that their shapes never change.
        transitions, _ = self._replay.sample(self.grad_steps, self._most_updates, self.settings.batch_size)
        if self._scaler:
            transitions = transitions._replace(reward=transitions.reward / self._scaler.scale)
        minibatches = self._minibatches(transitions)
        optimizer_state = self._optimizers.refreshed(self._params, self._optimizer_state, progress)
        state = OffPolicyState(self._params, self._targets, optimizer_state)

        state, histories = self._compiled_update(
            state, minibatches, count, self._constants(progress), self._optimizers.rates(progress)
        )

        self._params, self._targets, self._optimizer_state = state
        self.grad_steps += count
        metrics = _by_update(histories, np.asarray(minibatches.variant[:count]))
        return self._after_update({**metrics, "learning_rate": self.settings.rate(progress)})

    def weights(self) -> Params:
        return super().weights() | ({"reward_scale": self._scaler.statistics} if self._scaler else {})

    def load_weights(self, weights: Params) -> None:
        super().load_weights(weights)
        if self._scaler and "reward_scale" in weights:
            self._scaler.statistics = weights["reward_scale"]
        self._has_trained_policy |= any(name in weights for name in self._acting if name != "encoder")
        self._targets = {name: self._params[name] for name in self._targets}
        self._optimizer_state = self._optimizers.init(self._params)

    def state(self) -> State:
        shared = {
            "normalizer": self._normalizer,
            "grad_steps": self.grad_steps,
            "has_trained_actor": self._has_trained_policy,
            "params": self._params,
            "targets": self._targets,
            "adam": self._optimizer_state,
        }
        state = State(shared, []).with_nested("replay", self._replay.state()).with_nested("method", self.method.state())
        return state.with_nested("reward_scale", self._scaler.state()) if self._scaler else state

    def restore(self, state: State) -> None:
        shared = state.shared
        self._params, self._targets = on_device((shared["params"], shared["targets"]))
        self._optimizer_state = self._optimizers.restored(self._optimizer_state, shared["adam"])
        self._normalizer, self.grad_steps = shared["normalizer"], shared["grad_steps"]
        self._has_trained_policy = shared.get("has_trained_actor", False)
        if self._scaler:
            self._scaler.restore(state.nested("reward_scale"))
        if "method" in shared:
            self.method.restore(state.nested("method"))
        if "replay" in shared:
            self._replay.restore(state.nested("replay"))
        else:
            log.warning(
                "The checkpoint holds no replay buffer. Updates pause until agent.warmup_steps of new steps are stored."
            )

    def _optimizer_group(self, name: str) -> OptimizerGroup:
        settings = self.settings.with_optimizer_changes(self.method.optimizer_changes(name), "agent")
        return OptimizerGroup((name,), settings, "agent", prefix=f"{name}_")

    def _store(self, rollout: Rollout, progress: Progress) -> None:
        changed = self._with_rewards_to_learn_from(rollout, progress)
        if self._replay.relabels and not np.array_equal(changed.reward, rollout.reward):
            raise OarlockError(
                "Hindsight replay computes rewards anew, and would lose the method's changes to them. "
                "Change batch.reward in the loss instead, or set agent.her=null."
            )
        self._replay.add(changed)
        if self._scaler:
            self._scaler.observe(changed)
        raw_clip = self.settings.raw_observation_clip
        self._normalizer = normalizers.observe(self.context.comm, self._normalizer, rollout, raw_clip)

    def _updates_earned(self, timesteps: int) -> int:
        return math.floor(self._updates_per_step * max(0, timesteps - self.settings.warmup_steps))

    def _is_refilling(self) -> bool:
        """Whether the replay holds less than warm-up gives. After warm-up, a checkpoint must have left it out."""
        return len(self._replay) < min(self.settings.warmup_steps / self.context.slots.count, self._replay.capacity)

    def _minibatches(self, transitions: Transitions) -> Minibatches:
        """The next updates' `transitions`, with all else that differs between those updates."""
        rows = self.context.slots.deal(self.grad_steps, self._most_updates, self.settings.batch_size)
        streams = np.arange(len(self.method.key_streams))[:, None]
        numbers = self.grad_steps + 1 + np.arange(self._most_updates)
        return Minibatches(
            transitions=transitions,
            valid=rows.valid,
            key_data=seeds.key_data(self.context.seed, "update", rows.number[:, None], streams),
            variant=self._update.variant_of(numbers),
            moves_targets=numbers % self.settings.target_every == 0,
        )

    def _require_memory_for_updates(self) -> None:
        context, rows = self.context, self.settings.batch_size / self.context.slots.count
        sampled = self._most_updates * math.ceil(rows) * (4 * self._replay.step_bytes + 200)
        context.require_memory(sampled, "An iteration's minibatches", "agent.batch_size or agent.rollout_steps")
        # A row has an activation for each bias, and an encoder has several for each pixel.
        units = sum(x.size for path, x in jax.tree.leaves_with_path(self._params) if "bias" in str(path[-1]))
        guess = _BYTES_PER_UNIT * (units + 4 * self._replay.step_bytes) * rows * len(context.slots)
        keys = "agent.batch_size or the networks' sizes"
        self._require_memory_for_program(self._lowered_update, guess, "An update", keys)

    def _lowered_update(self) -> Lowered:
        task, progress = self.context.task, Progress(1, 1)
        rows = self.context.slots.deal(0, self._most_updates, self.settings.batch_size)

        def sampled(x: Array) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct((*rows.valid.shape, *x.shape), x.dtype)

        obs, number = task.observations.zeros(), np.zeros((), np.float32)
        transitions = jax.tree.map(sampled, Transitions(obs, task.actions.zeros(), number, number, obs))
        state = OffPolicyState(self._params, self._targets, self._optimizer_state)
        return self._compiled_update.lower(
            state, self._minibatches(transitions), 1, self._constants(progress), self._optimizers.rates(progress)
        )


def _by_update(histories: list[dict[str, Array]], variants: np.ndarray) -> dict[str, np.ndarray]:
    """Each metric for each update. Where a delayed loss took no part, it is that of its next update, or its last."""
    count = len(variants)
    values: dict[str, np.ndarray] = {}
    measured: dict[str, np.ndarray] = {}
    for variant in np.unique(variants).tolist():
        ran = variants == variant
        for name, history in histories[variant].items():
            values[name] = np.where(ran, np.asarray(history)[:count], values.get(name, 0))
            measured[name] = ran | measured.get(name, False)
    for name, was_measured in measured.items():
        if not was_measured.all():
            updates = np.flatnonzero(was_measured)
            values[name] = values[name][updates[np.searchsorted(updates, np.arange(count)).clip(max=len(updates) - 1)]]
    return values
