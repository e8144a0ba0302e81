"""Whatever goes wrong on any rank ends the whole job, with one report."""

import contextlib
import errno
import logging
import socket
import traceback
from collections.abc import Iterator
from typing import NamedTuple

from oarlock.core.errors import OarlockError
from oarlock.logs.messages import Messages, messages
from oarlock.ranks.launch import World, join
from oarlock.ranks.solo import Solo
from oarlock.ranks.watchdog import Watchdog

log = logging.getLogger(__name__)


class Launch(NamedTuple):
    """A process's communicator, message handlers and watchdog, which it keeps whichever jobs it then runs."""

    world: World
    messages: Messages
    watchdog: Watchdog


@contextlib.contextmanager
def whole_job(report: bool) -> Iterator[Launch]:
    """Join the MPI job for a block, in which an exception on any rank ends all ranks with one report.

    With `report`, a lone process too shows its failure and exits, instead of raising it.
    """
    with contextlib.closing(Watchdog()) as watchdog:
        with watchdog.joining():
            world = join()
        with messages(world.rank) as held:

            def record(text: str) -> None:
                held.close_file()  # the first rank to know writes the report there, and rank 0 only shows it
                watchdog.reporter.record(text)

            world.on_failure = record
            try:
                yield Launch(world, held, watchdog)
                world.leave()
            except BaseException as error:
                text = _report_of(error, world)
                if not isinstance(world, Solo):
                    world.fail(text)
                log.log(logging.ERROR if report else logging.DEBUG, text)
                with contextlib.suppress(OSError):  # a full disk must not hide the first error
                    world.on_abort()
                if report:
                    raise SystemExit(1) from None
                raise


def _report_of(error: BaseException, world: World) -> str:
    if isinstance(error, OarlockError):
        return str(error)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"The disk is full: {error}. Earlier checkpoints are whole: make room, then use resume=true."
    if isinstance(error, KeyboardInterrupt):
        return "Interrupted."
    return f"Rank {world.team[world.rank]} on {socket.gethostname()} failed.\n{traceback.format_exc().rstrip()}"
