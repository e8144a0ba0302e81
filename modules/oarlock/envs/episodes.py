"""What each training episode is: its seed, its task, and where it is cut short."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from oarlock.core import seeds
from oarlock.core.errors import OarlockError
from oarlock.envs.curriculum import CurriculumTasks
from oarlock.envs.infos import Reduction
from oarlock.envs.settings import EnvSettings
from oarlock.envs.task import Task

_SEEDS = 2**31  # some simulators take no more
_ENDLESS = 2**30  # the training levels, if env.levels is null


@dataclass(frozen=True)
class Plan:
    """Decides each training episode's seed, its curriculum task, and where `env.stagger` cuts it short.

    Everything follows from a slot and the number of its episode, so the rank does not matter.
    """

    task: Task
    seed: int
    curriculum: CurriculumTasks | None = None
    lenient_info: bool = False  # an info field of the wrong form is marked, and not refused
    reductions: Mapping[str, Reduction] = field(default_factory=dict)  # of info fields, as log.info has them

    def __post_init__(self) -> None:
        env = self.task.settings
        if env.stagger is True and not self.task.time_limit:
            raise OarlockError(f"{env.id} has no time limit, so give env.stagger the length of a usual episode.")
        if env.is_exclusive and env.count > 1 and not env.identify:
            raise OarlockError(
                f"env.exclusive=true is for a simulator that exists once, so it cannot have env.count={env.count}. "
                "Set env.count=1, or give each slot a simulator of its own with env.identify=true."
            )
        if env.dataset and self.curriculum:
            raise OarlockError("With env.dataset no environment is played in training, so there can be no curriculum.")
        if not env.steps_in_python and (self.curriculum or env.stagger not in (False, "auto") or env.has_levels):
            raise OarlockError(f"env.backend={env.backend} has no curricula, levels or stagger. Use sync or process.")

    @property
    def env_ids(self) -> list[str]:
        """The environment id of each of the curriculum's tasks, or without a curriculum just the run's own."""
        own = self.task.settings.id
        return [task.env or own for task in self.curriculum.all] if self.curriculum else [own]

    @property
    def first_probabilities(self) -> np.ndarray:
        if self.curriculum and self.curriculum.settings.rule:
            return self.curriculum.ask_rule(0, [np.nan] * len(self.curriculum.all))
        weights = np.array([task.weight for task in self.curriculum.all] if self.curriculum else [1.0])
        weights = weights > 0 if self._takes_turns else weights
        return weights / weights.sum()

    @property
    def _takes_turns(self) -> bool:
        return bool(self.curriculum and self.curriculum.settings.sampling == "in_turn")

    def reset_seed(self, slot: int, episode: int) -> int:
        env = self.task.settings
        if env.level_seed is None:
            return seeds.derive(self.seed, "episode", slot, episode) % _SEEDS
        return (env.level_seed + int(episode * env.count + slot) % (env.levels or _ENDLESS)) % _SEEDS

    def draw_task(self, slot: int, episode: int, probabilities: np.ndarray) -> int:
        if self._takes_turns:
            tasks = np.flatnonzero(probabilities)
            return int(tasks[(slot + episode) % len(tasks)])
        point = seeds.uniform(self.seed, "lesson", slot, episode).item() * probabilities.sum()
        return int(np.searchsorted(probabilities.cumsum()[:-1], point, side="right"))

    def drawn(self, slot: int, episode: int, task_index: int) -> dict[str, float]:
        assert self.curriculum
        return self.curriculum.drawn(task_index, seeds.derive(self.seed, "buckets", slot, episode))

    def cut(self, slot: int, episode: int) -> int | None:
        stagger = self.task.settings.stagger
        span = self.task.time_limit if stagger is True or stagger == "auto" else stagger
        return 1 + seeds.derive(self.seed, "stagger", slot) % span if span and episode == 0 else None


def evaluation_seed(env: EnvSettings, seed: int, number: int) -> int:
    """The reset seed of evaluation episode `number`. The evaluation levels follow the training levels."""
    if env.level_seed is None:
        return seeds.derive(seed, "evaluation", number) % _SEEDS
    training = env.levels or _ENDLESS
    level = number % training if env.eval_levels == 0 else training + number % (env.eval_levels or _ENDLESS)
    return (env.level_seed + level) % _SEEDS
