"""A curriculum's settings, and the variants of an environment that they describe."""

import itertools
import math
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from oarlock.core import seeds
from oarlock.core.errors import OarlockError
from oarlock.core.protocols import Pulse
from oarlock.core.settings import Count, NonNegative, Share, build
from oarlock.envs.boundary import Checked, Place
from oarlock.envs.fit import difference
from oarlock.envs.task import Task

MOST_LESSONS = 1000


@dataclass(frozen=True)
class CurriculumSettings:
    tasks: dict[str, Any]
    buckets: dict[str, Any]
    sampling: Literal["weighted", "progress"]
    score_range: tuple[float, float] | None
    uniform_share: Share
    rate: Annotated[float, Field(gt=0, lt=1)]
    smoothing: Annotated[float, Field(gt=0, le=0.5)]
    window: Annotated[Count, Field(le=100_000)]
    refresh: Count

    def __post_init__(self) -> None:
        if self.score_range and not -math.inf < self.score_range[0] < self.score_range[1] < math.inf:
            raise OarlockError(f"curriculum.score_range={list(self.score_range)} must be [lowest,highest].")
        if self.sampling == "progress" and not (self.tasks or self.buckets):
            raise OarlockError("curriculum.sampling=progress needs curriculum.tasks or curriculum.buckets.")


@dataclass(frozen=True)
class _Typed:
    env: str | None = None
    kwargs: dict[str, Any] = field(default_factory=dict)
    weight: NonNegative = 1.0


@dataclass(frozen=True)
class _Range:
    range: tuple[int | float, int | float]
    bins: Annotated[Count, Field(le=MOST_LESSONS)] = 1


class Bin(NamedTuple):
    """From `low` up to `high`, without it."""

    low: float
    high: float
    whole: bool

    def value(self, uniform: float) -> float:
        value = self.low + uniform * (self.high - self.low)
        return math.floor(value) if self.whole else value

    def __str__(self) -> str:
        return f"{self.low:g}..{self.high - self.whole:g}"


class Lesson(NamedTuple):
    name: str
    env: str | None
    kwargs: dict[str, Any]  # a Bin stands for a value that each episode draws
    weight: float


def list_lessons(settings: CurriculumSettings) -> list[Lesson]:
    """Every combination of a task with one value or bin of each bucket."""
    buckets = [[(key, value) for value in _values(key, typed)] for key, typed in settings.buckets.items()]
    if (count := max(1, len(settings.tasks)) * math.prod(map(len, buckets))) > MOST_LESSONS:
        raise OarlockError(f"The curriculum has {count:,} tasks, and the limit is {MOST_LESSONS:,}.")
    lessons = []
    for name, values in (settings.tasks or {"": {}}).items():
        if not isinstance(values or {}, dict | str):
            raise OarlockError(f"curriculum.tasks.{name} must be an id, or a mapping of env, kwargs and weight.")
        task = build({"env": values} if isinstance(values, str) else values or {}, f"curriculum.tasks.{name}", _Typed)
        for choice in itertools.product(*buckets):
            label = " ".join(" ".join([name, *(f"{key}={value}" for key, value in choice)]).split())
            lessons.append(Lesson(label, task.env, task.kwargs | dict(choice), task.weight))
    if len({lesson.name for lesson in lessons}) < len(lessons):
        raise OarlockError("curriculum.buckets has a value twice. Give curriculum.tasks weights to prefer one.")
    if not any(lesson.weight for lesson in lessons):
        raise OarlockError("The weights of curriculum.tasks are all 0.")
    return lessons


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


class Lessons:
    """The environments of a curriculum's tasks."""

    def __init__(self, settings: CurriculumSettings, base: Task) -> None:
        self.settings, self.all, self._base = settings, list_lessons(settings), base
        self._tasks: dict[int, Task] = {}

    def check(self, number: int) -> None:
        """At both ends of its bins, a lesson must have the spaces of the run's own environment."""
        lesson = self.all[number]
        try:
            for task in (self._task(number), *([self._made(lesson, 1 - 1e-9)] if self.drawn(number, 0) else [])):
                if found := difference(self._base, task):
                    raise OarlockError(
                        f"its {found[0]} are {found[2]}, and those of env={self._base.settings.id} {found[1]}. "
                        "All tasks need the same spaces."
                    )
                if (task.agents, task.mask_source) != (self._base.agents, self._base.mask_source):
                    raise OarlockError(f"its agents or masks are not those of env={self._base.settings.id}.")
        except OarlockError as error:
            raise OarlockError(f"Curriculum task {lesson.name}: {error}") from error

    def drawn(self, number: int, seed: int) -> dict[str, float]:
        """An episode's values of the lesson's bins."""
        bins = {key: value for key, value in self.all[number].kwargs.items() if isinstance(value, Bin)}
        return {key: value.value(seeds.uniform(seed, f"bucket {key}", 0).item()) for key, value in bins.items()}

    def make(self, number: int, drawn: dict[str, float], place: Place) -> Checked:
        return self._task(number).make(place, **drawn)

    def _task(self, number: int) -> Task:
        if number not in self._tasks:
            self._tasks[number] = self._made(self.all[number], 0.0)
        return self._tasks[number]

    def _made(self, lesson: Lesson, uniform: float) -> Task:
        kwargs = {key: x.value(uniform) if isinstance(x, Bin) else x for key, x in lesson.kwargs.items()}
        return Task(self._base.settings.elsewhere(lesson.env, kwargs), self._base.home)


def open_lessons(settings: CurriculumSettings, base: Task, pulse: Pulse) -> Lessons | None:
    """All checked, or None if there is no curriculum."""
    if not (settings.tasks or settings.buckets):
        return None
    lessons = Lessons(settings, base)
    for number in range(len(lessons.all)):
        lessons.check(number)
        pulse()
    return lessons
