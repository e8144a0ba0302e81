"""The hooks that evaluate, and the one that passes rows on."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from oarlock.core.progress import Progress
from oarlock.core.protocols import Agent, Hook, Sink
from oarlock.core.stopwatch import Stopwatch
from oarlock.stores.results import Results
from oarlock.training.evaluation import Evaluator, scores_of
from oarlock.training.journal import Journal
from oarlock.training.sharing import Sharing
from oarlock.training.suites import SuiteEvaluator, suite_scores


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
    evaluator: Evaluator
    agent: Agent
    journal: Journal
    stopwatch: Stopwatch
    every: int
    episodes: int

    def due(self, progress: Progress) -> bool:
        return progress.due(self.every)

    def __call__(self, progress: Progress) -> None:
        with self.stopwatch.timing("eval"):
            self.journal.add_scores(scores_of(self.evaluator.evaluate(self.agent.weights(), self.episodes)))


@dataclass
class SuiteEvaluation:
    evaluator: SuiteEvaluator
    agent: Agent
    journal: Journal
    stopwatch: Stopwatch
    every: int
    run_dir: Path
    results: Results | None  # on rank 0

    def due(self, progress: Progress) -> bool:
        return progress.due(self.every)

    def __call__(self, progress: Progress) -> None:
        with self.stopwatch.timing("eval"):
            played, records = self.evaluator.evaluate(self.agent.weights(), str(self.run_dir), progress.timesteps, True)
            self.journal.add_scores(suite_scores(played))
            if self.results:
                self.results.add(records)


@dataclass
class Forwarding:
    """Gives each row to a sink only after the turn's other hooks, so that the sink finds their files."""

    journal: Journal
    sink: Sink

    def due(self, progress: Progress) -> bool:
        return self.journal.has_row_of(progress)

    def __call__(self, progress: Progress) -> None:
        self.sink.write(self.journal.last_row)
