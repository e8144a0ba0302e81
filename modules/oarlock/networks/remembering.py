"""An off-policy agent's memory: a recurrent layer between the encoder and all other networks."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from oarlock.core.types import ActionShape, Array, Observation, Params, Tree
from oarlock.networks.heads import features
from oarlock.networks.memory import Memory, RNNState
from oarlock.networks.preprocessing import PreprocessedPolicy, Preprocessor


@dataclass(frozen=True)
class ActionMemory:
    """A memory of an episode's observations and actions, with the weights `memory`.

    It does not see a desired goal, so that its state holds for any goal that hindsight replay puts in that one's place.
    """

    memory: Memory
    actions: ActionShape

    def empty(self, n: int) -> Array:
        """The state before `n` episodes."""
        return self.memory.cell.initial_carry(n)

    def init(self, key: Array, preprocessor: Preprocessor, params: Params, obs: Observation) -> Tree:
        """Fresh weights, from one normalized observation."""
        rnn = RNNState(self.empty(1), jnp.ones(1, bool))
        inputs = self._inputs(self.encode(preprocessor, params, obs), np.zeros((1, self.actions.size)), rnn.first)
        return self.memory.init(jax.random.fold_in(key, 3), inputs, rnn)

    def encode(self, preprocessor: Preprocessor, params: Params, obs: Observation) -> Observation:
        """Normalized observations as the memory reads them."""
        return preprocessor.encode(params, {part: x * 0 if part == "desired_goal" else x for part, x in obs.items()})

    def __call__(self, params: Params, encoded: Observation, previous_action: Array, rnn: RNNState) -> Array:
        """The state after each row."""
        _, states = self.memory.apply(params["memory"], self._inputs(encoded, previous_action, rnn.first), rnn)
        return states

    def output(self, state: Array) -> Observation:
        """The part that the other networks find in their observations."""
        return {"memory": state[..., : self.memory.cell.size]}

    def _inputs(self, encoded: Observation, action: Array, first: Array) -> Observation:
        indices = [action[:, i, None] == np.arange(n) for i, n in enumerate(self.actions.choices)]
        previous = jnp.concatenate([*indices, action[:, len(indices) :]], axis=-1, dtype=jnp.float32)
        return {"observation": features(encoded), "previous_action": jnp.where(first[:, None], 0.0, previous)}


@dataclass(frozen=True)
class RememberingPolicy(PreprocessedPolicy):
    """A method's policy behind its preprocessor and a memory. The extras hold the memory's state before each step."""

    memory: ActionMemory

    def initial_carry(self, n: int) -> Tree:
        action = np.zeros((n, self.memory.actions.size), np.float32)
        return {"memory": self.memory.empty(n), "action": action, "policy": self.policy.initial_carry(n)}

    def inputs(self, params: Params, carry: Tree, obs: Observation, first: Array) -> tuple[Tree, Observation]:
        state = self._remember(params, carry, obs, first)
        return carry["policy"], self.preprocessor(params, obs) | self.memory.output(state)

    def act(
        self, params: Params, carry: Tree, obs: Observation, first: Array, keys: Array, greedy: bool
    ) -> tuple[Array, Tree, dict[str, Array]]:
        state = self._remember(params, carry, obs, first)
        obs = self.preprocessor(params, obs) | self.memory.output(state)
        action, own_carry, extras = self.policy.act(params, carry["policy"], obs, first, keys, greedy)
        next_carry = self.after_action({"memory": state, "policy": own_carry}, action)
        return action, next_carry, extras | {"memory": carry["memory"]}

    def after_action(self, carry: Tree, action: Array) -> Tree:
        """The carry from `act`, had this action been taken in place of the policy's own."""
        return carry | {"action": action.astype(jnp.float32)}

    def _remember(self, params: Params, carry: Tree, obs: Observation, first: Array) -> Array:
        encoded = self.memory.encode(self.preprocessor, params, self.preprocessor.normalize(params, obs))
        return self.memory(params, encoded, carry["action"], RNNState(carry["memory"], first))
