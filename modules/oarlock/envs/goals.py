"""A goal environment's own rules, applied to many goals at once."""

import contextlib
import copy
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from oarlock.core.errors import OarlockError
from oarlock.envs.boundary import MISFIT, Place, info_field
from oarlock.envs.task import Task

Info = dict[str, np.ndarray]
Rule = Callable[[np.ndarray, np.ndarray, Info], np.ndarray]  # (achieved [n, size], desired [n, size], info) -> [n]

_PROBE_STEPS = 5


class Goals:
    """A goal environment's `compute_reward` and `compute_terminated` as batched functions, for hindsight replay.

    It asks an instance that never trains, because some environments change when they compute a reward.
    """

    def __init__(self, task: Task, ends_on_success: bool) -> None:
        env, name = task.make(Place("hindsight", task.home)), task.settings.id
        self._name = name
        self._space: Any = env.observation_space["desired_goal"]  # type: ignore[index]
        if not env.has_wrapper_attr("compute_reward"):
            raise OarlockError(
                f"Hindsight replay needs a compute_reward method, which {name} lacks. Use agent.her=null."
            )
        achieved, desired, infos, last = _probe(env)
        numeric = {key: np.asarray(value) for info in infos for key, value in info.items() if _is_numeric(value)}
        numeric |= {key: np.zeros(()) for key in _optional_keys(env, *last) if key not in numeric}
        self.info_fields = {key: value.shape for key, value in numeric.items()}
        self._flags = {key for key, value in numeric.items() if value.dtype == bool}

        # Each step twice: as it was, and as a success.
        info = {
            key: np.array([np.broadcast_to(info_field(each, key, shape, None), shape) for each in infos] * 2, "f4")
            for key, shape in self.info_fields.items()
        }
        example = np.concatenate([achieved, achieved]), np.concatenate([desired, achieved]), info
        try:
            self.reward = self._fastest(env.get_wrapper_attr("compute_reward"), example, float)
            self._ends: Rule | None = None
            if env.has_wrapper_attr("compute_terminated"):
                self._ends = self._fastest(env.get_wrapper_attr("compute_terminated"), example, bool)
        except OarlockError:
            raise
        except Exception as error:
            raise OarlockError(
                f"Hindsight replay cannot use {name}: called with two goals and the numbers in a step's info, its "
                f"compute_reward or compute_terminated gave {error!r}. Use agent.her=null."
            ) from error
        self._ends_on_success = ends_on_success
        if task.settings.is_exclusive:  # training needs the simulator, and the rules do not
            env.close()

    def terminated(self, achieved: np.ndarray, desired: np.ndarray, info: Info) -> np.ndarray:
        if self._ends or self._ends_on_success:
            return self.explains_ending(achieved, desired, info)
        return np.zeros(len(achieved), bool)

    def explains_ending(self, achieved: np.ndarray, desired: np.ndarray, info: Info) -> np.ndarray:
        return (self._ends or self.matches)(achieved, desired, info)

    def matches(self, achieved: np.ndarray, desired: np.ndarray, info: Info) -> np.ndarray:
        """Whether the goals are so close that they earn as much as a perfect match."""
        return self.reward(achieved, desired, info) >= self.reward(achieved, achieved, info)

    def _fastest(self, method: Callable, example: tuple[np.ndarray, np.ndarray, Info], dtype: type) -> Rule:
        """One call per batch if that agrees with one call per row. The mazes give one answer for a whole batch."""

        def typed(info: Info) -> tuple[Info, Callable[[Any], Info]]:
            """The fields in their own types, and the kind of dict to hand them over in."""
            odd = {key for key, values in info.items() if (values == MISFIT).any()}
            fields = {key: x.astype(bool) if key in self._flags - odd else x for key, x in info.items()}
            return fields, functools.partial(_Guarded, self._name) if odd else dict

        def batched(achieved: np.ndarray, desired: np.ndarray, info: Info) -> np.ndarray:
            fields, kind = typed(info)
            return np.asarray(method(self._raw(achieved), self._raw(desired), kind(fields)), dtype)

        def by_row(achieved: np.ndarray, desired: np.ndarray, info: Info) -> np.ndarray:
            fields, kind = typed(info)
            rows = zip(self._raw(achieved), self._raw(desired), *fields.values(), strict=True)
            answers = [method(a, d, kind(zip(info, values, strict=True))) for a, d, *values in rows]
            return np.array(answers, dtype).reshape(len(achieved))

        # Environments written for one calling style fail in their own ways at the other.
        try:
            together = batched(*example)
        except Exception:
            together = np.zeros(0)
        try:
            apart = by_row(*example)
        except Exception:
            if together.shape != (len(example[0]),):
                raise
            return batched
        return batched if together.shape == apart.shape and np.allclose(together, apart, atol=1e-5) else by_row

    def _raw(self, goals: np.ndarray) -> Any:
        if isinstance(self._space, spaces.Box | spaces.MultiBinary):
            return goals.astype(self._space.dtype).reshape(len(goals), *self._space.shape)
        return np.array([spaces.unflatten(self._space, goal) for goal in goals])


class _Guarded(dict):
    """An info in which some values did not have their field's form. Only reading one of those is an error."""

    def __init__(self, name: str, fields: Any) -> None:
        super().__init__(fields)
        self._name = name

    def __getitem__(self, key: Any) -> Any:
        value = super().__getitem__(key)
        if (value == MISFIT).any():
            raise OarlockError(
                f"Hindsight replay cannot use {self._name}: its rules read info[{key!r}], which is not numbers of "
                "one shape at every step. Give it one form, or use agent.her=null."
            )
        return value

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401


def _probe(env: Any) -> tuple[np.ndarray, np.ndarray, list[dict[str, Any]], tuple]:
    """The goals and infos of the first step of a few episodes, and the last of those steps as it came."""
    achieved, desired, infos = [], [], []
    space = env.observation_space["desired_goal"]
    env.action_space.seed(0)
    for seed in range(_PROBE_STEPS):
        env.reset(seed=seed)
        observation, _, _, _, info = env.step(env.action_space.sample())
        achieved.append(np.array(spaces.flatten(space, observation["achieved_goal"]), np.float32))
        desired.append(np.array(spaces.flatten(space, observation["desired_goal"]), np.float32))
        infos.append(copy.deepcopy(info))
    last = copy.deepcopy((observation, info))
    env.reset(seed=0)
    return np.array(achieved), np.array(desired), infos, last


def _optional_keys(env: Any, observation: dict[str, Any], info: dict[str, Any]) -> list[str]:
    """What the rules look for in an info that lacks it, such as a flag that only a collision sets."""
    missed = []

    class Watched(dict):
        def __contains__(self, key: Any) -> bool:
            found = super().__contains__(key)
            missed.extend([] if found else [key])
            return found

        def get(self, key: Any, default: Any = None) -> Any:
            return self[key] if key in self else default  # noqa: SIM401

    for rule in filter(env.has_wrapper_attr, ("compute_reward", "compute_terminated")):
        with contextlib.suppress(Exception):  # the trial that follows explains a rule that cannot be called
            env.get_wrapper_attr(rule)(observation["achieved_goal"], observation["desired_goal"], Watched(info))
    return missed


def _is_numeric(value: Any) -> bool:
    return isinstance(value, int | float | np.generic | np.ndarray) and np.asarray(value).dtype.kind in "biuf"
