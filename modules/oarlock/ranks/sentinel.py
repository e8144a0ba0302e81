"""A small process beside each rank, which reports the rank's death, and ends the rank when it falls silent.

A thread could not do this while C code holds the GIL, or after the rank was killed. The rank sends JSON lines on
standard input, and its stacks too when it crashes or gets SIGUSR2. A rank that ends in order ends this process first.
It imports little, so that it is soon on watch.
"""

import contextlib
import fcntl
import json
import os
import select
import signal
import socket
import struct
import sys
import time
from pathlib import Path
from typing import Any

from oarlock.core.launcher import MATCH_THE_LAUNCHER
from oarlock.ranks.exits import another_ended_first
from oarlock.ranks.reports import Reporter

_TICK = 0.25
_TOUCH_SECONDS = 5
_PIDFD_GET_INFO, _PIDFD_INFO_EXIT = 0xC040FF0B, 8


class Sentinel:
    """Watches one rank from a separate process, to report its death, or to end it if it hangs."""

    def __init__(self, rank: int, pid: int) -> None:
        self._name, self._pid = f"Rank {rank} on {socket.gethostname()}", pid
        self._news: dict[str, Any] = {"seconds": float("inf"), "reporter": {}, "owned": None, "exits": []}
        self._unread = b""
        self._stacks: list[str] = []  # the lines since the last news
        self._next_touch = 0.0

    def watch(self) -> None:
        """Watch the rank until it dies or is ended for its silence, and report that."""
        silence = 0.0
        while os.getppid() == self._pid:
            self._show_that_the_job_lives()
            if select.select([0], [], [], _TICK)[0]:
                if not self._read():
                    break
                silence = 0.0
            elif not _paused_with_its_job(self._pid):
                silence += _TICK  # counted in ticks, so that a suspended job is not late when it wakes
                if silence > self._news["seconds"]:
                    self._end_stuck_rank()
                    return
        self._report_death()

    def mark_run_as_failed(self) -> None:
        if not self._news["owned"]:
            return
        from oarlock.core.errors import OarlockError
        from oarlock.stores.run_folder import RunFolder

        path = Path(self._news["owned"])
        with contextlib.suppress(OarlockError, OSError), contextlib.closing(RunFolder(path)) as folder:
            if folder.record().get("status") == "running":
                folder.report("failed")

    def _read(self, keep_stacks: bool = False) -> bool:
        """Take in what the rank has sent. False once it has hung up. News shows that it outlived earlier stacks."""
        data = os.read(0, 65536)
        *lines, self._unread = (self._unread + data).split(b"\n")
        for line in lines:
            try:
                self._news |= json.loads(line)
                if not keep_stacks:
                    self._stacks.clear()
            except ValueError:
                self._stacks.append(line.decode(errors="replace"))
        return bool(data)

    def _read_the_rest(self) -> str:
        """The stacks that the rank has sent."""
        while select.select([0], [], [], 0)[0] and self._read(keep_stacks=True):
            pass
        return "\n".join(line for line in self._stacks if line and not line.startswith("Extension modules"))

    def _report_death(self) -> None:
        stacks = self._read_the_rest()
        status = self._exit_status()
        if status is None:
            cause = "crashed" if stacks else "was killed, or left without a word"
        elif status >= 0 and self._news.get("joining"):
            cause = f"exited with status {status} while MPI was starting"
        elif status >= 0:
            cause = f"exited with status {status} in the middle of its work, as os._exit or a library's exit() does"
        else:
            cause = f"died of signal {-status} ({signal.strsignal(-status)})"
        hint = " It may have run out of memory, or been ended from outside." * (status in (None, -9) and not stacks)
        if not stacks and another_ended_first(self._news["exits"]):
            Reporter(**self._news["reporter"]).give_way()
            hint = " Another process of its launcher had ended just before it, which may be the cause."
        if self._news.get("joining") and status not in (-signal.SIGKILL, -signal.SIGTERM):
            hint += f" The launcher and mpi4py's library may come from different MPIs. {MATCH_THE_LAUNCHER}"
        self._publish(f"{self._name} {cause}, so the job ends.{hint}\n{stacks}".rstrip())

    def _exit_status(self) -> int | None:
        """The dead rank's status, or minus its signal, where Linux tells that to a process that is not its parent."""
        with contextlib.suppress(OSError, IndexError):  # until the launcher has collected it
            return os.waitstatus_to_exitcode(int(Path(f"/proc/{self._pid}/stat").read_text().split()[-1]))
        with contextlib.suppress(OSError, ValueError):  # after that, from Linux 6.15 on
            _, pidfd, *_ = self._news["exits"]
            answer = fcntl.ioctl(pidfd, _PIDFD_GET_INFO, struct.pack("Q56x", _PIDFD_INFO_EXIT))
            known, status = struct.unpack("Q52xi", answer)
            if known & _PIDFD_INFO_EXIT:
                return os.waitstatus_to_exitcode(status)
        return None

    def _end_stuck_rank(self) -> None:
        seconds = self._news["seconds"]
        try:
            _ask_for_stacks(self._pid)
            time.sleep(0.5)
            select.select([0], [], [], 2)
            self._publish(
                f"{self._name} made no progress for {seconds:g} s, so the job ends. "
                "If it is only slow, raise hang_timeout.\n" + (self._read_the_rest() or "It gave no stack.")
            )
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)

    def _publish(self, report: str) -> None:
        Reporter(**self._news["reporter"]).publish(report)
        time.sleep(0.2)  # the launcher drops output that it has not yet forwarded

    def _show_that_the_job_lives(self) -> None:
        """To other hosts, also while the rank compiles or saves, and so leaves the heartbeat file alone."""
        if self._news["owned"] and time.monotonic() > self._next_touch:
            self._next_touch = time.monotonic() + _TOUCH_SECONDS
            with contextlib.suppress(OSError):
                os.utime(Path(self._news["owned"], ".lock"))


def _paused_with_its_job(pid: int) -> bool:
    """Whether the whole job is stopped, as after Ctrl-Z. A rank that is stopped while its fellows run is stuck."""
    import psutil

    with contextlib.suppress(psutil.Error):
        rank = psutil.Process(pid)
        if rank.status() == psutil.STATUS_STOPPED and (parent := rank.parent()):
            fellows = [process for process in parent.children() if process.cmdline() == rank.cmdline()]
            return all(process.status() == psutil.STATUS_STOPPED for process in fellows)
    return False


def _ask_for_stacks(pid: int) -> None:
    import ctypes

    import psutil

    with contextlib.suppress(psutil.Error):
        for child in psutil.Process(pid).children():
            if "oarlock.envs.vector.process_worker" in child.cmdline():  # these print their own stacks
                child.send_signal(signal.SIGUSR2)
    # If another thread took this signal, a stopped main thread would wake and move on before its stack was written.
    if to_thread := getattr(ctypes.CDLL(None), "tgkill", None):
        to_thread(pid, pid, signal.SIGUSR2)
    else:
        os.kill(pid, signal.SIGUSR2)
    os.kill(pid, signal.SIGCONT)


def main(rank: int, pid: int, launcher: int | None = None) -> None:
    """Run the sentinel of the rank whose process id is `pid`. `launcher` is the rank's connection to MPICH's mpirun."""
    sentinel = Sentinel(rank, pid)
    sentinel.watch()
    if launcher is not None:
        # If a library called exit(0), mpirun would end the other ranks and might then report success.
        with contextlib.suppress(OSError):
            os.write(launcher, b"cmd=abort exitcode=1\n")
            os.close(launcher)
    sentinel.mark_run_as_failed()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
