"""Making EnvPool's pools, and one simulator of a pool as a Gymnasium environment.

A pool is seeded once, when it is made, and not for each episode.
"""

import re
import warnings
from typing import Any

import gymnasium
import numpy as np

from oarlock.core.errors import OarlockError, suggest
from oarlock.core.plain import with_tuples
from oarlock.envs.settings import EnvSettings
from oarlock.envs.spaces.nested import map_leaves

try:
    import envpool
except ImportError as error:
    raise OarlockError("env.backend=envpool needs an extra: pip install '.[envpool]'.") from error


def make_pool(settings: EnvSettings, seeds: list[int], threads: int, **kwargs: Any) -> Any:
    """Make an EnvPool pool with one simulator for each of the `seeds`, stepped by that many `threads`."""
    name = settings.id.removeprefix("ALE/")
    if name not in envpool.list_all_envs():
        raise OarlockError(f"EnvPool has no {name}. {suggest(name, envpool.list_all_envs())}")
    as_sync: dict[str, Any] = {"repeat_action_probability": 0.25} if re.fullmatch(r"ALE/.*-v5", settings.id) else {}
    if settings.press_fire is not None and "use_fire_reset" in envpool.make_spec(name).config._fields:
        as_sync["use_fire_reset"] = settings.press_fire
    own = {"num_envs": len(seeds), "env_seed": seeds, "num_threads": threads}
    warnings.filterwarnings("ignore", ".*precision lowered")  # by each use of a pool's spaces
    return envpool.make_gymnasium(name, **as_sync | with_tuples(settings.kwargs) | kwargs, **own)


class PoolEnv(gymnasium.Env):
    """One EnvPool simulator as a Gymnasium environment, for evaluation and videos. A seeded reset makes a new pool."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, settings: EnvSettings, **kwargs: Any) -> None:
        self._make = lambda seed: make_pool(settings, [seed], 1, **kwargs)
        self._pool = self._make(0)
        self.observation_space, self.action_space = self._pool.observation_space, self._pool.action_space
        limit = self._pool.config["max_episode_steps"]
        self.time_limit = limit if limit < 2**31 - 1 else None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._pool = self._make(seed)
        return self._only(self._pool.reset()[0]), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self._pool.step(np.asarray(action)[None])
        return self._only(observation), float(reward[0]), bool(terminated[0]), bool(truncated[0]), info_of(info, 0)

    def render(self) -> Any:
        return self._pool.render()[0]

    def _only(self, observation: Any) -> Any:
        return map_leaves(self.observation_space, observation, lambda _, batch: batch[0])


def info_of(info: dict[str, Any], column: int) -> dict[str, Any]:
    """One simulator's info, without the pool's own bookkeeping."""
    arrays = {name: values for name, values in info.items() if isinstance(values, np.ndarray)}
    return {name: values[column] for name, values in arrays.items() if name not in ("env_id", "elapsed_step")}
