"""PPO that also imitates a tree search from each step that it has collected."""

import operator
from dataclasses import dataclass
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import Field

from oarlock.agents.context import Context
from oarlock.agents.on_policy.advice import Advice
from oarlock.agents.on_policy.feed import nearest_divisor
from oarlock.agents.on_policy.settings import OnPolicy
from oarlock.agents.ppo import PPOLearner
from oarlock.agents.search import Search
from oarlock.core import seeds
from oarlock.core.errors import OarlockError
from oarlock.core.progress import Progress
from oarlock.core.settings import Count, NonNegative
from oarlock.core.types import SIMULATOR, Array, Rollout, State, Tree
from oarlock.maths.distributions import Categoricals
from oarlock.networks.compiling import compiled

_TREES = 128  # that are grown at once


@dataclass(frozen=True)
class PPOSearch(OnPolicy):
    simulations: Annotated[Count, Field(le=10_000)]
    search_action_weight: NonNegative
    search_value_weight: NonNegative

    def learner(self, context: Context) -> PPOLearner:
        if self.reward_clip:
            raise OarlockError("A search sums the environment's own rewards, so agent.reward_clip must be null.")
        learner = PPOLearner(self, context)
        search = Search(learner.policy, context.task, self.simulations, self.gamma)
        learner.advisers["search"], learner.info_fields = _Adviser(search, self, context), {SIMULATOR: ()}
        return learner


class _Adviser:
    def __init__(self, search: Search, settings: PPOSearch, context: Context) -> None:
        self._search, self._settings, self._context = search, settings, context
        self._compiled = compiled(self._search_some)

    def advise(self, rollout: Rollout, weights: Tree, progress: Progress) -> Advice:
        times = np.arange(len(rollout.first))[:, None]
        keys = seeds.key_data(self._context.seed, "search", progress.turns, times, self._context.slots.columns)
        steps = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), (rollout.info[SIMULATOR], rollout.obs, keys))
        trees, found = nearest_divisor(rollout.first.size, _TREES, at_most=4 * _TREES), []
        for start in range(0, rollout.first.size, trees):
            piece = jax.tree.map(operator.itemgetter(slice(start, start + trees)), steps)
            found.append(jax.device_get(self._compiled(weights, *piece)))
            self._context.comm.pulse()
        actions, value = jax.tree.map(lambda *pieces: np.concatenate(pieces), *found)
        both = self._settings.search_action_weight, self._settings.search_value_weight
        return Advice(actions, value, *(np.full(len(value), weight, np.float32) for weight in both))

    def state(self) -> State:
        return State({}, [{} for _ in self._context.slots.ids])

    def restore(self, state: State) -> None:
        pass

    def _search_some(self, weights: Tree, state: Tree, obs: Tree, key_data: Array) -> tuple[Categoricals, Array]:
        found = self._search(weights, state, obs, seeds.as_keys(key_data), explores=True)
        return Categoricals(jnp.log(found.probabilities)[:, None]), found.value
