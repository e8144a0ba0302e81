"""A small process beside each rank, which ends the rank when it falls silent, and so the job.

A thread could not do this while C code holds the GIL, or after the rank was killed. The rank sends JSON lines on
standard input, and its stacks too when it gets SIGUSR2.
"""

import contextlib
import ctypes
import json
import os
import select
import signal
import socket
import sys
import time
from pathlib import Path
from typing import Any

import psutil

from oarlock.core.errors import OarlockError
from oarlock.stores.run_folder import LOG, RunFolder

_TICK = 0.25


def main(rank: int, pid: int, launcher: int | None = None) -> None:
    """`launcher` is the rank's connection to MPICH's mpirun. A rank that ends in order ends this process first."""
    news: dict[str, Any] = {"seconds": float("inf")}
    silence, unread = 0.0, b""
    while os.getppid() == pid:
        if select.select([0], [], [], _TICK)[0]:
            if not (data := os.read(0, 65536)):
                break
            *lines, unread = (unread + data).split(b"\n")
            for line in lines:
                with contextlib.suppress(ValueError):  # stacks, if someone else sent SIGUSR2
                    news |= json.loads(line)
            silence = 0.0
        elif not _paused_with_its_job(pid):
            silence += _TICK  # counted in ticks, so that a suspended job is not late when it wakes
            if silence > news["seconds"]:
                _end(rank, pid, news)
                break
    if launcher is not None:
        # If a library called exit(0), mpirun would end the other ranks and might then report success.
        with contextlib.suppress(OSError):
            os.write(launcher, b"cmd=abort exitcode=1\n")
            os.close(launcher)
    if news.get("owner"):
        with contextlib.suppress(OarlockError, OSError), contextlib.closing(RunFolder(Path(news["folder"]))) as folder:
            if folder.record().get("status") == "running":
                folder.report("failed")


def _paused_with_its_job(pid: int) -> bool:
    """As after Ctrl-Z. A rank that is stopped while its fellows run is stuck."""
    with contextlib.suppress(psutil.Error):
        rank = psutil.Process(pid)
        if rank.status() == psutil.STATUS_STOPPED and (parent := rank.parent()):
            fellows = [process for process in parent.children() if process.cmdline() == rank.cmdline()]
            return all(process.status() == psutil.STATUS_STOPPED for process in fellows)
    return False


def _end(rank: int, pid: int, news: dict[str, Any]) -> None:
    with contextlib.suppress(psutil.Error):
        for child in psutil.Process(pid).children():
            if "oarlock.envs.process_worker" in child.cmdline():  # these print their own stacks
                child.send_signal(signal.SIGUSR2)
    # If another thread took this signal, a stopped main thread would wake and move on before its stack was written.
    if to_thread := getattr(ctypes.CDLL(None), "tgkill", None):
        to_thread(pid, pid, signal.SIGUSR2)
    else:
        os.kill(pid, signal.SIGUSR2)
    os.kill(pid, signal.SIGCONT)
    time.sleep(0.5)
    lines = os.read(0, 1 << 20).decode(errors="replace").splitlines() if select.select([0], [], [], 2)[0] else []
    stacks = "\n".join(line for line in lines if not line.startswith("{")) or "It gave no stack."
    report = (
        f"Rank {rank} on {socket.gethostname()} made no progress for {news['seconds']:g} s, so the job ends. "
        f"If it is only slow, raise hang_timeout.\n{stacks}\n"
    )
    try:
        print(f"Error: {report}", end="", file=sys.stderr, flush=True)
        if "folder" in news:
            with Path(news["folder"], LOG).open("a", encoding="utf-8") as log:
                log.write(f"{time.strftime('%F %T')} ERROR {report}")
    finally:
        time.sleep(0.2)  # the launcher drops output that it has not yet forwarded
        os.kill(pid, signal.SIGKILL)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
