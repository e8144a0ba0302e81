"""Reasons to save and stop. This module imports little, because SIGUSR1 kills a rank that has no handler yet."""

import contextlib
import math
import shlex
import signal
import sys
import threading
import time
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

SIGNALS = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)


class _Signalled(NamedTuple):
    """A signal that an earlier call of `oarlock.train` took, so that the program itself never saw it."""

    number: int
    run_dir: str | None
    statement: CodeType | None  # the script, or the notebook's cell, that made the call


_signalled: list[_Signalled] = []  # at most one


class StopRequest:
    """Tells whether this rank wants to save and stop, because of a signal or `max_minutes`.

    It is asked once per iteration, and the loop pools the ranks' answers.
    """

    def __init__(self) -> None:
        self.max_seconds = math.inf
        self.signal_number: int | None = None
        self.run_dir: str | None = None
        self._began = time.monotonic()
        self._signalled_at: float | None = None
        self._asked_at: float | None = None
        self._longest_iteration = 0.0

    def __call__(self) -> bool:
        now = time.monotonic()
        self._longest_iteration = max(self._longest_iteration, now - (self._asked_at or now))
        self._asked_at = now
        return self.is_wanted()

    def is_wanted(self) -> bool:
        """Whether to stop now. Unlike a call, it does not count the time since the last one as an iteration."""
        # Going on takes this iteration's hooks, another iteration with its hooks, and a checkpoint.
        reserve = 2 * self._longest_iteration + min(60, 0.1 * self.max_seconds)
        return self._signalled_at is not None or time.monotonic() - self._began + reserve > self.max_seconds

    def between_jobs(self) -> bool:
        """Whether to stop, between two jobs of a sweep. The next job's start-up does not count as an iteration."""
        self._asked_at = None
        return self.is_wanted()

    def earlier_signal(self, run_dir: str) -> str | None:
        """The name of a signal that stopped an earlier run of this program, if it keeps this one from starting.

        SIGTERM always does. Another signal is forgotten once the program resumes the run that it stopped, or a
        notebook moves on to another cell.
        """
        self.run_dir = run_dir
        for number, stopped, statement in _signalled:
            if number == signal.SIGTERM or (stopped != run_dir and statement is _top_level_code()):
                return signal.Signals(number).name
        _signalled.clear()
        return None

    def on_signal(self, number: int, _: Any) -> None:
        now = time.monotonic()
        if self._signalled_at is None:
            self._signalled_at, self.signal_number = now, number
        elif number == signal.SIGINT and now > self._signalled_at + 1:
            raise KeyboardInterrupt  # a second Ctrl-C does not wait


@contextlib.contextmanager
def listening(until_exit: bool) -> Iterator[StopRequest]:
    """Within the block, turn SIGUSR1, SIGTERM and SIGINT into a `StopRequest`, which is yielded.

    With `until_exit`, a signal that comes after the block is ignored instead of spoiling the exit status.
    """
    request = StopRequest()
    numbers = SIGNALS if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, request.on_signal) for number in numbers}
    try:
        yield request
    finally:
        if request.signal_number and not until_exit:
            _signalled[:] = [_Signalled(request.signal_number, request.run_dir, _top_level_code())]
        for number, handler in before.items():
            signal.signal(number, signal.SIG_IGN if until_exit else handler or signal.SIG_DFL)


def _top_level_code() -> CodeType | None:
    frame: Any = sys._getframe()
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return frame.f_code if frame else None


def resume_command(ranks: int, command: list[str]) -> str:
    """The shell command that resumes a stopped run or sweep on `ranks` ranks."""
    return shlex.join([*(["mpirun", "-n", str(ranks)] if ranks > 1 else []), *command, "resume=true"])
