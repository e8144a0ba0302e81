"""When a checkpoint is saved, and what goes into it: the states of the agent, the environments and the hooks."""

import functools
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from oarlock.core.errors import OarlockError
from oarlock.core.progress import Progress
from oarlock.core.protocols import Communicator, Stateful
from oarlock.core.stopwatch import Stopwatch
from oarlock.core.types import State, Tree
from oarlock.stores.checkpoints import Checkpoints, Loaded
from oarlock.training.hooks.models import Models
from oarlock.training.metrics import MetricsLogger
from oarlock.training.sharing import Sharing

LOGGER = "journal"  # the metrics logger's name in checkpoints

_QUICK_SECONDS = 0.25  # a save that takes no longer is always worth making
_MOST_TIME_SHARE = 0.02  # that slower saves may take, beyond those that the settings ask for


@dataclass
class Checkpointing:
    """Saves an iteration before it is evaluated, logged and filmed, and notes in the checkpoint when that is done.

    A provisional checkpoint is one that no setting asked for. It guards against a crash in users' code, does not
    count towards `keep`, and gives way to the next checkpoint.
    """

    store: Checkpoints
    stateful: dict[str, Stateful]  # by their names in a checkpoint
    logger: MetricsLogger
    models: Models
    sharing: Sharing
    comm: Communicator
    stopwatch: Stopwatch
    extended_timeout: Callable[[], AbstractContextManager]  # tells the watchdog that a silence is expected
    every: int
    keep: int
    with_replay: bool
    owes_reports: bool = field(default=False, init=False)  # for the iteration of the newest checkpoint
    _saved_at: tuple[int, int] | None = field(default=None, init=False)
    _last_save: tuple[float, float] = field(default=(0.0, 0.0), init=False)  # when it began and ended

    def due(self, progress: Progress) -> bool:
        return self.every > 0 if progress.pending else progress.due(self.every)

    def is_worth_it(self) -> bool:
        """A collective: whether a provisional checkpoint would cost little."""
        began, ended = self._last_save
        cheap = ended - began <= max(_QUICK_SECONDS, _MOST_TIME_SHARE * (time.monotonic() - ended))
        return self.every > 0 and self.comm.gather(cheap)[0]

    def save(self, progress: Progress, reported: bool = True, provisional: bool = False) -> None:
        """Save a checkpoint of the run at `progress`. It is a collective.

        If this iteration has a checkpoint already, only what its reports have changed is added.
        """
        position, began = (progress.timesteps, progress.pauses), time.monotonic()
        notes = {"reported": reported, "provisional": provisional}
        with self.stopwatch.timing("checkpoint"), self.extended_timeout():
            if position != self._saved_at:
                self.sharing.pool_findings()
                add_model = functools.partial(self.models.save, progress=progress)
                self.store.save(progress.timesteps, self._state(progress), self.keep, add_model, progress.pauses, notes)
                self._last_save = began, time.monotonic()
            elif reported:
                if self.logger.has_row_of(progress):
                    notes[LOGGER] = self.logger.state().shared
                add_scores = functools.partial(self.models.save_card, progress=progress)
                self.store.amend(progress.timesteps, notes, self.keep, add_scores)
        self._saved_at, self.owes_reports = position, not reported

    def restore(self, loaded: Loaded) -> Progress:
        """Restore everything that a checkpoint holds, and return the progress as it was saved. It is a collective."""
        state, notes = loaded
        shared = state.shared | ({LOGGER: notes[LOGGER]} if LOGGER in notes else {})
        for name, owner in self.stateful.items():
            if name in shared:  # a user's hook may have joined since
                owner.restore(State(shared, state.slots).nested(name))
        self.sharing.pool_findings()  # for the models that are saved before any other call of it
        progress = Progress.from_checkpoint(shared["progress"])
        self._saved_at, self.owes_reports = (progress.timesteps, progress.pauses), not notes.get("reported", True)
        return progress

    def _state(self, progress: Progress) -> State:
        states = {name: owner.state() for name, owner in self.stateful.items()}
        for name, state in states.items():
            if not isinstance(state, State):
                raise OarlockError(f"The state() of the {name} must return an oarlock.extend.State, not {state!r:.80}.")
        shared = {name: self._kept(state.shared) for name, state in states.items()}
        by_slot = {name: [self._kept(slot) for slot in state.slots] for name, state in states.items() if state.slots}
        slots = [dict(zip(by_slot, slot, strict=True)) for slot in zip(*by_slot.values(), strict=True)]
        return State(shared | {"progress": progress.to_checkpoint()}, slots)

    def _kept(self, tree: Tree) -> Tree:
        if self.with_replay or not isinstance(tree, dict):
            return tree
        return {name: value for name, value in tree.items() if name != "replay"}
