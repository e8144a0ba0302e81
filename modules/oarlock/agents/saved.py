"""A saved model, and the same as a policy for one raw environment."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

from oarlock.agents.acting import Acting
from oarlock.core import seeds
from oarlock.core.errors import OarlockError
from oarlock.core.protocols import Policy
from oarlock.core.settings import build, describe
from oarlock.core.types import Tree
from oarlock.envs.actions import Actions
from oarlock.envs.observations import Observations, is_stack
from oarlock.envs.spaces import space_from_json, space_to_json
from oarlock.envs.task import EnvSettings, Task, stored_settings
from oarlock.stores import models
from oarlock.stores.files import DamagedError


def model_card(policy: Policy, task: Task) -> dict[str, Any]:
    """What a model file needs, besides its weights, to act."""
    return {
        "policy": describe(policy),
        "env": describe(task.settings, named=False),
        "observation_space": space_to_json(task.observations.space),
        "action_space": space_to_json(task.actions.space),
    }


def require_known_layout(folder: Path, card: dict[str, Any], observations: Observations) -> None:
    """Format 1 did not put stacked frames last, nor take a grid of 0s and 1s for an image."""
    for leaf in observations.leaves if card["format"] == 1 else ():
        if leaf.columns is None and (leaf.space.high.max() == 1 or is_stack(leaf.space.shape)):
            raise OarlockError(f"{folder} has format 1, whose networks read {leaf.part} in another order. Train anew.")


class SavedModel:
    def __init__(self, folder: Path) -> None:
        self.folder, self.card = folder, models.read_card(folder)
        try:
            self.policy: Policy = build(self.card["policy"], "policy")
            self.observations = Observations(space_from_json(self.card["observation_space"]))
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

    def env_settings(self) -> EnvSettings:
        try:
            return stored_settings(self.card["env"])
        except (LookupError, TypeError) as error:
            raise DamagedError(self.folder / models.CARD, repr(error)) from error


class SavedPolicy:
    def __init__(self, model: SavedModel) -> None:
        self._model, self._obs = model, model.observations.zeros(1)
        self._act = {greedy: Acting(model.policy, self._obs, greedy) for greedy in (False, True)}
        for acting in self._act.values():
            acting.use(model.weights)
        self._write = model.observations.writer(self._obs)
        self.reset(seed=0)

    def reset(self, seed: int | None = None) -> None:
        """Call at each episode's start. A seed restarts the stream that sampled actions are drawn from."""
        self._carry, self._first = self._model.policy.initial_carry(1), True
        if seed is not None:
            self._seed, self._steps = seed, 0

    def act(self, observation: Any, info: dict[str, Any] | None = None, greedy: bool = True) -> Any:
        """The action for `env.step`, from an observation as the environment gave it."""
        self._model.observations.check(observation)
        self._write(0, observation)
        key = seeds.key_data(self._seed, "act", self._steps)
        action, self._carry, _ = self._act[greedy](self._carry, self._obs, self._first, key)
        self._first, self._steps = False, self._steps + 1
        return self._model.actions.to_env(action)[0]
