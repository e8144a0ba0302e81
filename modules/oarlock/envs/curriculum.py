"""A curriculum's settings, and the variants of an environment that they describe."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from oarlock.core import seeds
from oarlock.core.errors import OarlockError
from oarlock.core.protocols import Heartbeat
from oarlock.core.settings import Count, NonNegative, Share, build, locate
from oarlock.envs.boundary import Checked, Place
from oarlock.envs.space_checks import difference
from oarlock.envs.task import Task

MOST_TASKS = 1000


@dataclass(frozen=True)
class CurriculumSettings:
    """The keys under `curriculum`, which list the tasks to train on and say how they are sampled."""

    tasks: dict[str, Any]
    buckets: dict[str, Any]
    sampling: Literal["weighted", "progress", "in_turn"]
    score_range: tuple[float, float] | None
    uniform_share: Share
    rate: Annotated[float, Field(gt=0, lt=1)]
    smoothing: Annotated[float, Field(gt=0, le=0.5)]
    window: Annotated[Count, Field(le=100_000)]
    refresh: Count
    rule: str | None = None

    def __post_init__(self) -> None:
        if self.score_range and not -math.inf < self.score_range[0] < self.score_range[1] < math.inf:
            raise OarlockError(f"curriculum.score_range={list(self.score_range)} must be [lowest,highest].")
        chosen = f"curriculum.rule={self.rule}" if self.rule else f"curriculum.sampling={self.sampling}"
        if (self.rule or self.sampling != "weighted") and not (self.tasks or self.buckets):
            raise OarlockError(f"{chosen} needs curriculum.tasks or curriculum.buckets.")
        if self.rule and self.sampling != "weighted":
            raise OarlockError(
                f"{chosen} chooses the tasks, and so cannot go with curriculum.sampling={self.sampling}."
            )


@dataclass(frozen=True)
class _TaskEntry:
    env: str | None = None
    kwargs: dict[str, Any] = field(default_factory=dict)
    weight: NonNegative = 1.0


@dataclass(frozen=True)
class _Range:
    range: tuple[int | float, int | float]
    bins: Annotated[Count, Field(le=MOST_TASKS)] = 1


class Bin(NamedTuple):
    """A range from which each episode draws an environment argument: from `low` up to, but not including, `high`."""

    low: float
    high: float
    whole: bool

    def value(self, uniform: float) -> float:
        value = self.low + uniform * (self.high - self.low)
        return math.floor(value) if self.whole else value

    def __str__(self) -> str:
        return f"{self.low:g}..{self.high - self.whole:g}"


class TaskSpec(NamedTuple):
    """One task of a curriculum: its name, its environment's id and arguments, and its sampling weight."""

    name: str
    env: str | None
    kwargs: dict[str, Any]  # a Bin stands for a value that each episode draws
    weight: float


def list_tasks(settings: CurriculumSettings) -> list[TaskSpec]:
    """Every combination of a task with one value or bin of each bucket."""
    buckets = [[(key, value) for value in _values(key, typed)] for key, typed in settings.buckets.items()]
    if (count := max(1, len(settings.tasks)) * math.prod(map(len, buckets))) > MOST_TASKS:
        raise OarlockError(f"The curriculum has {count:,} tasks, and the limit is {MOST_TASKS:,}.")
    tasks = []
    for name, values in (settings.tasks or {"": {}}).items():
        if not isinstance(values or {}, dict | str):
            raise OarlockError(f"curriculum.tasks.{name} must be an id, or a mapping of env, kwargs and weight.")
        entry = {"env": values} if isinstance(values, str) else values or {}
        typed = build(entry, f"curriculum.tasks.{name}", _TaskEntry)
        for choice in itertools.product(*buckets):
            label = " ".join(" ".join([name, *(f"{key}={value}" for key, value in choice)]).split())
            tasks.append(TaskSpec(label, typed.env, typed.kwargs | dict(choice), typed.weight))
    if len({task.name for task in tasks}) < len(tasks):
        raise OarlockError("curriculum.buckets has a value twice. Give curriculum.tasks weights to prefer one.")
    if not any(task.weight for task in tasks):
        raise OarlockError("The weights of curriculum.tasks are all 0.")
    return tasks


def _values(key: str, typed: Any) -> list[Any]:
    if isinstance(typed, list) and typed:
        return typed
    if not isinstance(typed, dict):
        raise OarlockError(f"curriculum.buckets.{key} must be a list of values, or {{range: [low, high], bins: N}}.")
    bucket = build(typed, f"curriculum.buckets.{key}", _Range)
    (low, high), whole = bucket.range, all(isinstance(end, int) for end in bucket.range)
    edges = [low + (high - low) * number / bucket.bins for number in range(bucket.bins + 1)]
    if whole:
        edges = [*map(math.ceil, edges[:-1]), high + 1]
    if not all(-math.inf < a < b < math.inf for a, b in itertools.pairwise(edges)):
        raise OarlockError(f"curriculum.buckets.{key} cannot cut [{low}, {high}] into {bucket.bins} bins with values.")
    return [Bin(a, b, whole) for a, b in itertools.pairwise(edges)]


class CurriculumTasks:
    """The environments of a curriculum's tasks."""

    def __init__(self, settings: CurriculumSettings, base: Task) -> None:
        self.settings, self.all, self._base = settings, list_tasks(settings), base
        self._tasks: dict[int, Task] = {}

    def check(self, number: int) -> None:
        """Refuse task `number` unless, at both ends of its bins, it has the spaces of the run's own environment."""
        task = self.all[number]
        try:
            for made in (self._task(number), *([self._made(task, 1 - 1e-9)] if self.drawn(number, 0) else [])):
                if found := difference(self._base, made):
                    raise OarlockError(
                        f"its {found[0]} are {found[2]}, and those of env={self._base.settings.id} {found[1]}. "
                        "All tasks need the same spaces."
                    )
                if (made.agents, made.mask_source) != (self._base.agents, self._base.mask_source):
                    raise OarlockError(f"its agents or masks are not those of env={self._base.settings.id}.")
        except OarlockError as error:
            raise OarlockError(f"Curriculum task {task.name}: {error}") from error

    def ask_rule(self, timesteps: int, scores: Sequence[float]) -> np.ndarray:
        """The tasks' probabilities, as the user's function gives them for each task's score so far."""
        name, names = str(self.settings.rule), [task.name for task in self.all]
        answer = locate(name, "curriculum.rule")(timesteps, dict(zip(names, scores, strict=True)))
        weights = {answer: 1.0} if isinstance(answer, str) else answer
        is_valid = isinstance(weights, Mapping) and weights.keys() <= set(names) and any(weights.values())
        if not (is_valid and all(isinstance(x, Real) and 0 <= float(x) < math.inf for x in weights.values())):
            raise OarlockError(
                f"curriculum.rule={name} gave {answer!r:.80} at step {timesteps:,}. It must give a task's name, or a "
                f"dict of weights by name, none negative and not all 0. The tasks are {names!r:.200}."
            )
        return np.array([weights.get(task, 0.0) for task in names], float) / sum(weights.values())

    def drawn(self, number: int, seed: int) -> dict[str, float]:
        """Draw a value from each bin of task `number`, for the episode with this `seed`."""
        bins = {key: value for key, value in self.all[number].kwargs.items() if isinstance(value, Bin)}
        return {key: value.value(seeds.uniform(seed, f"bucket {key}", 0).item()) for key, value in bins.items()}

    def make(self, number: int, drawn: dict[str, float], place: Place) -> Checked:
        return self._task(number).make(place, **drawn)

    def _task(self, number: int) -> Task:
        if number not in self._tasks:
            self._tasks[number] = self._made(self.all[number], 0.0)
        return self._tasks[number]

    def _made(self, task: TaskSpec, uniform: float) -> Task:
        kwargs = {key: x.value(uniform) if isinstance(x, Bin) else x for key, x in task.kwargs.items()}
        return Task(self._base.settings.elsewhere(task.env, kwargs), self._base.home)


def open_curriculum(settings: CurriculumSettings, base: Task, heartbeat: Heartbeat) -> CurriculumTasks | None:
    """Build the curriculum's tasks and check each against `base`. Return None if there is no curriculum."""
    if not (settings.tasks or settings.buckets):
        return None
    tasks = CurriculumTasks(settings, base)
    for number in range(len(tasks.all)):
        tasks.check(number)
        heartbeat()
    return tasks
