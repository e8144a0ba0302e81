"""A saved model, and the same as a policy for one raw environment."""

import dataclasses
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from gymnasium.wrappers import NormalizeObservation

from oarlock.compat import upgraded_policy
from oarlock.core import seeds
from oarlock.core.errors import OarlockError
from oarlock.core.plain import to_plain
from oarlock.core.protocols import Policy
from oarlock.core.settings import build, describe
from oarlock.core.types import MASK, Tree
from oarlock.envs.boundary import ObservationCheck
from oarlock.envs.carryover import Carryover
from oarlock.envs.settings import EnvSettings, stored_settings
from oarlock.envs.spaces.actions import Actions
from oarlock.envs.spaces.masks import Masks
from oarlock.envs.spaces.nested import space_from_json, space_to_json
from oarlock.envs.spaces.observations import Observations, is_stack
from oarlock.envs.task import Task
from oarlock.networks.preprocessing import PreprocessedPolicy
from oarlock.rollout.acting import CompiledPolicy
from oarlock.stores import models
from oarlock.stores.files import DamagedError


def model_card(policy: Policy, task: Task) -> dict[str, Any]:
    """What a model file needs, besides its weights, to act."""
    try:
        if not dataclasses.is_dataclass(policy):
            raise TypeError(f"{type(policy).__name__} is no dataclass")
        to_plain(description := describe(policy))
    except TypeError as error:
        raise OarlockError(
            f"The agent's policy cannot be described in a model file: {error}. It must be a dataclass whose fields "
            "are numbers, text, tuples, Flax modules or other dataclasses."
        ) from error
    return {
        "policy": description,
        "env": describe(task.settings, named=False),
        "observation_space": space_to_json(task.observations.space),
        "action_space": space_to_json(task.actions.space),
        "mask": task.mask_source,
        "agents": list(task.agents),
    }


def require_known_layout(folder: Path, card: dict[str, Any], observations: Observations) -> None:
    """Refuse a model of format 1 whose networks read images in another layout than today's.

    Format 1 did not put stacked frames last, nor take a grid of 0s and 1s for an image.
    """
    for leaf in observations.leaves if card["format"] == 1 else ():
        if leaf.columns is None and (leaf.space.high.max() == 1 or is_stack(leaf.space.shape)):
            raise OarlockError(f"{folder} has format 1, whose networks read {leaf.part} in another order. Train anew.")


class SavedModel:
    """A model folder's card, policy and weights, checked against each other."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.card = folder, models.read_card(folder)
        try:
            self.policy: Policy = build(upgraded_policy(self.card["policy"]), "policy")
            self.mask_source, self.agents = self.card.get("mask"), list(self.card.get("agents", ()))
            self.observations = Observations(space_from_json(self.card["observation_space"]), bool(self.mask_source))
            self.actions = Actions(space_from_json(self.card["action_space"]))
        except (LookupError, TypeError, ValueError, AssertionError) as error:
            raise DamagedError(folder / models.CARD, repr(error)) from error
        except OarlockError as error:
            raise OarlockError(f"{folder / models.CARD}: {error}") from error
        require_known_layout(folder, self.card, self.observations)
        self.weights = models.read_weights(folder)
        obs, first = self.observations.zeros(1), np.ones(1, bool)

        def act(weights: Tree) -> Tree:
            keys = seeds.as_keys(seeds.key_data(0, "act", 0))
            return self.policy.act(weights, self.policy.initial_carry(1), obs, first, keys, True)

        try:
            jax.eval_shape(act, self.weights)
        except Exception as error:
            reason = str(error).partition("\n")[0].partition(" (https")[0].rstrip(".")
            raise DamagedError(folder, f"its weights do not match its {models.CARD} ({reason})") from error

    @property
    def lacks_its_normalizer(self) -> bool:
        """Whether its observations were normalized by a wrapper, which is no part of the policy."""
        return any(NormalizeObservation.__name__ in name for name in self.card["normalizers"])

    @property
    def critic_only(self) -> tuple[str, ...]:
        """The entries of a Dict observation that the policy does not need in order to act."""
        hidden = self.policy.preprocessor.critic_only if isinstance(self.policy, PreprocessedPolicy) else None
        return hidden.keys if hidden else ()

    def env_settings(self) -> EnvSettings:
        """The settings of the environment that the model was trained in."""
        try:
            return stored_settings(self.card["env"])
        except (LookupError, TypeError) as error:
            raise DamagedError(self.folder / models.CARD, repr(error)) from error


class SavedPolicy:
    """A trained policy that acts in one Gymnasium environment. `oarlock.load_policy` returns one."""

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

    def restore_wrappers(self, env: Any) -> None:
        """Give Gymnasium's normalizers among the wrappers of `env` the statistics of training, and freeze them."""
        if missing := Carryover(env).freeze_at(self._model.card["normalizers"]):
            raise OarlockError(f"This policy learned behind the wrapper {missing[0]}, which the environment lacks.")
        self._lacks_statistics = False

    def reset(self, seed: int | None = None) -> None:
        """Clear the policy's memory. Call this at each episode's start.

        A seed restarts the stream that sampled actions are drawn from.
        """
        self._carries: dict[Any, Tree] = {}
        if seed is not None:
            self._seed, self._steps = seed, 0

    def act(self, observation: Any, info: dict[str, Any] | None = None, greedy: bool = True) -> Any:
        """The action for `env.step`, from an observation as the environment gave it.

        Give the `info` if it holds the action mask. Entries that `agent.critic_only` named may be left out.
        With many agents, the observation, the info and the action are dicts by agent. An agent that was absent from
        the last call starts with a fresh memory.
        """
        if info is None and self._model.mask_source == "info":
            warnings.warn(
                "This policy learned under action masks. Without the info it may act illegally.", stacklevel=2
            )
        if self._lacks_statistics:
            warnings.warn(
                "This policy learned behind NormalizeObservation. Call policy.restore_wrappers(env) first.",
                stacklevel=2,
            )
        if not self._model.agents:
            return self._act_for(None, self._masked(observation, info or {}, False), greedy)
        if not isinstance(observation, Mapping) or not set(map(str, observation)) <= set(self._model.agents):
            raise OarlockError(f"This policy takes a dict of observations by agent, such as {self._model.agents[0]}.")
        seen = {agent: self._masked(own, (info or {}).get(agent, {}), True) for agent, own in observation.items()}
        self._carries = {agent: carry for agent, carry in self._carries.items() if agent in seen}
        # One with no legal action has left.
        return {a: self._act_for(a, own, greedy) for a, own in seen.items() if not self._masks or own[MASK].any()}

    def _masked(self, observation: Any, info: dict[str, Any], final: bool) -> Any:
        return self._masks.attach(observation, info, final) if self._masks else observation

    def _act_for(self, agent: Any, observation: Any, greedy: bool) -> Any:
        if self._stand_ins and isinstance(observation, Mapping):
            observation = {**observation, **self._stand_ins}
        self._write(0, self._check(observation, {}))
        first, key = agent not in self._carries, seeds.key_data(self._seed, "act", self._steps)
        carry = self._model.policy.initial_carry(1) if first else self._carries[agent]
        action, self._carries[agent], _ = self._act[greedy](carry, self._obs, first, key)
        self._steps += 1
        return self._model.actions.each(action)[0]
