"""Named evaluation tasks in categories."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from oarlock.core.errors import OarlockError
from oarlock.core.protocols import Communicator, Policy
from oarlock.core.settings import describe
from oarlock.core.types import Episode, Tree
from oarlock.envs.boundary import Role
from oarlock.envs.episodes import evaluation_seed
from oarlock.envs.settings import EnvSettings
from oarlock.envs.space_checks import Spaces, require_fit
from oarlock.envs.task import Task
from oarlock.evaluation.evaluator import ActionLog, EvalOptions, Evaluator
from oarlock.evaluation.findings import Findings
from oarlock.evaluation.recordings import SUFFIX, write_recording
from oarlock.stores.results import Evaluated

EPISODES = 20  # of a task, where nothing says how many


@dataclass(frozen=True)
class Entry:
    """One task of a suite: its environment, its number of episodes, and the step at which they are cut, if any."""

    env: EnvSettings
    episodes: int
    max_steps: int | None


@dataclass(frozen=True)
class Suite:
    """A named set of tasks that a model is scored on."""

    name: str  # empty for an evaluation on one environment
    entries: dict[str, Entry]  # by task name

    def categories(self) -> dict[str, list[str]]:
        """The names of each category's tasks."""
        tasks = defaultdict(list)
        for task in self.entries:
            tasks[category_of(task)].append(task)
        return tasks


def category_of(task: str) -> str:
    """The category of a suite's task: its name up to the first slash, or its whole name if it has none."""
    return task.partition("/")[0]


def suite_scores(played: Mapping[str, Sequence[Episode]]) -> dict[str, float]:
    """The `suite/*` log columns: the mean return of all episodes, of each category's and of each task's."""
    returns: dict[str, list[float]] = defaultdict(list)
    for task, episodes in played.items():
        for name in ("overall", f"category/{category_of(task)}", f"task/{task}"):
            returns[f"suite/{name}"] += [episode.reward for episode in episodes]
    return {name: fmean(values) for name, values in returns.items() if values}


class SuiteEvaluator:
    """Evaluates a policy on every task of a suite. Making one checks that the policy fits every task."""

    def __init__(
        self,
        suite: Suite,
        policy: Policy,
        spaces: Spaces,
        comm: Communicator,
        seed: int,
        max_steps: int,
        eval_options: EvalOptions,
        findings: Findings,
        role: Role = "eval",
    ) -> None:
        self.suite, self._seed, self._eval_options, self._findings = suite, seed, eval_options, findings
        self.evaluators = {}
        for name, entry in suite.entries.items():
            try:
                task = Task(entry.env, comm.rank)
                if task.settings.steps_in_python:
                    task.take_order_of(spaces.observations, spaces.actions)
                require_fit(spaces, task)
                limits = max_steps, entry.max_steps
                self.evaluators[name] = Evaluator(task, policy, comm, seed, *limits, eval_options, findings, role)
            except OarlockError as error:
                raise OarlockError(f"Suite {suite.name}, task {name}: {error}" if suite.name else str(error)) from error
            comm.heartbeat()

    def evaluate(
        self, params: Tree, model: str, timesteps: int, training: bool, replays: Path | None = None
    ) -> tuple[dict[str, list[Episode]], list[Evaluated]]:
        """Play every task. Return the episodes by task, and the same as records for the results database.

        It is a collective. With `replays`, each episode is also recorded in that folder.
        """
        played, records = {}, []
        for index, (name, entry) in enumerate(self.suite.entries.items()):

            def file(number: int, index: int = index) -> Path | None:
                return replays and replays / f"{f'task_{index}_' * bool(self.suite.name)}episode_{number}{SUFFIX}"

            def keep(number: int, recording: ActionLog, env: EnvSettings = entry.env) -> None:
                write_recording(Path(str(file(number))), model, env, recording, self._findings.normalizers)

            with closing(self.evaluators[name]) as evaluator:
                played[name] = evaluator.evaluate(params, entry.episodes, keep if replays else None)
            episodes: list[Any] = [
                (evaluation_seed(entry.env, self._seed, number), *episode[:3], replays and str(file(number)))
                for number, episode in enumerate(played[name])
            ]
            settings = describe(entry.env, named=False) | {"episodes": entry.episodes, "max_steps": entry.max_steps}
            # An evaluation replaces those with the same settings, among them ones from before these keys existed.
            settings = {
                key: x for key, x in settings.items() if x or key not in ("exclusive", "identify", "press_fire")
            }
            del settings["train_wrappers"]
            settings |= {"search": self._eval_options.simulations} if self._eval_options.simulations else {}
            task = self.suite.name, name, category_of(name) if self.suite.name else "", entry.env.id, settings
            records.append(
                Evaluated(model, timesteps, training, *task, self._seed, self._eval_options.greedy, episodes)
            )
        return played, records
