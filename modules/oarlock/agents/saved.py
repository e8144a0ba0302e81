"""A saved model as a policy for one raw environment."""

from pathlib import Path
from typing import Any

from oarlock.agents.acting import Acting
from oarlock.core import seeds
from oarlock.core.protocols import Policy
from oarlock.core.settings import build, describe
from oarlock.envs.actions import Actions
from oarlock.envs.observations import Observations
from oarlock.envs.spaces import space_from_json, space_to_json
from oarlock.envs.task import Task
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


class SavedPolicy:
    def __init__(self, model: str | Path) -> None:
        folder = models.find_model(model)
        card = models.read_card(folder)
        try:
            self._policy: Policy = build(card["policy"], "policy")
            self._observations = Observations(space_from_json(card["observation_space"]))
            self._actions = Actions(space_from_json(card["action_space"]))
        except (LookupError, TypeError, ValueError) as error:
            raise DamagedError(folder / models.CARD, repr(error)) from error
        self._obs, weights = self._observations.zeros(1), models.read_weights(folder)
        self._act = {greedy: Acting(self._policy, self._obs, greedy) for greedy in (False, True)}
        for acting in self._act.values():
            acting.use(weights)
        self._write = self._observations.writer(self._obs)
        self.reset(seed=0)

    def reset(self, seed: int | None = None) -> None:
        """Call at each episode's start. A seed restarts the stream that sampled actions are drawn from."""
        self._carry, self._first = self._policy.initial_carry(1), True
        if seed is not None:
            self._seed, self._steps = seed, 0

    def act(self, observation: Any, info: dict[str, Any] | None = None, greedy: bool = True) -> Any:
        """The action for `env.step`, from an observation as the environment gave it."""
        self._observations.check(observation)
        self._write(0, observation)
        key = seeds.key_data(self._seed, "act", self._steps)
        action, self._carry, _ = self._act[greedy](self._carry, self._obs, self._first, key)
        self._first, self._steps = False, self._steps + 1
        return self._actions.to_env(action)[0]
