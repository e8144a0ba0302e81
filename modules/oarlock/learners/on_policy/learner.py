"""The on-policy learner: it prepares each rollout, runs the compiled update on it, and keeps what must be saved."""

import jax
import numpy as np
from jax.stages import Lowered

from oarlock.core.device_seeds import seeds_for
from oarlock.core.errors import OarlockError
from oarlock.core.progress import Progress
from oarlock.core.types import Array, Metrics, Params, Rollout, State
from oarlock.learners.context import Context
from oarlock.learners.learner import MethodLearner
from oarlock.learners.method import Objective
from oarlock.learners.on_policy.advice import Advice, Adviser, imitation_loss
from oarlock.learners.on_policy.feed import Feed
from oarlock.learners.on_policy.method import ActorCriticPolicy, OnPolicyMethod
from oarlock.learners.on_policy.minibatches import MinibatchSampler
from oarlock.learners.on_policy.prioritized import PrioritizedSampler
from oarlock.learners.on_policy.recurrence import has_memory
from oarlock.learners.on_policy.settings import OnPolicySettings
from oarlock.learners.on_policy.sharded import ShardedUpdate
from oarlock.learners.on_policy.teachers import make_teachers
from oarlock.learners.on_policy.update import Inputs, OnPolicyState, OnPolicyUpdate
from oarlock.learners.on_policy.vtrace import VTraceUpdate
from oarlock.maths import normalizers
from oarlock.maths.priorities import annealed_correction
from oarlock.networks.compiling import compiled_with_sums
from oarlock.optim.groups import OptimizerGroup, Optimizers
from oarlock.ranks.sharded import Sharded

_SHARED_OPTIMIZER = "adam"  # its name in checkpoints, whichever optimizer it is


class OnPolicyLearner(MethodLearner[OnPolicyMethod]):
    """The agent that trains an `OnPolicyMethod`, for some epochs of minibatches on each rollout."""

    def __init__(self, settings: OnPolicySettings, context: Context, method: OnPolicyMethod) -> None:
        self.settings, example = settings, context.task.observations.zeros(1)
        # A step has two observations, in the rollout and again in the update's inputs.
        copies = 2 if settings.rollouts_on_host else 4
        self._row_bytes = copies * sum(x.nbytes for x in example.values()) + 32 * settings.epochs
        slot_bytes = self._row_bytes * settings.rollout_steps * context.slots.agents_per_env
        context.require_memory(slot_bytes, "An iteration's data", "agent.rollout_steps or env.count")
        self.advisers: dict[str, Adviser] = dict(make_teachers(settings, context))

        super().__init__(settings, context, method, settings.normalize_observations, raw_clip=None)
        if not isinstance(method.policy, ActorCriticPolicy):
            raise OarlockError("The policy of an on-policy method must be a subclass of ActorCriticPolicy.")
        if any(objective.every != 1 for objective in self._objectives):
            raise OarlockError("On-policy, every loss takes part in every update, so an Objective's every must be 1.")
        self._scaler = normalizers.ReturnScaler(context.comm, context.slots, settings.gamma)
        self._optimizers = Optimizers(self._optimizer_groups(), self._params, detailed=True)
        self._optimizer_state = self._optimizers.init(self._params)

        in_segments = has_memory(method) or settings.vtrace or settings.priority_exponent > 0
        sampler = PrioritizedSampler if settings.priority_exponent else MinibatchSampler
        length = settings.segment_steps if in_segments else 1
        self._minibatches = sampler(settings, context.slots.parts[0], context.seed, length)
        self._feed = Feed(example, settings.rollouts_on_host)
        imitation = Objective(imitation_loss, trains=tuple(n for n in self._trained if n in (*self._acting, "encoder")))
        kind = VTraceUpdate if settings.vtrace else OnPolicyUpdate
        update = kind(method, [*self._objectives, imitation], self._optimizers, self._minibatches, self._feed)
        self._update, self._draw = update.update, self._minibatches.draw
        if isinstance(context.comm, Sharded):
            sharded = ShardedUpdate(update, context.comm, context.slots)
            self._update, self._draw = sharded.update, sharded.draw
        self._compiled_update = compiled_with_sums(context.comm, self._update)
        self._require_memory_for_update()

    @property
    def takes_device_rollouts(self) -> bool:  # type: ignore[override]
        """Advisers and a method's own `rewards` are promised NumPy's arrays."""
        has_own_rewards = type(self.method).rewards is not OnPolicyMethod.rewards
        return not (self.advisers or has_own_rewards or self.settings.rollouts_on_host or self.context.slots.shards)

    def learn(self, rollout: Rollout, progress: Progress) -> Metrics:
        rollout = self._with_rewards_to_learn_from(rollout, progress)
        if self.settings.scale_rewards:
            rollout = rollout._replace(reward=self._scaler(rollout))
        inputs = self._inputs(rollout, progress, self._advice(rollout, progress))
        state = OnPolicyState(self._params, self._optimizers.refreshed(self._params, self._optimizer_state, progress))
        self._check_shards(self._update, (state, inputs), rollout, progress)

        (self._params, self._optimizer_state), outcome = self._compiled_update(state, inputs)

        outcome = jax.device_get(outcome)
        self.grad_steps += int(outcome.epoch_ran.sum()) * self._minibatches.count
        # Only now, so that the update saw the observations just as the acting policy did.
        self._normalizer = normalizers.observe(self.context.comm, self.context.slots, self._normalizer, rollout)
        metrics = {name: values[outcome.epoch_ran].ravel() for name, values in outcome.metrics.items()}
        metrics["explained_variance"] = outcome.explained_variance
        for name, group in self._optimizers.groups.items():
            metrics[f"{group.prefix}learning_rate"] = inputs.rates[name]
        return self._after_update(metrics)

    def weights(self) -> Params:
        return super().weights() | {"reward_scale": self._scaler.moments}

    def load_weights(self, weights: Params) -> None:
        super().load_weights(weights)
        self._optimizer_state = self._optimizers.init(self._params)
        if self.settings.scale_rewards:
            self._scaler.moments = weights.get("reward_scale", self._scaler.moments)

    def state(self) -> State:
        shared = {"weights": self.weights(), "grad_steps": self.grad_steps} | self._optimizer_state
        state = State(shared, self._scaler.state().slots)
        for name, owner in {"method": self.method, **self.advisers}.items():
            state = state.with_nested(name, owner.state())
        return state

    def restore(self, state: State) -> None:
        self.load_weights(state.shared["weights"])
        saved = {
            name: x for name, x in state.shared.items() if name == _SHARED_OPTIMIZER or name.endswith("_optimizer")
        }
        self._optimizer_state = self._optimizers.restored(self._optimizer_state, saved)
        self.grad_steps = state.shared["grad_steps"]
        self._scaler.restore(State(self._scaler.moments, state.slots))
        for name, owner in {"method": self.method, **self.advisers}.items():
            if name in state.shared:
                owner.restore(state.nested(name))

    def _optimizer_groups(self) -> dict[str, OptimizerGroup]:
        """One optimizer for all weights, but for those whose settings the method changes."""
        groups, shared = {}, []
        for name in self._trained:
            if changes := self.method.optimizer_changes(name):
                settings = self.settings.with_optimizer_changes(changes, f"agent.{name}")
                groups[f"{name}_optimizer"] = OptimizerGroup((name,), settings, f"agent.{name}", prefix=f"{name}_")
            else:
                shared.append(name)
        if not shared:
            return groups
        return {_SHARED_OPTIMIZER: OptimizerGroup(tuple(shared), self.settings, "agent", prefix=""), **groups}

    def _inputs(self, rollout: Rollout, progress: Progress, advice: dict[str, Advice]) -> Inputs:
        settings, seed, columns = self.settings, self.context.seed, self.context.slots.columns
        times = np.arange(settings.rollout_steps)[:, None]
        on_device = isinstance(rollout.reward, jax.Array)
        key_data = seeds_for(on_device).key_data
        return Inputs(
            rollout=self._feed.send(rollout),
            constants=self._constants(progress),
            rates=self._optimizers.rates(progress),
            draws=self._draw(progress.iterations, on_device),
            priority_correction=annealed_correction(
                settings.priority_correction, settings.priority_exponent, progress.fraction
            ),
            key_data={
                name: key_data(seed, f"update {name}", progress.iterations, times, columns).reshape(-1, 2)
                for name in self.method.key_streams
            },
            advice=advice,
        )

    def _advice(self, rollout: Rollout, progress: Progress) -> dict[str, Advice]:
        """The advisers' targets for this rollout, with their values rescaled to the critic's units."""
        rescaled = {}
        for name, adviser in self.advisers.items():
            if advice := adviser.advise(rollout, self.weights(), progress):
                rescaled[name] = advice._replace(value=advice.value / normalizers.spread(self._scaler.moments))
        return rescaled

    def _require_memory_for_update(self) -> None:
        rows = self.settings.rollout_steps * len(self.context.slots.columns)
        widest = max(x.shape[-1] for x in jax.tree.leaves(self._params) if x.ndim)
        guess = rows * 16 * (self._row_bytes + widest)
        keys = "agent.rollout_steps, env.count, agent.minibatch_size or the networks' sizes"
        self._require_memory_for_program(self._lowered_update, guess, "An iteration's update", keys)

    def _lowered_update(self) -> Lowered:
        task, shape = self.context.task, (self.settings.rollout_steps, len(self.context.slots.columns))

        def steps(x: Array) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct((*shape, *x.shape), x.dtype)

        obs, flag, reward = task.observations.zeros(), np.zeros((), bool), np.zeros((), np.float32)
        extras = jax.tree.map(lambda like: np.zeros(like.shape[1:], like.dtype), self._shapes_of_acting()[2])
        step = Rollout(obs, flag, task.actions.zeros(), extras, obs, reward, flag, flag, {}, flag, None)
        rollout = jax.tree.map(steps, step)._replace(carry=self.policy.initial_carry(shape[1]))
        state = OnPolicyState(self._params, self._optimizer_state)
        return self._compiled_update.lower(state, self._inputs(rollout, Progress(1, 1), {}))
