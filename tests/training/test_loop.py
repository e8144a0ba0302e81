"""The training loop with a fake agent, which shows what happens in which order. Each iteration has 4 steps."""

from threading import Event
from types import SimpleNamespace

import numpy as np
import pytest

from oarlock import OarlockError
from oarlock.core.progress import Progress
from oarlock.core.protocols import AgentDefaults
from oarlock.core.stopwatch import Stopwatch
from oarlock.ranks.solo import Solo
from oarlock.training.loop import Hooks, Loop


class FakeAgent(AgentDefaults):
    """Its one weight counts the iterations that it has learned from."""

    steps_per_turn = 2

    def __init__(self, events, pauses, loss):
        self.events, self.pauses, self.loss, self.version, self.owed = events, pauses, loss, 0, 0

    def policy_params(self, progress):
        return self.weights()

    def weights(self):
        return {"version": self.version}

    def learn(self, rollout, progress):
        self.events.append(f"learn at {progress.timesteps}")
        self.version, self.owed = self.version + 1, self.pauses
        return {"loss": self.loss}

    @property
    def is_behind(self):
        return self.owed > 0

    def catch_up(self, progress):
        self.events.append("catch up")
        self.owed -= 1
        return {}


class FakeCheckpointing:
    owes_reports = False

    def __init__(self, events, every):
        self.events, self.every = events, every

    def due(self, progress):
        return progress.due(self.every)

    def save(self, progress, reported=True, provisional=False):
        what = "pause" if progress.pending else "report" if self.owes_reports else "training"
        self.events.append(f"save the {what}")
        self.owes_reports = not reported


class FakeHook:
    def __init__(self, events, name, every):
        self.events, self.name, self.every = events, name, every

    def due(self, progress):
        return progress.passed(self.every)

    def __call__(self, progress):
        self.events.append(f"{self.name} at {progress.timesteps}")


def train(steps, events=None, pauses=0, loss=0.0, save_every=0, report_every=0, hook_every=0, stop=False):
    """What the loop does, as a list of events, and where it ends."""
    events = [] if events is None else events

    def collect(params, steps):
        events.append(f"collect with version {params['version']}")
        return SimpleNamespace(valid=np.ones((steps, 2), bool))

    users = [FakeHook(events, "hook", hook_every)] if hook_every else []
    loop = Loop(
        agent=FakeAgent(events, pauses, loss),
        collector=SimpleNamespace(collect=collect, envs=SimpleNamespace(finished_episodes=list)),
        curriculum=None,
        logger=SimpleNamespace(add_iteration=lambda metrics, episodes: None),
        hooks=Hooks(users, checks=[], reporting=[FakeHook(events, "report", report_every)], ending=Event()),
        checkpointing=FakeCheckpointing(events, save_every),
        comm=Solo(),
        stopwatch=Stopwatch(),
        stop=lambda: stop,
    )
    return events, loop.train(Progress(steps, steps))


def test_each_rollout_is_collected_with_the_newest_weights():
    events, _ = train(8)
    assert events[:4] == ["collect with version 0", "learn at 0", "collect with version 1", "learn at 4"]


def test_a_run_ends_with_the_iteration_that_reaches_its_steps():
    _, progress = train(9)
    assert (progress.timesteps, progress.iterations, progress.done) == (12, 3, True)


def test_periodic_work_happens_after_the_iteration_that_reaches_its_period():
    events, _ = train(20, report_every=10)
    assert [event for event in events if event.startswith("report")] == ["report at 12", "report at 20"]


def test_training_is_saved_before_it_is_reported():
    events, _ = train(4, report_every=4)
    assert events[2:] == ["save the training", "report at 4", "save the report"]


def test_users_hooks_run_before_the_checkpoint_as_they_may_change_the_agent():
    events, _ = train(8, hook_every=4, save_every=4)
    assert events[2:4] == ["hook at 4", "save the training"]


def test_finished_training_is_safe_before_users_hooks_can_crash():
    events, _ = train(4, hook_every=4)
    assert events[2:4] == ["save the pause", "hook at 4"]


def test_a_stop_saves_the_iteration_and_starts_no_other():
    events, progress = train(100, stop=True)
    assert events[2:] == ["save the training", "save the report"] and progress.timesteps == 4


def test_an_agent_that_is_behind_catches_up_before_anything_is_collected():
    events, progress = train(8, pauses=2)
    assert events[1:5] == ["learn at 0", "catch up", "catch up", "collect with version 1"] and progress.timesteps == 8


def test_a_diverged_iteration_is_never_saved():
    events = []
    with pytest.raises(OarlockError, match="loss became nan"):
        train(4, events, loss=np.nan)
    assert events == ["collect with version 0", "learn at 0"]
