"""The process that steps some of a rank's simulators, at the rank's orders."""

import contextlib
import ctypes
import faulthandler
import json
import os
import signal
import sys
import traceback
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from oarlock.core.errors import OarlockError
from oarlock.core.plain import from_plain, to_plain
from oarlock.core.settings import build
from oarlock.envs.episodes import Plan
from oarlock.envs.lessons import CurriculumSettings, Lessons
from oarlock.envs.process import shared
from oarlock.envs.settings import EnvSettings
from oarlock.envs.simulators import Buffers, InProcess
from oarlock.envs.task import Task

_PR_SET_PDEATHSIG = 1


def main(rank: int, descriptor: int, memory: int, crash_report: int) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # a stuck worker must not outlive its rank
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
    plan = Plan(task, setup["seed"], Lessons(curriculum, task) if curriculum else None, setup["lenient_info"])
    buffers = shared(Buffers.zeros(plan, setup["slots"], setup["info_fields"]), memory)
    groups = [InProcess(plan, buffers.view(*share), lambda: connection.send_bytes(b"")) for share in setup["shares"]]
    result: Any = None
    while True:
        connection.send_bytes(json.dumps([result, None]).encode())
        try:
            group, order, *arguments = json.loads(connection.recv_bytes())
        except EOFError:
            break
        if order == "replay":
            arguments[1] = np.array(arguments[1], buffers.action.dtype)
        elif order == "begin":
            arguments[1] = from_plain(arguments[1])
        result = getattr(groups[group], order)(*arguments)
        if order == "send":
            result = groups[group].wait()
        elif order == "carried":
            result = to_plain(result)
    for simulators in groups:
        simulators.close()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
