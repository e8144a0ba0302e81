"""Whatever goes wrong on any rank ends the whole job, with one report."""

import contextlib
import errno
import logging
import socket
import traceback
from collections.abc import Iterator

from oarlock.core.errors import OarlockError
from oarlock.logs.messages import Messages, messages
from oarlock.ranks.launch import World, join
from oarlock.ranks.solo import Solo

log = logging.getLogger(__name__)


@contextlib.contextmanager
def whole_job(report: bool) -> Iterator[tuple[World, Messages]]:
    """Join the job. With `report`, a lone process too shows its failure and exits, instead of raising it."""
    world = join()
    with messages(world.rank) as held:
        try:
            yield world, held
        except BaseException as error:
            if isinstance(error, OarlockError):
                text = str(error)
            elif isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                text = f"The disk is full: {error}. Earlier checkpoints are whole: make room, then use resume=true."
            elif isinstance(error, KeyboardInterrupt):
                text = "Interrupted."
            else:
                place = f"Rank {world.team[world.rank]} on {socket.gethostname()}"
                text = f"{place} failed.\n{traceback.format_exc().rstrip()}"
            if not isinstance(world, Solo):
                world.fail(text)
            log.log(logging.ERROR if report else logging.DEBUG, text)
            with contextlib.suppress(OSError):  # a full disk must not hide the first error
                world.on_abort()
            if report:
                raise SystemExit(1) from None
            raise
