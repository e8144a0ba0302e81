"""The off-policy learner: it stores each rollout, and makes the updates that the steps so far have earned."""

import math
from collections.abc import Callable
from fractions import Fraction

import jax
import numpy as np

from oarlock.core.errors import OarlockError
from oarlock.core.progress import Progress
from oarlock.core.types import Array, Metrics, Observation, Params, Rollout, State, Tree
from oarlock.learners.context import Context
from oarlock.learners.learner import FRONT_WEIGHTS, MethodLearner
from oarlock.learners.objectives import existing_weights
from oarlock.learners.off_policy.averaging import averaged
from oarlock.learners.off_policy.experience import Drawn, Experience
from oarlock.learners.off_policy.method import OffPolicyMethod
from oarlock.learners.off_policy.recurrence import ObservationWithPast
from oarlock.learners.off_policy.settings import OffPolicySettings
from oarlock.learners.off_policy.sharded import ShardedUpdate
from oarlock.learners.off_policy.update import TD_ERROR, TD_ERRORS, Minibatches, OffPolicyState, OffPolicyUpdate
from oarlock.maths import normalizers
from oarlock.networks.compiling import compiled_with_sums
from oarlock.networks.preprocessing import PreprocessedPolicy
from oarlock.networks.remembering import RememberingPolicy
from oarlock.optim.groups import OptimizerGroup, Optimizers
from oarlock.ranks.devices import on_device
from oarlock.ranks.sharded import Sharded
from oarlock.replay.segments import Segments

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
        self._average: Params = {}  # of the trained weights, from the first update with `agent.averaged_share` on

        normalize = settings.normalizes(context.task.observations)
        self._memory = settings.action_memory(context.task.actions.shape)
        super().__init__(
            settings, context, method, normalize, settings.raw_observation_clip, settings.observation_min_std
        )
        if self._memory and "memory" not in self._trained:
            raise OarlockError(
                f"agent.memory={settings.memory} needs a loss of the method that has memory in `trains`."
            )
        if settings.reward_clip and settings.her and settings.her.k and context.task.observations.has_goals:
            raise OarlockError("agent.reward_clip does not apply to the rewards of hindsight replay. Set one to null.")
        self._experience = Experience(settings, context, self._segments(), len(method.key_streams))
        self._scaler = None
        if settings.scale_rewards:
            self._scaler = normalizers.BoundedReturnScaler(context.comm, context.slots, settings.gamma)
        for rollout in self._experience.recorded_rollouts():
            self._observe(rollout)
        replay, self.q_function = self._experience.replay, method.q_function()
        self.info_fields = {} if replay is None else replay.info_fields

        followed = (*existing_weights(method.target_weights, self._params, "target_weights"), *FRONT_WEIGHTS)
        self._targets = {name: weights for name, weights in self._params.items() if name in followed}
        self._optimizers = Optimizers({name: self._optimizer_group(name) for name in self._trained}, self._params)
        self._optimizer_state = self._optimizers.init(self._params)
        self._update = OffPolicyUpdate(method, self._objectives, self._optimizers)
        self._whole_update: Callable = self._update.update
        if isinstance(context.comm, Sharded):
            self._whole_update = ShardedUpdate(self._update, context.comm, context.slots).update
        self._compiled_update = compiled_with_sums(context.comm, self._whole_update, has_long_sums=True)
        self._require_memory_for_updates()
        if settings.priority_exponent:
            self._require_td_error()

    @property
    def replay_bytes(self) -> int:  # type: ignore[override]
        return self._experience.nbytes

    def policy_params(self, progress: Progress) -> Params:
        warming_up = progress.timesteps < self.settings.warmup_steps and not self._has_trained_policy
        return super().policy_params(progress) | {"warming_up": np.bool_(warming_up)}

    def learn(self, rollout: Rollout, progress: Progress) -> Metrics:
        self._store(rollout, progress)
        earned_before = self._updates_earned(progress.timesteps)
        count = self._updates_earned(progress.timesteps + self._iteration_steps) - earned_before
        if count == 0 or self._experience.is_refilling:
            return {}
        # As many minibatches as an iteration can need, so that their shapes never change.
        drawn = self._experience.draw(self.grad_steps, self._most_updates, progress)
        if self._scaler:
            scaled = drawn.transitions._replace(reward=drawn.transitions.reward / self._scaler.scale)
            drawn = drawn._replace(transitions=scaled)
        minibatches = self._minibatches(drawn)
        optimizer_state = self._optimizers.refreshed(self._params, self._optimizer_state, progress)
        state = OffPolicyState(self._params, self._targets, optimizer_state)
        arguments = state, minibatches, count, self._constants(progress), self._optimizers.rates(progress)
        self._check_shards(self._whole_update, arguments, rollout, progress)

        state, histories = self._compiled_update(*arguments)

        self._params, self._targets, self._optimizer_state = state
        self.grad_steps += count
        if share := self.settings.averaged_share:
            trained = {name: self._params[name] for name in self._trained}
            self._average = averaged(self._average, trained, count, self.grad_steps, share)
        if self.settings.priority_exponent:
            self._experience.prioritize(*_take_td_errors(histories, np.asarray(minibatches.variant), count))
        metrics = _by_update(histories, np.asarray(minibatches.variant[:count]))
        return self._after_update({**metrics, "learning_rate": self.settings.rate(progress)})

    def weights(self) -> Params:
        return super().weights() | self._average | ({"reward_scale": self._scaler.statistics} if self._scaler else {})

    def load_weights(self, weights: Params) -> None:
        self._average = {}
        super().load_weights(weights)
        if self._scaler and "reward_scale" in weights:
            self._scaler.statistics = weights["reward_scale"]
        self._has_trained_policy |= any(name in weights for name in self._acting if name not in FRONT_WEIGHTS)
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
        if self._average:
            shared["average"] = self._average
        stored = self._experience.state()
        state = State(shared | stored.shared, stored.slots).with_nested("method", self.method.state())
        return state.with_nested("reward_scale", self._scaler.state()) if self._scaler else state

    def restore(self, state: State) -> None:
        shared = state.shared
        self._params, self._targets = on_device((shared["params"], shared["targets"]))
        self._optimizer_state = self._optimizers.restored(self._optimizer_state, shared["adam"])
        self._normalizer, self.grad_steps = shared["normalizer"], shared["grad_steps"]
        self._has_trained_policy = shared.get("has_trained_actor", False)
        self._average = on_device(shared.get("average", {})) if self.settings.averaged_share else {}
        if self._scaler:
            self._scaler.restore(state.nested("reward_scale"))
        if "method" in shared:
            self.method.restore(state.nested("method"))
        self._experience.restore(state)

    def _example_for_init(self, obs: Observation) -> Observation:
        if not (memory := self._memory):
            return obs
        remembered = memory.output(memory.empty(1))
        return ObservationWithPast(obs, lambda params: self.method.preprocessor.encode(params, obs) | remembered)

    def _whole_policy(self) -> PreprocessedPolicy:
        if not self._memory:
            return super()._whole_policy()
        return RememberingPolicy(self.method.preprocessor, self.method.policy, self._memory)

    def _segments(self) -> Segments | None:
        if not self._memory:
            return None
        settings, width = self.settings, self._memory.empty(1).size
        return Segments(settings.segment_steps, settings.burn_in_steps, width, settings.stored_state)

    def _optimizer_group(self, name: str) -> OptimizerGroup:
        settings = self.settings.with_optimizer_changes(self.method.optimizer_changes(name), "agent")
        return OptimizerGroup((name,), settings, "agent", prefix=f"{name}_")

    def _store(self, rollout: Rollout, progress: Progress) -> None:
        if (replay := self._experience.replay) is None:  # the agent learns from a dataset alone
            return
        changed = self._with_rewards_to_learn_from(rollout, progress)
        if replay.relabels and not np.array_equal(changed.reward, rollout.reward):
            raise OarlockError(
                "Hindsight replay computes rewards anew, and would lose the method's changes to them. "
                "Change batch.reward in the loss instead, or set agent.her=null."
            )
        replay.add(changed)
        self._observe(changed)

    def _observe(self, rollout: Rollout) -> None:
        """Add some steps to what is known of rewards, observations and terminations. It is a collective."""
        self._experience.watch_for_termination(rollout)
        if self._scaler:
            self._scaler.observe(rollout)
        context, raw_clip = self.context, self.settings.raw_observation_clip
        self._normalizer = normalizers.observe(context.comm, context.slots, self._normalizer, rollout, raw_clip)

    def _updates_earned(self, timesteps: int) -> int:
        return math.floor(self._updates_per_step * max(0, timesteps - self.settings.warmup_steps))

    def _minibatches(self, drawn: Drawn) -> Minibatches:
        """The next updates' rows, with all else that differs between those updates."""
        numbers = self.grad_steps + 1 + np.arange(self._most_updates)
        return Minibatches(drawn, self._update.variant_of(numbers), numbers % self.settings.target_every == 0)

    def _require_memory_for_updates(self) -> None:
        sampled = 2 * self._experience.drawn_bytes(self._most_updates)  # on the host, and on the device
        self.context.require_memory(sampled, "An iteration's minibatches", "agent.batch_size or agent.rollout_steps")
        # A row has an activation for each bias, and an encoder has several for each pixel.
        units = sum(x.size for path, x in jax.tree.leaves_with_path(self._params) if "bias" in str(path[-1]))
        rows = self._experience.shapes(1).valid.size
        guess = _BYTES_PER_UNIT * (units * rows + 2 * self._experience.drawn_bytes(1) * len(self.context.slots))
        keys = "agent.batch_size or the networks' sizes"
        self._require_memory_for_program(
            lambda: self._compiled_update.lower(*self._examples()), guess, "An update", keys
        )

    def _require_td_error(self) -> None:
        _, histories = self._compiled_update.eval_shape(*self._examples())
        if not any(TD_ERRORS in history for history in histories):
            raise OarlockError(
                f"agent.priority_exponent needs a loss with the metric {TD_ERROR}, and "
                f"{type(self.method).__name__} has none."
            )

    def _examples(self) -> tuple[Tree, ...]:
        """Arguments for the compiled update, of the right shapes."""
        progress, state = Progress(1, 1), OffPolicyState(self._params, self._targets, self._optimizer_state)
        minibatches = self._minibatches(self._experience.shapes(self._most_updates))
        return state, minibatches, 1, self._constants(progress), self._optimizers.rates(progress)


def _take_td_errors(
    histories: list[dict[str, Array]], variants: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Take the rows' errors [update, row] out of the metrics. Return them, and which updates have measured them."""
    errors = {variant: history.pop(TD_ERRORS) for variant, history in enumerate(histories) if TD_ERRORS in history}
    measured = np.isin(variants, list(errors)) & (np.arange(len(variants)) < count)
    return np.sum([np.asarray(each) for each in errors.values()], axis=0), measured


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
