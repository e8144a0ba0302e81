"""The process that steps some of a rank's simulators, at the rank's orders."""

import contextlib
import ctypes
import faulthandler
import json
import os
import signal
import sys
import threading
import traceback
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from oarlock.core.errors import OarlockError
from oarlock.core.plain import from_plain, to_plain
from oarlock.core.settings import build
from oarlock.envs.curriculum import CurriculumSettings, CurriculumTasks
from oarlock.envs.episodes import Plan
from oarlock.envs.settings import EnvSettings
from oarlock.envs.task import Task
from oarlock.envs.vector.process import shared
from oarlock.envs.vector.simulators import Buffers, InProcess

_PR_SET_PDEATHSIG = 1


def main(rank: int, descriptor: int, memory: int, crash_report: int) -> None:
    """Run a worker process, which carries out its rank's orders until the rank hangs up.

    `rank` is the rank's process id. The others are file descriptors: of the connection, of the shared buffers, and of
    the file that takes this process's stack if it crashes.
    """
    _end_with_the_rank()
    if os.getppid() != rank:
        return
    faulthandler.enable(crash_report)
    faulthandler.register(signal.SIGUSR2)  # which the sentinel of a stuck rank sends
    connection = Connection(descriptor)
    with contextlib.suppress(OSError):  # the rank has hung up
        try:
            _serve(connection, memory)
        except BaseException as error:
            report = str(error) if isinstance(error, OarlockError) else traceback.format_exc().rstrip()
            connection.send_bytes(json.dumps([None, report]).encode())


def _end_with_the_rank() -> None:
    """See to it that a stuck worker does not outlive its rank. Only Linux can do so while C code holds the GIL."""

    def wait_for_the_end() -> None:
        os.read(0, 1)  # nothing is written to this pipe, which closes as the rank ends
        os._exit(1)

    if prctl := getattr(ctypes.CDLL(None), "prctl", None):
        prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    else:
        threading.Thread(target=wait_for_the_end, daemon=True).start()


def _serve(connection: Connection, memory: int) -> None:
    setup = json.loads(connection.recv_bytes())
    sys.path[:] = setup["path"]
    try:
        task = Task(build(setup["env"], "env", EnvSettings), setup["home"])
    except OarlockError as error:
        raise OarlockError(
            f"{error}\nWorkers start afresh, so name the module that registers the environment: env=MODULE:ID."
        ) from error
    curriculum = setup["curriculum"] and build(setup["curriculum"], "curriculum", CurriculumSettings)
    tasks = CurriculumTasks(curriculum, task) if curriculum else None
    plan = Plan(task, setup["seed"], tasks, setup["lenient_info"], setup["reductions"])
    buffers = shared(Buffers.zeros(plan, setup["slots"], setup["info_fields"]), memory)
    groups = [InProcess(plan, buffers.view(*share), lambda: connection.send_bytes(b"")) for share in setup["shares"]]
    result: Any = None
    while True:
        connection.send_bytes(json.dumps([result, None]).encode())
        try:
            group, order, *arguments = json.loads(connection.recv_bytes())
        except EOFError:
            break
        result = _carry_out(order, arguments, groups[group], buffers.action.dtype)
    for simulators in groups:
        simulators.close()


def _carry_out(order: str, arguments: list[Any], simulators: InProcess, action_type: np.dtype) -> Any:
    """Call the method that the rank has named. Its arguments and its result are JSON values."""
    match order, arguments:
        case "send", []:
            simulators.send()
            return simulators.wait()
        case "begin", [positions, carried]:
            simulators.begin(positions, from_plain(carried))
        case "replay", [position, actions]:
            return simulators.replay(position, np.array(actions, action_type))
        case "carried", []:
            return to_plain(simulators.carried())
        case "release", []:
            simulators.release()
        case _:
            raise ValueError(f"Unknown order {order}")
    return None


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
