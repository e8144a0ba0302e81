"""A rank's simulators in one of EnvPool's pools."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.core.protocols import Heartbeat
from oarlock.core.types import Tree
from oarlock.envs.boundary import info_field, require_batch
from oarlock.envs.episodes import Plan
from oarlock.envs.infos import InfoReducer, numbers_in
from oarlock.envs.pool_env import info_of, make_pool
from oarlock.envs.vector.simulators import Buffers, Ending


class Pool:
    """The `Simulators` of the envpool back end, which step in the threads of one EnvPool pool."""

    def __init__(self, plan: Plan, buffers: Buffers, threads: int, heartbeat: Heartbeat) -> None:
        self._plan, self._task, self._buffers = plan, plan.task, buffers
        self._threads, self._heartbeat = threads, heartbeat

    def begin(self, positions: Sequence[int], carried: Sequence[Tree] = ()) -> None:
        """Make a new pool, seeded for each slot's present episode, and reset it.

        All slots begin, whichever are named. None can be in mid-episode, as none can be replayed.
        """
        seeds = list(map(self._plan.reset_seed, self._buffers.slot.tolist(), self._buffers.episode.tolist()))
        self._reducer = InfoReducer(self._plan.reductions, len(seeds))
        self._pool = make_pool(self._task.settings, seeds, self._threads)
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
        for position in range(len(buffers.slot)) if self._reducer else ():
            self._reducer.add(position, numbers_in(info_of(info, position)))
        self._endings = [Ending(at, 0, numbers_in(info_of(info, at)), self._reducer.take(at)) for at in ended.tolist()]
        if len(ended):
            buffers.episode[ended] += 1
            self._write(buffers.obs, ended, self._pool.reset(ended)[0])
        self._heartbeat()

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
