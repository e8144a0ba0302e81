"""A saved model: what its card says of its networks, and those networks built again."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any

import jax
import numpy as np
from gymnasium.wrappers import NormalizeObservation

from oarlock.compat import q_function_of_older_model, upgraded_policy
from oarlock.core import seeds
from oarlock.core.errors import OarlockError
from oarlock.core.plain import to_plain
from oarlock.core.protocols import Policy
from oarlock.core.settings import build, describe
from oarlock.core.types import Tree
from oarlock.envs.settings import EnvSettings
from oarlock.envs.spaces.actions import Actions
from oarlock.envs.spaces.nested import space_from_json, space_to_json
from oarlock.envs.spaces.observations import Observations, is_stack
from oarlock.envs.stored import stored_settings
from oarlock.envs.task import Task
from oarlock.networks.critics import QFunction
from oarlock.networks.preprocessing import PreprocessedPolicy
from oarlock.stores import models
from oarlock.stores.files import DamagedError


def model_card(policy: Policy, task: Task, q_function: QFunction | None = None) -> dict[str, Any]:
    """What a model file needs, besides its weights, to act and to be looked into."""
    try:
        if not dataclasses.is_dataclass(policy):
            raise TypeError(f"{type(policy).__name__} is no dataclass")
        to_plain(description := describe(policy))
    except TypeError as error:
        raise OarlockError(
            f"The agent's policy cannot be described in a model file: {error}. It must be a dataclass whose fields "
            "are numbers, text, tuples, Flax modules or other dataclasses."
        ) from error
    critics = None
    with contextlib.suppress(TypeError):  # a method's own critics may have no description, and it acts without them
        critics = to_plain(describe(q_function)) if isinstance(q_function, QFunction) else None
    return {
        "policy": description,
        "q_function": critics,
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
    def has_state(self) -> bool:
        """Whether `env.state` made its observations dicts, with the environment's state as an entry."""
        return bool(self.card["env"].get("state"))

    @property
    def critic_only(self) -> tuple[str, ...]:
        """The entries of a Dict observation that the policy does not need in order to act."""
        hidden = self.policy.preprocessor.critic_only if isinstance(self.policy, PreprocessedPolicy) else None
        return hidden.keys if hidden else ()

    def q_function(self) -> QFunction | None:
        """The critics of an off-policy agent, or None if the card describes none."""
        description = self.card.get("q_function") or q_function_of_older_model(self.card, self.weights)
        return build(description, "q_function", QFunction) if description else None

    def env_settings(self, typed_env: str | None = None) -> EnvSettings:
        """The settings of the environment that the model was trained in. `typed_env` is one that the user prefers."""
        try:
            return stored_settings(self.card["env"], typed_env)
        except (LookupError, TypeError) as error:
            raise DamagedError(self.folder / models.CARD, repr(error)) from error
