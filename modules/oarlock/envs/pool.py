"""EnvPool's simulators. A pool is seeded once, when it is made, and not for each episode."""

import re
import warnings
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from oarlock.core.errors import OarlockError, suggest
from oarlock.core.plain import with_tuples
from oarlock.core.protocols import Pulse
from oarlock.core.types import Tree
from oarlock.envs.boundary import info_field, require_batch
from oarlock.envs.episodes import Plan
from oarlock.envs.infos import numbers_in
from oarlock.envs.settings import EnvSettings
from oarlock.envs.simulators import Buffers, Ending
from oarlock.envs.spaces import map_leaves

try:
    import envpool
except ImportError as error:
    raise OarlockError("env.backend=envpool needs an extra: pip install '.[envpool]'.") from error


def _make_pool(settings: EnvSettings, seeds: list[int], threads: int, **kwargs: Any) -> Any:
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
    """One simulator as a Gymnasium environment, for evaluation and videos. A seeded reset makes a new pool."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, settings: EnvSettings, **kwargs: Any) -> None:
        self._make = lambda seed: _make_pool(settings, [seed], 1, **kwargs)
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
        return self._only(observation), float(reward[0]), bool(terminated[0]), bool(truncated[0]), _row(info, 0)

    def render(self) -> Any:
        return self._pool.render()[0]

    def _only(self, observation: Any) -> Any:
        return map_leaves(self.observation_space, observation, lambda _, batch: batch[0])


class Pool:
    def __init__(self, plan: Plan, buffers: Buffers, threads: int, pulse: Pulse) -> None:
        self._plan, self._task, self._buffers, self._threads, self._pulse = plan, plan.task, buffers, threads, pulse

    def begin(self, positions: Sequence[int], carried: Sequence[Tree] = ()) -> None:
        """All slots begin, whichever are named. None can be in mid-episode, as none can be replayed."""
        seeds = list(map(self._plan.reset_seed, self._buffers.slot.tolist(), self._buffers.episode.tolist()))
        self._pool = _make_pool(self._task.settings, seeds, self._threads)
        self._write(self._buffers.obs, slice(None), self._pool.reset()[0])

    def carried(self) -> list[dict[str, Tree]]:
        return [{"start": {}, "now": {}} for _ in self._buffers.slot]

    def send(self) -> None:
        buffers = self._buffers
        outcome = self._pool.step(self._task.actions.to_env(buffers.action))
        observation, buffers.reward[:], buffers.terminated[:], buffers.truncated[:], info = outcome
        self._write(buffers.next_obs, slice(None), observation)
        for part, array in buffers.obs.items():
            array[...] = buffers.next_obs[part]
        for name, array in buffers.info.items():
            where = None if self._plan.lenient_info else f"EnvPool's {self._task.name}"
            array[...] = info_field(info, name, array.shape, where)
        # Left alone, the pool would spend each environment's next step on its reset.
        ended = (buffers.terminated | buffers.truncated).nonzero()[0]
        self._endings = [Ending(position, 0, numbers_in(_row(info, position))) for position in ended.tolist()]
        if len(ended):
            buffers.episode[ended] += 1
            self._write(buffers.obs, ended, self._pool.reset(ended)[0])
        self._pulse()

    def wait(self) -> Sequence[Ending]:
        return self._endings

    def replay(self, position: int, actions: np.ndarray) -> None:
        return None

    def release(self) -> None:
        self._pool.close()

    def close(self) -> None:
        self.release()

    def _write(self, parts: dict[str, np.ndarray], columns: Any, observation: Any) -> None:
        require_batch(self._task.observations, observation, self._buffers.slot[columns], self._task.name)
        for part, values in self._task.observations.convert(observation, np).items():
            parts[part][columns] = values


def _row(info: dict[str, Any], column: int) -> dict[str, Any]:
    """Without the pool's own bookkeeping."""
    arrays = {name: values for name, values in info.items() if isinstance(values, np.ndarray)}
    return {name: values[column] for name, values in arrays.items() if name not in ("env_id", "elapsed_step")}
