"""The hooks that evaluate, and the one that passes rows on."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from oarlock.core.progress import Progress
from oarlock.core.protocols import Agent, Hook, Sink
from oarlock.core.stopwatch import Stopwatch
from oarlock.evaluation.evaluator import ActionLog, Evaluator, scores_of
from oarlock.evaluation.recordings import SUFFIX, write_recording
from oarlock.evaluation.scoreboard import Scoreboard
from oarlock.evaluation.suites import SuiteEvaluator, suite_scores
from oarlock.stores.results import Results
from oarlock.training.metrics import MetricsLogger
from oarlock.training.sharing import Sharing


@dataclass
class Playing:
    """Runs hooks that play episodes. Every rank has it, even one that has none of those hooks."""

    hooks: Sequence[Hook]
    sharing: Sharing
    every: int

    def due(self, progress: Progress) -> bool:
        return progress.due(self.every)

    def __call__(self, progress: Progress) -> None:
        with self.sharing.for_playing():
            for hook in self.hooks:
                if hook.due(progress):
                    hook(progress)


@dataclass
class Evaluation:
    """Plays episodes in the run's own environment, for the eval/* columns."""

    evaluator: Evaluator
    agent: Agent
    scoreboard: Scoreboard
    stopwatch: Stopwatch
    every: int
    episodes: int
    replays: int  # how many of them are recorded
    run_dir: Path

    def due(self, progress: Progress) -> bool:
        return progress.due(self.every)

    def __call__(self, progress: Progress) -> None:
        def keep(number: int, recording: ActionLog) -> None:
            if number < self.replays:
                path = self.run_dir / f"replays/step_{progress.timesteps}/episode_{number}{SUFFIX}"
                env, normalizers = self.evaluator.task.settings, self.evaluator.findings.normalizers
                write_recording(path, str(self.run_dir), env, recording, normalizers)

        with self.stopwatch.timing("eval"):
            played = self.evaluator.evaluate(self.agent.weights(), self.episodes, keep if self.replays else None)
            self.scoreboard.post(progress, scores_of(played))


@dataclass
class SuiteEvaluation:
    """Plays the tasks of `eval.suite`, for the suite/* columns and the results database."""

    evaluator: SuiteEvaluator
    agent: Agent
    scoreboard: Scoreboard
    stopwatch: Stopwatch
    every: int
    run_dir: Path
    results: Results | None  # on rank 0

    def due(self, progress: Progress) -> bool:
        return progress.due(self.every)

    def __call__(self, progress: Progress) -> None:
        with self.stopwatch.timing("eval"):
            played, records = self.evaluator.evaluate(self.agent.weights(), str(self.run_dir), progress.timesteps, True)
            self.scoreboard.post(progress, suite_scores(played))
            if self.results:
                self.results.add(records)


@dataclass
class Forwarding:
    """Gives each row to a sink only after the iteration's other hooks, so that the sink finds their files."""

    logger: MetricsLogger
    sink: Sink

    def due(self, progress: Progress) -> bool:
        return self.logger.has_row_of(progress)

    def __call__(self, progress: Progress) -> None:
        self.sink.write(self.logger.last_row)
