"""The one training loop."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, cast

from oarlock.agents.worker import Worker
from oarlock.core.progress import Progress
from oarlock.core.protocols import Agent, Communicator, Hook, Pausing
from oarlock.core.stopwatch import Stopwatch
from oarlock.core.types import Episode
from oarlock.training.checkpointing import Checkpointing
from oarlock.training.curriculum import Curriculum
from oarlock.training.guards import require_finite
from oarlock.training.hooks import Playing
from oarlock.training.journal import Journal


class Stop(Protocol):
    """This rank's wish to save and stop."""

    def __call__(self) -> bool:
        """Whether to stop. The time between two calls counts as a turn."""

    def is_wanted(self) -> bool:
        """Whether to stop, asked at any other moment."""


class Hooks(NamedTuple):
    """What runs at a turn's end. A checkpoint falls before the last kind."""

    users: Sequence[Hook]  # these may change the agent
    checks: Sequence[Hook]  # these may find that the turn should not be saved
    reporting: Sequence[Hook]  # evaluation, the log row, models and videos, which change nothing of training


@dataclass
class Loop:
    agent: Agent
    worker: Worker
    curriculum: Curriculum | None
    journal: Journal
    hooks: Hooks
    checkpointing: Checkpointing
    comm: Communicator
    stopwatch: Stopwatch
    stop: Stop

    def train(self, progress: Progress) -> Progress:
        """Take turns until the run is done, or any rank wants to stop. Either way, it is saved."""
        stopping = self._report(progress, stopping=False) if self.checkpointing.owes_reports else False
        while not progress.done and not stopping:
            steps, stopping = self._learn(progress)
            if self._is_behind:
                progress = progress.paused(steps)
                if stopping or self.checkpointing.due(progress):
                    self.checkpointing.save(progress)
                continue
            if self.hooks.users and progress.after(steps).done:
                self.checkpointing.save(progress.paused(steps), provisional=True)
            progress = progress.after(steps)
            _run(self.hooks.users, progress)
            stopping = self._report(progress, stopping)
        return progress

    @property
    def _is_behind(self) -> bool:
        return bool(getattr(self.agent, "is_behind", False))

    def _learn(self, progress: Progress) -> tuple[int, bool]:
        """Collect and learn, or go on with a turn that has paused. The job's new steps, and whether to stop."""
        agent, worker = self.agent, self.worker
        rollout = None if progress.pending else worker.collect(agent.policy_params(progress), agent.steps_per_turn)
        with self.stopwatch.timing("learn", self.comm):
            if rollout:
                metrics = agent.learn(rollout, progress)
            else:
                metrics = cast(Pausing, agent).catch_up(progress) if self._is_behind else {}
            require_finite(metrics, agent, progress)
            steps, stops = self.comm.host_sum([rollout.valid.sum() if rollout else 0, self.stop()]).tolist()
        episodes: Sequence[Episode] = worker.envs.finished_episodes()
        self.journal.add_turn(metrics, episodes)
        if self.curriculum and rollout:
            self.curriculum.add(episodes)
        return int(steps), stops > 0

    def _report(self, progress: Progress, stopping: bool) -> bool:
        """Run the reporting hooks, with the training saved first, as users' code may crash in them. Whether to stop."""
        playing = any(isinstance(hook, Playing) and hook.due(progress) for hook in self.hooks.reporting)
        _run(() if progress.done else self.hooks.checks, progress)  # finished training is saved in any case
        due = stopping or self.checkpointing.due(progress)
        if due:
            self.checkpointing.save(progress, reported=False)
        elif playing and self.checkpointing.is_worth_it():
            self.checkpointing.save(progress, reported=False, provisional=True)
        _run(self.hooks.checks if progress.done else (), progress)
        _run(self.hooks.reporting, progress)
        if playing and not stopping:  # that may have taken long
            stopping = any(self.comm.gather(self.stop.is_wanted()))
        if stopping or self.checkpointing.owes_reports:
            self.checkpointing.save(progress, provisional=not (due or stopping))
        return stopping


def _run(hooks: Iterable[Hook], progress: Progress) -> None:
    for hook in hooks:
        if hook.due(progress):
            hook(progress)
