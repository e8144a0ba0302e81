"""Monte Carlo tree search through mctx, with a JAX environment as the model and a PPO policy as the guide.

It is Gumbel MuZero's search (Danihelka et al. 2022), which improves on the policy even with few simulations.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

from oarlock.core import seeds
from oarlock.core.errors import OarlockError
from oarlock.core.protocols import Policy
from oarlock.core.types import MASK, Array, Observation, Tree
from oarlock.envs.functional import FunctionalEnv
from oarlock.envs.task import Task
from oarlock.learners.on_policy.advice import has_critic, run_actor_critic
from oarlock.maths.distributions import Categoricals, split_keys
from oarlock.maths.normalizers import as_the_critic_learns_it
from oarlock.networks.memory import RNNState

try:
    import mctx
except ImportError as error:
    raise OarlockError("Tree search needs an extra: pip install '.[search]'.") from error


class Found(NamedTuple):
    """What a search gives for each of its roots."""

    action: Array
    probabilities: Array  # of the improved policy, [batch, action]
    value: Array  # of that policy, over the actions that were tried


class TreeSearch:
    """Improves on a policy's choice of action by simulating ahead."""

    def __init__(self, policy: Policy, task: Task, simulations: int, gamma: float) -> None:
        shape = task.actions.shape
        cannot = f"{task.name} cannot be searched"
        if task.functional is None:
            raise OarlockError(
                f"{cannot}: a search must copy its state and step it in compiled code, which needs env.backend=jax."
            )
        if shape.size != 1 or not shape.choices:
            raise OarlockError(f"{cannot}: a tree branches on Discrete actions, and it has {task.actions.space}.")
        if not has_critic(policy) or jax.tree.leaves(policy.initial_carry(1)):
            raise OarlockError(f"{cannot} with this policy: that takes PPO's, with its critic and without a memory.")
        self._policy, self._task, self._env = policy, task, task.functional
        self._simulations, self._gamma = simulations, gamma

    def __call__(self, weights: Tree, state: Tree, obs: Observation, keys: Array, explores: bool) -> Found:
        """From the simulator's states and their observations. Each row's key decides its tree's chance events.

        If it `explores`, Gumbel noise chooses the actions to try, so that those with low priors get their turn.
        """
        logits, value = self._prior_and_value(weights, obs)
        root = mctx.RootFnOutput(prior_logits=logits, value=value, embedding=(state, jax.random.key_data(keys)))
        illegal = obs[MASK] == 0 if MASK in obs else None

        def grow(key: Array, root: Tree, illegal: Array | None) -> Tree:
            root, illegal = jax.tree.map(lambda x: x[None], (root, illegal))
            outcome = mctx.gumbel_muzero_policy(
                weights, key, root, self._expand, self._simulations, illegal, gumbel_scale=float(explores)
            )
            return jax.tree.map(lambda x: x[0], (outcome.action, outcome.action_weights, outcome.search_tree.summary()))

        # mctx has one key for a whole batch, and a tree must not depend on the others. So each is a batch of its own.
        noise_keys = jax.vmap(lambda key: jax.random.fold_in(key, 1))(keys)
        action, probabilities, summary = jax.vmap(grow)(noise_keys, root, illegal)
        # The visits are spread evenly at first, so they say less about the best action than the improved policy does.
        tried = jnp.where(summary.visit_counts > 0, probabilities + 1e-12, 0.0)
        return Found(action, probabilities, (tried * summary.qvalues).sum(axis=-1) / tried.sum(axis=-1))

    def _expand(self, weights: Tree, _: Array, action: Array, embedding: Tree) -> Tree:
        state, (now, later) = embedding[0], split_keys(seeds.as_keys(embedding[1]), 2)
        outcome = jax.vmap(self._env.step)(now, state, self._task.actions.to_env(action[:, None], jnp))
        logits, value = self._prior_and_value(weights, self._task.observations.convert(outcome.observation, jnp))
        discount = jnp.where(outcome.terminated, 0.0, self._gamma)
        reward = as_the_critic_learns_it(outcome.reward, weights["reward_scale"])
        node = mctx.RecurrentFnOutput(reward=reward, discount=discount, prior_logits=logits, value=value)
        return node, (outcome.state, jax.random.key_data(later))

    def _prior_and_value(self, weights: Tree, obs: Observation) -> tuple[Array, Array]:
        rows = len(next(iter(obs.values())))
        outputs = run_actor_critic(self._policy, weights, obs, RNNState((), jnp.zeros(rows, bool)))
        assert isinstance(outputs.distribution, Categoricals)
        return outputs.distribution.log_probs[:, 0], outputs.value


class SearchingPolicy(Policy):
    """A policy for evaluation that searches before each step. Its carry is what it sees of the simulators."""

    def __init__(self, search: TreeSearch) -> None:
        self._search = search

    def peek(self, envs: Sequence[gymnasium.Env]) -> Tree:
        """The simulators' states, which `act` takes as its carry."""
        simulators: list[Any] = [env.unwrapped for env in envs]
        if not isinstance(simulators[0], FunctionalEnv):
            raise OarlockError("This environment is drawn by another simulator, which cannot be searched.")
        return jax.tree.map(lambda *each: np.stack(each), *(env.state for env in simulators))

    def act(
        self, params: Tree, carry: Tree, obs: Observation, first: Array, keys: Array, greedy: bool
    ) -> tuple[Array, Tree, dict[str, Array]]:
        keys = split_keys(keys, 2)
        found = self._search(params, carry, obs, keys[0], explores=False)
        action = found.action if greedy else jax.vmap(jax.random.categorical)(keys[1], jnp.log(found.probabilities))
        return action[:, None], (), {}
