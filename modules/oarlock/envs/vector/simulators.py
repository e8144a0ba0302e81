"""Simulators that read their actions from arrays and write what happened into arrays."""

import itertools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium.spaces import Box

from oarlock.core.protocols import Heartbeat
from oarlock.core.types import HostArrays, Tree
from oarlock.envs.boundary import Checked, Place, info_field, step_all
from oarlock.envs.carryover import Carryover, statistics_in
from oarlock.envs.episodes import Plan
from oarlock.envs.infos import InfoReducer, numbers_in
from oarlock.envs.quick.choice import quick_step

_HEARTBEAT_SECONDS = 0.05
_OF_EACH_AGENT = {"acting": bool, "first": bool, "reward": float, "terminated": bool, "truncated": bool}


class Buffers(NamedTuple):
    """The arrays through which simulators take their actions and give their outcomes.

    Observations, actions and `agents` are [column, ...], and the others [slot, ...].
    """

    slot: np.ndarray
    episode: np.ndarray  # the number of the slot's running episode
    task_index: np.ndarray  # of that episode
    probabilities: np.ndarray  # of each task, for the next episode
    obs: HostArrays
    action: np.ndarray  # as the policy gave it
    next_obs: HostArrays
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    info: HostArrays
    agents: dict[str, np.ndarray]  # with many agents, each one's outcome

    @classmethod
    def zeros(cls, plan: Plan, slots: np.ndarray, info_fields: Mapping[str, Sequence[int]]) -> "Buffers":
        task, n = plan.task, len(slots)
        columns = n * task.agents_per_env
        return cls(
            slot=np.array(slots, np.int64),
            episode=np.zeros(n, np.int64),
            task_index=np.zeros(n, np.int64),
            probabilities=np.zeros((n, len(plan.curriculum.all) if plan.curriculum else 1)),
            obs=task.observations.zeros(columns),
            action=task.actions.zeros(columns),
            next_obs=task.observations.zeros(columns),
            reward=np.zeros(n),
            terminated=np.zeros(n, bool),
            truncated=np.zeros(n, bool),
            info={name: np.zeros((n, *shape), np.float32) for name, shape in info_fields.items()},
            agents={name: np.zeros(columns, kind) for name, kind in _OF_EACH_AGENT.items() if task.agents},
        )

    def arrays(self) -> Iterator[np.ndarray]:
        for field in self:
            yield from field.values() if isinstance(field, dict) else [field]

    def map(self, change: Callable[[np.ndarray], np.ndarray]) -> "Buffers":
        return Buffers._make(
            {name: change(x) for name, x in field.items()} if isinstance(field, dict) else change(field)
            for field in self
        )

    def view(self, start: int, stop: int) -> "Buffers":
        """The buffers of the slots at positions `start` to `stop`, as views of the same memory."""
        n = len(self.slot)
        return self.map(lambda array: array[start * len(array) // n : stop * len(array) // n])

    def advance(self, plan: Plan, position: int) -> None:
        """Move the slot at `position` on to its next episode's number, and draw that episode's curriculum task."""
        self.episode[position] += 1
        if plan.curriculum:
            self.task_index[position] = plan.draw_task(
                self.slot[position], self.episode[position], self.probabilities[position]
            )


class Ending(NamedTuple):
    """An episode that has just ended: its slot's position in the buffers, its task, and its last info's numbers."""

    position: int
    task_index: int
    numbers: dict[str, float] | None  # those of the last info; None if the episode was cut short on purpose
    reduced: dict[str, float]  # the fields of log.info


class Simulators(Protocol):
    """The interface of a back end: one simulator for each slot of some `Buffers`, which it reads and writes."""

    def begin(self, positions: Sequence[int], carried: Sequence[Tree] = ()) -> None:
        """Start the episodes whose numbers and tasks are in the buffers, each from its carried state if given."""

    def carried(self) -> list[dict[str, Tree]]:
        """For each slot, what its environment carries over: at the `start` of its episode, and `now`."""

    def send(self) -> None:
        """Start a step. Where that ends an episode, the next one begins."""

    def wait(self) -> Sequence[Ending]:
        """Return once the buffers hold the step's outcome."""

    def replay(self, position: int, actions: np.ndarray) -> float | None:
        """Take `actions` in an episode that has just begun. Give their return, or None if that cannot be done."""

    def release(self) -> None:
        """Close the instances. The next `begin` of each slot makes a new one."""

    def close(self) -> None: ...


class InProcess:
    """Gymnasium environments, stepped one after another."""

    def __init__(self, plan: Plan, buffers: Buffers, heartbeat: Heartbeat) -> None:
        self._plan, self._task, self._buffers, self._heartbeat = plan, plan.task, buffers, heartbeat
        starting = {name: x for name, x in buffers.agents.items() if name in ("acting", "first")}
        self._write_obs = plan.task.writer(buffers.obs, starting)
        self._write_next_obs = plan.task.writer(buffers.next_obs, buffers.agents)
        self._commands = (not plan.task.agents and plan.task.actions.quick_each()) or plan.task.commands
        self._obs_pairs = [(buffers.obs[part], x) for part, x in buffers.next_obs.items()]
        self._next_heartbeat = 0.0
        self._endings: list[Ending] = []
        self._places = [Place("train", slot) for slot in buffers.slot.tolist()]
        self._instances: dict[int, _Instance] = {}  # by position
        self._lanes: list[Any] = [None] * len(self._places)
        self._steps_to_cut: dict[int, int] = {}  # by position, for the episodes that are cut short
        self._reducer = InfoReducer(plan.reductions, len(self._places))

    def begin(self, positions: Sequence[int], carried: Sequence[Tree] = ()) -> None:
        for position, state in itertools.zip_longest(positions, carried):
            which = int(self._buffers.slot[position]), int(self._buffers.episode[position])
            instance, cut = self._instance_for(position, *which), self._plan.cut(*which)
            if instance.carryover:
                instance.carryover.restore(state or {})
                instance.at_start = instance.carryover.state()
            self._reducer.take(position)
            self._steps_to_cut.pop(position, None)
            if cut:
                self._steps_to_cut[position] = cut
            reads_info = self._buffers.info or self._reducer
            quick_vectors = instance.quick_step and isinstance(instance.env.observation_space, Box)
            plain = (quick_vectors or instance.env.gives_float32_vectors) and not (cut or reads_info)
            row = self._buffers.next_obs["vector"][position].data if plain else None
            self._lanes[position] = position, instance.env, instance.quick_step or instance.env.env.step, row
            self._write_obs(position, instance.env.reset(seed=self._plan.reset_seed(*which))[0])
            self._heartbeat()

    def carried(self) -> list[dict[str, Tree]]:
        instances = (self._instances[position] for position in range(len(self._places)))
        return [{"start": each.at_start, "now": each.carryover.state()} for each in instances]

    def send(self) -> None:
        buffers = self._buffers
        self._endings = []
        buffers.terminated.fill(False)
        buffers.truncated.fill(False)
        step_all(self._lanes, self._commands(buffers.action), buffers.reward, self._keep, self._heartbeat)
        for obs, next_obs in self._obs_pairs:
            obs[:] = next_obs
        if self._endings:
            self.begin([ending.position for ending in self._endings])
        if (now := time.monotonic()) > self._next_heartbeat:
            self._next_heartbeat = now + _HEARTBEAT_SECONDS
            self._heartbeat()

    def _keep(self, position: int, outcome: tuple) -> None:
        buffers = self._buffers
        observation, buffers.reward[position], terminated, truncated, info = outcome
        self._write_next_obs(position, observation)
        cut = self._is_cut(position) and not (terminated or truncated)
        if self._reducer:
            self._reducer.add(position, numbers_in(info))
        if terminated or truncated or cut:
            numbers = None if cut else numbers_in(info), self._reducer.take(position)
            self._endings.append(Ending(position, int(buffers.task_index[position]), *numbers))
            buffers.terminated[position], buffers.truncated[position] = terminated, truncated or cut
            buffers.advance(self._plan, position)
        if buffers.info:
            self._write_info(position, info)

    def _is_cut(self, position: int) -> bool:
        """Count a step of the slot. Whether its episode is to be cut short there."""
        if position not in self._steps_to_cut:
            return False
        self._steps_to_cut[position] -= 1
        return self._steps_to_cut[position] == 0

    def wait(self) -> Sequence[Ending]:
        return self._endings

    def replay(self, position: int, actions: np.ndarray) -> float | None:
        total, rewards, step = np.zeros(()), self._buffers.reward, self._instances[position].env.step
        for action in self._task.commands(actions.reshape(-1, self._buffers.action.shape[1])):
            observation, rewards[position], terminated, truncated, info = step(action)
            if self._reducer:
                self._reducer.add(position, numbers_in(info))
            if terminated or truncated or self._is_cut(position):
                return None
            total += rewards[position]
            self._heartbeat()
        self._write_obs(position, observation)
        return float(total)

    def release(self) -> None:
        while self._instances:
            self._instances.popitem()[1].env.close()

    def close(self) -> None:
        self.release()

    def _write_info(self, position: int, info: Mapping[str, Any]) -> None:
        where = None if self._plan.lenient_info else f"In {self._places[position]}, {self._task.name}"
        for name, array in self._buffers.info.items():
            array[position] = info_field(info, name, array.shape[1:], where)

    def _instance_for(self, position: int, slot: int, episode: int) -> "_Instance":
        """The slot's instance, which is made anew if it has none, or if its task or that task's values change."""
        curriculum, old = self._plan.curriculum, self._instances.get(position)
        task_index = int(self._buffers.task_index[position])
        drawn = self._plan.drawn(slot, episode, task_index) if curriculum else {}
        if old and old.made_for == (task_index, drawn):
            return old
        if old:
            self._instances.pop(position).env.close()
        place = self._places[position]
        env = curriculum.make(task_index, drawn, place) if curriculum else self._task.make(place)
        new = self._instances[position] = _Instance(env, quick_step(env.env), (task_index, drawn), Carryover(env), {})
        if old:  # normalizers go on, as all tasks share one policy
            new.carryover.restore(statistics_in(old.carryover.state()))
        return new


@dataclass
class _Instance:
    env: Checked
    quick_step: Callable[[np.ndarray], Any] | None  # a stand-in for the `step` of the environment inside
    made_for: tuple[int, dict[str, float]]  # the task, and the values drawn for it
    carryover: Carryover
    at_start: dict[str, Tree]  # what it had carried over when its episode began
