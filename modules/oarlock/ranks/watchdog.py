"""A rank's side of the watch that its sentinel process keeps on it."""

import contextlib
import faulthandler
import json
import math
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from oarlock.core.children import python_child
from oarlock.core.launcher import launched
from oarlock.ranks.exits import watching_exits
from oarlock.ranks.launch import World
from oarlock.ranks.reports import MARKER, Reporter
from oarlock.stores.run_folder import HEARTBEAT, LOG, holds_run

_COMPILING = "/jax/core/compile/backend_compile_duration"


class Watchdog:
    """Starts this rank's sentinel process, and sends it the rank's signs of life.

    From its making on, the rank's death gets a report. Within `guarding`, a rank that falls silent is ended too.
    """

    def __init__(self) -> None:
        ranks, rank = launched()
        self.timeout = self.long_timeout = self._allowed = math.inf
        self._next_beat = 0.0
        self._heartbeat: Path | None = None
        self.reporter = Reporter(_node_marker() if ranks > 1 else None)
        launcher = [int(os.environ["PMI_FD"])] if ranks > 1 and "PMI_FD" in os.environ else []
        arguments = map(str, (rank, os.getpid(), *launcher))
        # The pipe holds the first news before the sentinel exists, so that no kill can come between the two.
        theirs, self._pipe = os.pipe()
        self._had_faulthandler = faulthandler.is_enabled()
        faulthandler.enable(self._pipe)
        faulthandler.register(signal.SIGUSR2, self._pipe)  # writes the stacks even while C code holds the GIL
        with watching_exits(_fellow_processes() if ranks > 1 else ()) as exits:
            self._tell(reporter=vars(self.reporter), exits=exits)
            self._sentinel = python_child(
                "oarlock.ranks.sentinel",
                *arguments,
                light=True,
                stdin=theirs,
                stdout=subprocess.DEVNULL,
                pass_fds=launcher + exits,
            )
        os.close(theirs)

    @contextlib.contextmanager
    def joining(self) -> Iterator[None]:
        """The block in which MPI starts. MPICH exits there if it cannot talk to the launcher, as the report says."""
        self._tell(joining=True)
        try:
            yield
        finally:
            self._tell(joining=False)

    @contextlib.contextmanager
    def guarding(self, world: World, timeout: float) -> Iterator[None]:
        """Watch one job, by the communicator's heartbeats. A timeout of 0 never ends the rank.

        A failure leaves everything as it is, so that its report reaches the job's log.
        """
        self._set_timeout(world, timeout or math.inf)
        world.on_heartbeat = self.beat
        yield
        self.release(world)

    def release(self, world: World) -> None:
        """Stop guarding a job that is over, so that nothing that follows is reported to its folder."""
        self._set_timeout(world, math.inf)
        self._heartbeat = self.reporter.log = self.reporter.folder_marker = None
        self._tell(reporter=vars(self.reporter), owned=None)

    def watch_start(self, run_dir: Path) -> None:
        """If `run_dir` holds a run that is being resumed, have a death reported to the log that it has already."""
        if holds_run(run_dir):
            self.reporter.log = str(run_dir / LOG)
            self._tell(reporter=vars(self.reporter))

    def own_folder(self, run_dir: Path) -> None:
        """Take charge of the run's folder and its heartbeat file, so that this rank's death marks the run as failed.

        Rank 0 calls this, once it holds the folder's lock.
        """
        (run_dir / MARKER).unlink(missing_ok=True)
        self._heartbeat = run_dir / HEARTBEAT
        self._heartbeat.touch()
        self._tell(owned=str(run_dir))
        self.watch_folder(run_dir)

    def watch_folder(self, run_dir: Path) -> None:
        """Send reports to the run's log from now on. Every rank calls this, once rank 0 has begun the folder."""
        self.reporter.log, self.reporter.folder_marker = str(run_dir / LOG), str(run_dir / MARKER)
        self._tell(reporter=vars(self.reporter))

    def beat(self, working: bool = True) -> None:
        """Tell the sentinel that this rank is alive.

        A rank that waits for others is alive, but does not keep the heartbeat file fresh.
        """
        if (now := time.monotonic()) >= self._next_beat:
            self._next_beat = now + min(1.0, self.timeout / 10)
            self._tell(seconds=self._allowed)
            if working and self._heartbeat:
                with contextlib.suppress(OSError):
                    self._heartbeat.touch()

    @contextlib.contextmanager
    def extended_timeout(self) -> Iterator[None]:
        before, self._allowed = self._allowed, self.long_timeout
        self._tell(seconds=self._allowed)
        try:
            yield
        finally:
            self._allowed = before
            self._tell(seconds=before)

    @contextlib.contextmanager
    def excusing_compilation(self) -> Iterator[None]:
        import jax.monitoring

        def began(event: str, value: Any, **_: Any) -> None:
            if event == _COMPILING:
                self._tell(seconds=self.long_timeout)
            else:  # tracing
                self.beat()

        def ended(event: str, duration_secs: float, **_: Any) -> None:
            if event == _COMPILING:
                self._tell(seconds=self._allowed)

        jax.monitoring.register_scalar_listener(began)
        jax.monitoring.register_event_duration_secs_listener(ended)
        try:
            yield
        finally:
            jax.monitoring.unregister_scalar_listener(began)
            jax.monitoring.unregister_event_duration_listener(ended)

    def close(self) -> None:
        faulthandler.unregister(signal.SIGUSR2)
        faulthandler.disable()
        if self._had_faulthandler and sys.__stderr__:
            faulthandler.enable(sys.__stderr__)
        self._sentinel.kill()
        self._sentinel.wait()
        os.close(self._pipe)
        self._pipe = -1

    def _set_timeout(self, world: World, timeout: float) -> None:
        self.timeout = self._allowed = timeout
        self.long_timeout = max(3 * timeout, 600)  # for start-up, compiling and saving, which give no sign of life
        world.longest_wait = self.long_timeout + timeout
        self._tell(seconds=timeout)

    def _tell(self, **news: Any) -> None:
        with contextlib.suppress(OSError):  # training can go on without its sentinel
            os.write(self._pipe, json.dumps(news).encode() + b"\n")


def _fellow_processes() -> set[int]:
    """The ids of the launcher's other children on this node."""
    try:
        return {process.pid for process in psutil.Process(os.getppid()).children()} - {os.getpid()}
    except psutil.Error:
        return set()


def _node_marker() -> str:
    """A path that is the same for the ranks of one launch on this node, which have the same parent."""
    try:
        launch = f"{psutil.Process(os.getppid()).create_time():.0f}"
    except psutil.Error:  # as under srun on a node that hides other users' processes
        launch = "-".join(os.environ.get(name, "") for name in ("SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"))
    return str(Path(tempfile.gettempdir(), f"oarlock-reported-{os.getppid()}-{launch}"))
