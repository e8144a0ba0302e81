"""What happens to an observation before an agent's networks read it, alike in acting and in learning."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from oarlock.core import seeds
from oarlock.core.errors import OarlockError, suggest
from oarlock.core.protocols import Policy
from oarlock.core.types import CRITIC_ONLY, MASK, Array, Observation, Params, Tree
from oarlock.envs.spaces.observations import Observations
from oarlock.maths import normalizers
from oarlock.networks.encoders import Encoder, OwnEncoder


@dataclass(frozen=True)
class CriticOnly:
    """The entries of a Dict observation that only critics read, and where they lie among its parts."""

    keys: tuple[str, ...]
    parts: tuple[str, ...]  # those that are hidden whole
    columns: tuple[int, ...]  # the hidden ones of the part `vector`, if only some are

    @classmethod
    def locate(cls, keys: Sequence[str], observations: Observations) -> "CriticOnly":
        """Find the entries that `agent.critic_only` names."""
        space, typed = observations.space, f"agent.critic_only=[{','.join(keys)}]"
        if not isinstance(space, spaces.Dict):
            raise OarlockError(f"{typed} names entries of a Dict observation, and this environment's is {space}.")
        known = {str(leaf.path[0]) for leaf in observations.leaves if leaf.part != MASK}
        for key in sorted(set(keys) - known):
            raise OarlockError(f"{typed}: {key} is no entry that the networks read. {suggest(key, sorted(known))}")
        if known == set(keys):
            raise OarlockError(f"{typed} leaves the actor nothing to see.")
        hidden = [leaf for leaf in observations.leaves if str(leaf.path[0]) in keys]
        shown = {leaf.part for leaf in observations.leaves if str(leaf.path[0]) not in keys}
        spans = [leaf.columns for leaf in hidden if leaf.columns and leaf.part in shown]
        columns = tuple(column for span in spans for column in range(span.start, span.stop))
        return cls(tuple(keys), tuple(sorted({leaf.part for leaf in hidden} - shown)), columns)

    def set_apart(self, obs: Observation) -> Observation:
        """The observation with these entries in parts of their own, whose names tell actors to skip them."""
        obs = {CRITIC_ONLY + part if part in self.parts else part: x for part, x in obs.items()}
        if self.columns:
            vector, hidden = obs["vector"], np.array(self.columns)
            obs[CRITIC_ONLY + "vector"] = vector[..., hidden]
            obs["vector"] = vector[..., np.delete(np.arange(vector.shape[-1]), hidden)]
        return obs


@dataclass(frozen=True)
class Preprocessor:
    """Normalizes observations by their running statistics, and then encodes them. All networks share it."""

    clip: float
    raw_clip: float | None = None
    encoder: Encoder | OwnEncoder | None = None
    critic_only: CriticOnly | None = None
    min_std: float = normalizers.MIN_STD

    def init(self, key: Array, obs: Observation) -> Params:
        """Fresh weights for the encoder, under the name `encoder`, or none if there is no encoder."""
        if self.encoder is None:
            return {}
        return {"encoder": self.encoder.init(jax.random.fold_in(key, 2), obs)}

    def normalize(self, params: Params, obs: Observation) -> Observation:
        """Raw observations as a batch has them: standardized, and with what only critics read set apart."""
        return self.set_apart(normalizers.normalize(params["normalizer"], obs, self.clip, self.raw_clip, self.min_std))

    def encode(self, params: Params, obs: Observation) -> Observation:
        """Run the encoder, if there is one, on normalized observations."""
        return self.encoder.apply(params["encoder"], obs) if self.encoder else obs

    def __call__(self, params: Params, obs: Observation) -> Observation:
        """Normalize raw observations, and encode them."""
        return self.encode(params, self.normalize(params, obs))

    def set_apart(self, obs: Observation) -> Observation:
        """Move the entries that `agent.critic_only` names into parts of their own."""
        return self.critic_only.set_apart(obs) if self.critic_only else obs


@dataclass(frozen=True)
class PreprocessedPolicy(Policy):
    """A method's policy behind its preprocessor. This is what collects rollouts, and what a saved model holds."""

    preprocessor: Preprocessor
    policy: Any  # a Policy, of any class

    def initial_carry(self, n: int) -> Tree:
        return self.policy.initial_carry(n)

    def inputs(self, params: Params, carry: Tree, obs: Observation, first: Array) -> tuple[Tree, Observation]:
        """The carry and the observation that the method's policy gets."""
        return carry, self.preprocessor(params, obs)

    def act(
        self, params: Params, carry: Tree, obs: Observation, first: Array, keys: Array, greedy: bool
    ) -> tuple[Array, Tree, dict[str, Array]]:
        return self.policy.act(params, carry, self.preprocessor(params, obs), first, keys, greedy)

    def require_blind_actor(self, params: Params, example: Observation) -> None:
        """Refuse a policy whose actions depend on what only critics may read."""
        first = jnp.ones(1, bool)
        _, obs = jax.eval_shape(self.inputs, params, self.initial_carry(1), example, first)
        hidden = {part: obs.pop(part) for part in list(obs) if part.startswith(CRITIC_ONLY)}

        def act(hidden: Observation, shown: Observation) -> Tree:
            keys = seeds.as_keys(seeds.key_data(0, "act", 0))
            return self.policy.act(params, self.policy.initial_carry(1), shown | hidden, first, keys, False)[:2]

        program = jax.make_jaxpr(act)(hidden, obs).jaxpr
        _, is_read = jax.interpreters.partial_eval.dce_jaxpr(program, [True] * len(program.outvars))
        if any(is_read[: len(hidden)]):
            raise OarlockError("agent.critic_only cannot be used with a policy that chooses its actions by a critic.")
