"""PPO that also imitates a tree search from each step that it has collected."""

import operator
from dataclasses import dataclass
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import Field

from oarlock.agents.ppo import PPO
from oarlock.agents.tree_search import TreeSearch
from oarlock.core import seeds
from oarlock.core.errors import OarlockError
from oarlock.core.progress import Progress
from oarlock.core.settings import Count, NonNegative
from oarlock.core.types import SIMULATOR, Array, Rollout, State, Tree
from oarlock.learners.context import Context
from oarlock.learners.method import Method
from oarlock.learners.on_policy.advice import Advice
from oarlock.learners.on_policy.feed import flat_steps, nearest_divisor
from oarlock.learners.on_policy.learner import OnPolicyLearner
from oarlock.maths.distributions import Categoricals
from oarlock.networks.compiling import compiled

_TREES = 128  # that are grown at once


@dataclass(frozen=True, kw_only=True)
class PPOSearch(PPO):
    """The keys of conf/agent/ppo_search.yaml."""

    simulations: Annotated[Count, Field(le=10_000)]
    search_action_weight: NonNegative
    search_value_weight: NonNegative

    def learner(self, context: Context) -> OnPolicyLearner:
        if self.reward_clip:
            raise OarlockError("A search sums the environment's own rewards, so agent.reward_clip must be null.")
        learner = super().learner(context)
        if type(learner.method).rewards is not Method.rewards:
            raise OarlockError("A search sums the environment's own rewards, so agent.method must not change them.")
        search = TreeSearch(learner.policy, context.task, self.simulations, self.gamma)
        learner.advisers["search"] = _Adviser(search, self, context)
        learner.info_fields = {SIMULATOR: ()}
        return learner


class _Adviser:
    def __init__(self, search: TreeSearch, settings: PPOSearch, context: Context) -> None:
        self._search, self._settings, self._context = search, settings, context
        self._compiled = compiled(self._search_some)

    def advise(self, rollout: Rollout, weights: Tree, progress: Progress) -> Advice:
        times = np.arange(len(rollout.first))[:, None]
        keys = seeds.key_data(self._context.seed, "search", progress.iterations, times, self._context.slots.columns)
        steps = flat_steps((rollout.info[SIMULATOR], rollout.obs, keys))
        trees, found = nearest_divisor(rollout.first.size, _TREES, at_most=4 * _TREES), []
        for start in range(0, rollout.first.size, trees):
            piece = jax.tree.map(operator.itemgetter(slice(start, start + trees)), steps)
            found.append(jax.device_get(self._compiled(weights, *piece)))
            self._context.comm.heartbeat()
        actions, value = jax.tree.map(lambda *pieces: np.concatenate(pieces), *found)
        both = self._settings.search_action_weight, self._settings.search_value_weight
        return Advice(actions, value, *(np.full(len(value), weight, np.float32) for weight in both))

    def state(self) -> State:
        return State({}, [])

    def restore(self, state: State) -> None:
        pass

    def _search_some(self, weights: Tree, state: Tree, obs: Tree, key_data: Array) -> tuple[Categoricals, Array]:
        found = self._search(weights, state, obs, seeds.as_keys(key_data), explores=True)
        return Categoricals(jnp.log(found.probabilities)[:, None]), found.value
