"""A saved model as a policy for raw observations, one at a time or in batches."""

import warnings
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import jax
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import NormalizeReward

from oarlock.core import seeds
from oarlock.core.errors import OarlockError
from oarlock.core.types import MASK, Observation, Params, Tree
from oarlock.envs.boundary import ObservationCheck
from oarlock.envs.carryover import Carryover
from oarlock.envs.multi_agent import as_entries
from oarlock.envs.spaces.masks import Masks
from oarlock.policies.inspection import Inputs, Inspector
from oarlock.policies.saved import SavedModel
from oarlock.rollout.acting import CompiledPolicy


class SavedPolicy:
    """A trained policy that acts in a Gymnasium environment, and can be looked into. `oarlock.load_policy` returns one.

    Observations, actions and infos are as the environment has them. With `batch=True`, each is a list of those, or has
    a leading axis as in Gymnasium's vector environments, and so does the result. Give the `info` if it holds the mask.

    A policy with a memory remembers the calls of `act`, and separately those of `act(batch=True)` while their size
    stays the same. The other methods read that memory and leave it unchanged, so call them before `act` at a step.
    """

    def __init__(self, model: SavedModel) -> None:
        self._model, self._obs = model, model.observations.zeros(1)
        self._act = {greedy: CompiledPolicy(model.policy, self._obs, greedy) for greedy in (False, True)}
        for acting in self._act.values():
            acting.use(model.weights)
        self._write = model.observations.writer(self._obs)
        self._masks = model.mask_source and Masks(model.mask_source, model.actions, "The environment")
        self._check = ObservationCheck(model.observations.space, "The environment")
        space: Any = model.observations.space
        self._stand_ins = {key: space[key].sample() for key in model.critic_only}  # which no action depends on
        self._lacks_statistics = model.lacks_its_normalizer
        self.reset(seed=0)

    @property
    def weights(self) -> Params:
        """A copy of all networks and normalizers by name, as nested dicts of NumPy arrays."""
        return dict(jax.tree.map(np.array, self._model.weights))

    def restore_wrappers(self, env: Any) -> None:
        """Give Gymnasium's normalizers among the wrappers of `env` the statistics of training, and freeze them."""
        missing = Carryover(env).freeze_at(self._model.card["normalizers"])
        for name in set(missing) - {NormalizeReward.__name__}:
            raise OarlockError(f"This policy learned behind the wrapper {name}, which the environment lacks.")
        self._lacks_statistics = False

    def reset(self, seed: int | None = None, *, rows: Any = None) -> None:
        """Clear the policy's memory. Call this at each episode's start.

        A seed restarts the stream that sampled actions are drawn from. `rows` has a flag for each row of the last batch
        that `act` was given, and clears only the flagged ones.
        """
        if rows is None:
            self._carries: dict[Any, Tree] = {}
            self._batch_carry: Tree = ()
            self._batch_first = np.ones(0, bool)  # for each row of the last batch, whether its next step begins anew
        elif len(self._batch_first):
            flags = _rows(rows, None, "flags", len(self._batch_first))
            if not all(isinstance(flag, int | np.integer | np.bool_) for flag in flags):
                raise OarlockError(f"rows must be true or false for each row of the batch, and not {rows!r:.60}.")
            self._batch_first = self._batch_first | np.array(flags, bool)
        if seed is not None:
            self._seed, self._steps = seed, 0

    def act(self, observation: Any, info: Any = None, greedy: bool = True, *, batch: bool = False) -> Any:
        """The action for `env.step`.

        Entries that `agent.critic_only` named may be left out. With many agents, the observation, the info and the
        action are dicts by agent, and a batch's rows are single agents'. An agent that was absent from the last call
        starts with a fresh memory.
        """
        self._warn_of_missing_inputs(info, stacklevel=3)
        if batch:
            return self._act_for_batch(self._batch_inputs(observation, info, for_critics=False), greedy)
        seen = self._by_agent(observation, info)
        self._carries = {agent: carry for agent, carry in self._carries.items() if agent in seen}
        if not self._model.agents:
            return self._act_for(None, seen[None], greedy)
        # One with no legal action has left.
        return {a: self._act_for(a, own, greedy) for a, own in seen.items() if not self._masks or own[MASK].any()}

    def value(self, observation: Any, info: Any = None, *, batch: bool = False) -> Any:
        """The critic's estimate of the discounted return from here, in the environment's units of reward.

        For an off-policy agent it is the `q_value` of the greedy action.
        """
        return self._inspect(self._inspector.value, observation, (), info, batch, for_critics=True)

    def q_value(self, observation: Any, action: Any, info: Any = None, *, batch: bool = False) -> Any:
        """An off-policy agent's estimate of the discounted return after this action, as the mean of its critics.

        SAC's includes the entropy bonus of the later steps.
        """
        return self._inspect(self._inspector.q_value, observation, (action,), info, batch, for_critics=True)

    def log_prob(self, observation: Any, action: Any, info: Any = None, *, batch: bool = False) -> Any:
        """The log-probability of the action, or for continuous actions its log-density in the environment's units.

        PPO's is that of its Gaussian, before any clipping to the bounds. DDPG and TD3 have none.
        """
        return self._inspect(self._inspector.log_prob, observation, (action,), info, batch, for_critics=False)

    def entropy(self, observation: Any, info: Any = None, *, batch: bool = False) -> Any:
        """The entropy, in nats, of the distribution that `log_prob` describes."""
        return self._inspect(self._inspector.entropy, observation, (), info, batch, for_critics=False)

    @cached_property
    def _inspector(self) -> Inspector:
        return Inspector(self._model)

    @cached_property
    def _batch_act(self) -> Callable[..., Tree]:
        def act(params: Params, inputs: Inputs, key_data: np.ndarray, greedy: bool) -> Tree:
            return self._model.policy.act(params, *inputs, seeds.as_keys(key_data), greedy)

        return jax.tree_util.Partial(jax.jit(act, static_argnums=3), jax.device_put(self._model.weights))

    def _act_for(self, agent: Any, observation: Any, greedy: bool) -> Any:
        self._write(0, self._checked(observation, for_critics=False, is_alone=True))
        first, key = agent not in self._carries, seeds.key_data(self._seed, "act", self._steps)
        carry = self._model.policy.initial_carry(1) if first else self._carries[agent]
        action, self._carries[agent], _ = self._act[greedy](carry, self._obs, first, key)
        self._steps += 1
        return self._model.actions.each(action)[0]

    def _act_for_batch(self, inputs: Inputs, greedy: bool) -> Any:
        rows = len(inputs.first)
        key_data = seeds.key_data(self._seed, "act", self._steps + np.arange(rows))
        action, carry, _ = self._batch_act(inputs, key_data, bool(greedy))
        self._batch_carry, self._batch_first = carry, np.zeros(rows, bool)
        self._steps += rows
        return self._model.actions.to_env(np.asarray(action))

    def _inspect(
        self, measure: Callable, observation: Any, action: tuple[Any, ...], info: Any, batch: bool, for_critics: bool
    ) -> Any:
        """`action` is empty, or has the one argument of that name."""
        self._warn_of_missing_inputs(info, stacklevel=4)
        actions = self._model.actions
        if batch:
            inputs = self._batch_inputs(observation, info, for_critics)
            taken = [actions.from_env(_rows(each, actions.space, "actions", len(inputs.first))) for each in action]
            return measure(inputs, *taken)
        results = {}
        for agent, own in self._by_agent(observation, info).items():
            is_first = agent not in self._carries
            carry = self._model.policy.initial_carry(1) if is_first else self._carries[agent]
            inputs = Inputs(carry, self._stacked([own], for_critics, is_alone=True), np.array([is_first]))
            taken = [actions.from_env([each if agent is None else _of_agent(each, agent)]) for each in action]
            results[agent] = float(measure(inputs, *taken)[0])
        return results if self._model.agents else results[None]

    def _by_agent(self, observation: Any, info: Any) -> dict[Any, Any]:
        """Each agent's observation with its mask. A lone agent is called None."""
        if not self._model.agents:
            return {None: self._masked(observation, info or {}, False)}
        if not isinstance(observation, Mapping) or not set(map(str, observation)) <= set(self._model.agents):
            raise OarlockError(f"This policy takes a dict of observations by agent, such as {self._model.agents[0]}.")
        return {agent: self._masked(own, (info or {}).get(agent, {}), True) for agent, own in observation.items()}

    def _batch_inputs(self, observations: Any, infos: Any, for_critics: bool) -> Inputs:
        space: Any = self._model.observations.space
        is_wrapped = self._model.mask_source == "info" and set(space.keys()) == {"observation", MASK}
        rows = _rows(observations, space["observation"] if is_wrapped else space, "observations")
        if isinstance(infos, Mapping):
            infos = [{MASK: mask} for mask in infos[MASK]] if MASK in infos else None
        infos = [{}] * len(rows) if infos is None else _rows(infos, None, "infos", len(rows))
        seen = [self._masked(row, info or {}, False) for row, info in zip(rows, infos, strict=True)]
        obs = self._stacked(seen, for_critics, is_alone=False)
        if len(rows) == len(self._batch_first):
            return Inputs(self._batch_carry, obs, self._batch_first)
        return Inputs(self._model.policy.initial_carry(len(rows)), obs, np.ones(len(rows), bool))

    def _stacked(self, observations: list[Any], for_critics: bool, is_alone: bool) -> Observation:
        obs = self._model.observations.zeros(len(observations))
        write = self._model.observations.writer(obs)
        for row, observation in enumerate(observations):
            write(row, self._checked(observation, for_critics, is_alone))
        return obs

    def _checked(self, observation: Any, for_critics: bool, is_alone: bool) -> Any:
        if self._stand_ins and isinstance(observation, Mapping) and not for_critics:
            observation = {**observation, **self._stand_ins}
        try:
            return self._check(observation, {})
        except OarlockError as error:
            hint = "For several observations, pass batch=True." if is_alone else "That was one row of the batch."
            if isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], Mapping):
                hint = "Gymnasium's reset returns (observation, info), of which the policy takes the first."
            raise OarlockError(f"{error} {hint}") from error

    def _masked(self, observation: Any, info: dict[str, Any], final: bool) -> Any:
        if self._model.has_state:
            observation = as_entries(observation)
        return self._masks.attach(observation, info, final) if self._masks else observation

    def _warn_of_missing_inputs(self, info: Any, stacklevel: int) -> None:
        if info is None and self._model.mask_source == "info":
            text = "This policy learned under action masks. Without the info it may act illegally."
            warnings.warn(text, stacklevel=stacklevel)
        if self._lacks_statistics:
            text = "This policy learned behind NormalizeObservation. Call policy.restore_wrappers(env) first."
            warnings.warn(text, stacklevel=stacklevel)


def _rows(batch: Any, space: Any, what: str, count: int | None = None) -> list[Any]:
    """The rows of a batch of values of a space, which is a list of them or has a leading axis in every array."""
    try:
        rows = _unstacked(batch, space)
    except (TypeError, ValueError) as error:
        raise OarlockError(f"For a batch, the {what} must be a list, or arrays of one length: {error}.") from error
    if not rows or count not in (None, len(rows)):
        raise OarlockError(f"The batch has {len(rows)} {what}, where it needs {count or 'at least 1'}.")
    return rows


def _unstacked(batch: Any, space: Any) -> list[Any]:
    if isinstance(batch, Mapping):
        parts = space.spaces if isinstance(space, spaces.Dict) else {}
        columns = [_unstacked(values, parts.get(key)) for key, values in batch.items()]
        return [dict(zip(batch, row, strict=True)) for row in zip(*columns, strict=True)]
    if isinstance(batch, tuple) and isinstance(space, spaces.Tuple):
        return list(zip(*(_unstacked(*pair) for pair in zip(batch, space, strict=True)), strict=True))
    return list(np.asarray(batch) if isinstance(batch, jax.Array) else batch)


def _of_agent(actions: Any, agent: Any) -> Any:
    if not isinstance(actions, Mapping) or agent not in actions:
        raise OarlockError(f"This policy takes a dict of actions by agent, and finds none for {agent}.")
    return actions[agent]
