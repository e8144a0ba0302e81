"""The one training loop."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from threading import Event
from typing import NamedTuple, Protocol

from oarlock.core.progress import Progress
from oarlock.core.protocols import Agent, Communicator, Hook
from oarlock.core.stopwatch import Stopwatch
from oarlock.core.types import Episode
from oarlock.rollout.collector import Collector
from oarlock.training.checkpointing import Checkpointing
from oarlock.training.curriculum import Curriculum
from oarlock.training.guards import require_finite
from oarlock.training.hooks.evaluation import Playing
from oarlock.training.metrics import MetricsLogger


class Stop(Protocol):
    """Tells the loop whether this rank wants to save and stop."""

    def __call__(self) -> bool:
        """Whether to stop. The time between two calls counts as an iteration."""

    def is_wanted(self) -> bool:
        """Whether to stop, asked at any other moment."""


class Hooks(NamedTuple):
    """What runs at an iteration's end. A checkpoint falls before the last kind."""

    users: Sequence[Hook]  # these may change the agent
    checks: Sequence[Hook]  # these may find that the iteration should not be saved
    reporting: Sequence[Hook]  # evaluation, the log row, models and videos, which change nothing of training
    ending: Event  # which a user's hook sets to make this iteration the last


@dataclass
class Loop:
    """Collect, learn, report, and save: the same loop for every agent."""

    agent: Agent
    collector: Collector
    curriculum: Curriculum | None
    logger: MetricsLogger
    hooks: Hooks
    checkpointing: Checkpointing
    comm: Communicator
    stopwatch: Stopwatch
    stop: Stop

    def train(self, progress: Progress) -> Progress:
        """Run iterations until the run is done, or any rank wants to stop. Either way, it is saved."""
        stopping = self._report(progress, stopping=False) if self.checkpointing.owes_reports else False
        while not progress.done and not stopping:
            steps, stopping = self._learn(progress)
            if self.agent.is_behind:
                progress = progress.paused(steps)
                if stopping or self.checkpointing.due(progress):
                    self.checkpointing.save(progress)
                continue
            if self.hooks.users and progress.after(steps).done:
                self.checkpointing.save(progress.paused(steps), provisional=True)
            progress = self._run_users_hooks(progress.after(steps))
            stopping = self._report(progress, stopping)
        return progress

    def _learn(self, progress: Progress) -> tuple[int, bool]:
        """Collect and learn, or go on with an iteration that has paused. The job's new steps, and whether to stop."""
        agent, collector = self.agent, self.collector
        rollout = None if progress.pending else collector.collect(agent.policy_params(progress), agent.steps_per_turn)
        with self.stopwatch.timing("learn", self.comm):
            if rollout:
                metrics = agent.learn(rollout, progress)
            elif agent.is_behind:
                metrics = agent.catch_up(progress)
            else:  # only the users' hooks were still to run
                metrics = {}
            require_finite(metrics, agent, progress)
            steps, stops = self.comm.host_sum([int(rollout.valid.sum()) if rollout else 0, self.stop()]).tolist()
        self.comm.heartbeat()  # a run that learns from a dataset has no environments to give one
        episodes: Sequence[Episode] = collector.envs.finished_episodes()
        self.logger.add_iteration(metrics, episodes)
        if self.curriculum and rollout:
            self.curriculum.add(episodes, progress.timesteps + int(steps))
        return int(steps), stops > 0

    def _run_users_hooks(self, progress: Progress) -> Progress:
        """Run them, and return the progress, which is done if a hook on any rank has ended the run."""
        _run(self.hooks.users, progress)
        if self.hooks.users and self.comm.host_sum([self.hooks.ending.is_set()])[0] and not progress.done:
            return replace(progress, ended_early=True)
        return progress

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
