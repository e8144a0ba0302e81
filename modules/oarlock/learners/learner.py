"""What the on-policy and the off-policy learner have in common: a method, its weights and its state."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

import jax
import numpy as np
from jax.stages import Lowered

from oarlock.core import seeds
from oarlock.core.errors import OarlockError
from oarlock.core.progress import Progress
from oarlock.core.protocols import Agent
from oarlock.core.types import Metrics, Observation, Params, Rollout, Tree
from oarlock.learners import objectives, shard_check
from oarlock.learners.batch_norm import explaining_running_statistics
from oarlock.learners.context import Context
from oarlock.learners.method import Method
from oarlock.learners.settings import LearnerSettings
from oarlock.maths import normalizers
from oarlock.networks.encoders import make_encoder
from oarlock.networks.preprocessing import CriticOnly, PreprocessedPolicy, Preprocessor
from oarlock.optim.groups import has_batch_stats
from oarlock.ranks.devices import on_device

MethodT = TypeVar("MethodT", bound=Method)

_RESERVED_NAMES = ("normalizer", "reward_scale")
FRONT_WEIGHTS = ("encoder", "memory")  # the weights that observations pass through
_NOTABLE_BYTES = 2**27
# The compiler does not see the scratch memory of convolutions. On Atari, PPO takes 1.5 times its figure and SAC 2.5.
_CONVOLUTION_FACTOR = 2


def chosen_method(choice: MethodT, kind: type, settings: LearnerSettings) -> MethodT:
    """A copy of the method that `agent.method` gives, which must be of this `kind` and fit the `settings`."""
    method = copy.copy(choice)
    name = type(method).__name__
    if kind not in type(method).__mro__:
        raise OarlockError(f"For this agent, agent.method must be a subclass of {kind.__name__}, and {name} is not.")
    if not isinstance(settings, method.settings_type):
        needed, given = method.settings_type.__name__, type(settings).__name__
        raise OarlockError(f"agent.method={name} needs the settings of {needed}, and this agent has those of {given}.")
    return method


class MethodLearner(Agent, Generic[MethodT]):
    """Sets a method up, and holds its weights and the observations' statistics."""

    def __init__(
        self,
        settings: LearnerSettings,
        context: Context,
        method: MethodT,
        normalize: bool,
        raw_clip: float | None,
        min_std: float = normalizers.MIN_STD,
    ) -> None:
        self.context, self.method, self._reward_clip = context, method, settings.reward_clip
        self.steps_per_turn, self.grad_steps, self.info_fields = settings.rollout_steps, 0, {}
        self._has_checked_shards = False

        example = context.task.observations.zeros(1)
        critic_only = settings.critic_only or (context.task.functional and context.task.functional.privileged)
        hidden = CriticOnly.locate(critic_only, context.task.observations) if critic_only else None
        encoder = make_encoder(settings.encoder, example)
        method.settings, method.context = settings, context
        method.preprocessor = Preprocessor(settings.observation_clip, raw_clip, encoder, hidden, min_std)
        method.setup()
        _require_set_up(method)

        with explaining_running_statistics():
            self._params: Params = context.fresh_weights(
                lambda key: method.init(key, self._example_for_init(method.preprocessor.set_apart(example)))
            )
        for name in self._params.keys() & _RESERVED_NAMES:
            raise OarlockError(f"The method's weights cannot be named {name}, since the learner's are.")
        if encoder and "encoder" not in self._params:
            raise OarlockError(f"{type(method).__name__}.init must include the weights of super().init(key, obs).")
        self._normalizer = normalizers.observation_moments(example) if normalize else {}
        self._objectives = objectives.checked(method.objectives(), self._params)
        self._trained = [name for name in self._params if any(name in each.trains for each in self._objectives)]
        self._acting = objectives.existing_weights(method.acting_weights, self._params, "acting_weights")
        self.policy = policy = self._whole_policy()
        if any(map(has_batch_stats, self._params.values())):
            with explaining_running_statistics():
                self._shapes_of_acting()
        if hidden:
            policy.require_blind_actor(self._params | self._constants(Progress(1, 1)), example)

    def policy_params(self, progress: Progress) -> Params:
        acting = {name: weights for name, weights in self._params.items() if name in (*self._acting, *FRONT_WEIGHTS)}
        return acting | self._constants(progress)

    def weights(self) -> Params:
        return self._params | {"normalizer": self._normalizer}

    def load_weights(self, weights: Params) -> None:
        weights = self.weights() | weights
        self._params = on_device({name: weights[name] for name in self._params})
        self._normalizer = weights["normalizer"]

    def _example_for_init(self, obs: Observation) -> Observation:
        """One observation in the form that the method's `encode` takes."""
        return obs

    def _whole_policy(self) -> PreprocessedPolicy:
        """The method's policy behind all that its observations pass through."""
        return PreprocessedPolicy(self.method.preprocessor, self.method.policy)

    def _constants(self, progress: Progress) -> Params:
        """What the policy and the losses find in `params`, besides the networks' weights."""
        scheduled = {name: np.float32(value) for name, value in self.method.scheduled_values(progress).items()}
        for name in scheduled.keys() & {*self._params, *_RESERVED_NAMES}:
            raise OarlockError(f"The method's scheduled value {name} would hide the weights of that name. Rename it.")
        return scheduled | {"normalizer": self._normalizer}

    def _shapes_of_acting(self) -> tuple[Tree, Tree, Tree]:
        """The shapes of the action, the carry and the extras that the policy gives for one observation."""
        obs, carry, first = self.context.task.observations.zeros(1), self.policy.initial_carry(1), np.ones(1, bool)

        def act(params: Params) -> tuple[Tree, Tree, Tree]:
            return self.policy.act(params, carry, obs, first, seeds.as_keys(seeds.key_data(0, "act", 0)), False)

        return jax.eval_shape(act, self.policy_params(Progress(1, 1)))

    def _require_memory_for_program(self, lower: Callable[[], Lowered], guess: float, what: str, keys: str) -> None:
        """Ask the compiler how much an update needs, if a `guess` in bytes says that this is worth a compilation."""
        if guess < _NOTABLE_BYTES or jax.default_backend() != "cpu":
            return
        analysis: Any = lower().compile().memory_analysis()
        # What the gradients take has been counted with the networks.
        needed = analysis.temp_size_in_bytes - 2 * sum(x.nbytes for x in jax.tree.leaves(self._params))
        if self.method.preprocessor.encoder:
            needed *= _CONVOLUTION_FACTOR
        self.context.require_memory(max(0, needed) / len(self.context.slots), what, keys)

    def _check_shards(self, update: Callable, arguments: tuple, rollout: Rollout, progress: Progress) -> None:
        """Before a launch's first `update(*arguments)`, warn if the kernels break the promise of `shards`."""
        if self.context.slots.shards and not self._has_checked_shards:
            self._has_checked_shards = True
            shard_check.check_update(self.context, update, *arguments)
            if not self.context.task.dataset:
                shard_check.check_acting(self.context, self.policy, self.policy_params(progress), rollout)

    def _after_update(self, metrics: Metrics) -> Metrics:
        logged = self.method.after_update(metrics)
        if not isinstance(logged, Mapping):
            raise OarlockError(f"The method's after_update must return the metrics to log, not {logged!r:.60}.")
        return logged

    def _with_rewards_to_learn_from(self, rollout: Rollout, progress: Progress) -> Rollout:
        xp = rollout.reward.__array_namespace__()
        weights = self.weights() | self._params  # those in training, and no average of them
        reward = xp.asarray(self.method.rewards(weights, rollout, progress), np.float32)
        if reward.shape != rollout.reward.shape:
            raise OarlockError(f"The method's rewards have the shape {reward.shape}, not {rollout.reward.shape}.")
        limit = self._reward_clip
        return rollout._replace(reward=reward.clip(-limit, limit) if limit else reward)


def _require_set_up(method: Method) -> None:
    name = type(method).__name__
    try:
        _ = method.acting_weights, method.policy
    except AttributeError as error:
        raise OarlockError(f"{name}.setup must set self.{error.name}.") from None
    if isinstance(method.key_streams, str):
        raise OarlockError(f"{name}.key_streams must be a tuple of names, as in ({method.key_streams!r},).")
