"""Which of a node's ranks ended first.

A launcher kills the other ranks within milliseconds of a death, so the sentinel that wakes first may be a bystander's.
Linux knows the true order: an epoll lists its descriptors as they became ready, however late it is asked.
"""

import contextlib
import os
import select
from collections.abc import Iterator


@contextlib.contextmanager
def watching_exits(ranks: int) -> Iterator[list[int]]:
    """Descriptors for the sentinel to inherit: an epoll, this rank's pidfd, and those of its launcher's other children.

    There are none on a system without pidfds.
    """
    import psutil

    with contextlib.ExitStack() as opened:
        descriptors: list[int] = []
        with contextlib.suppress(OSError, AttributeError, psutil.Error):
            fellows = psutil.Process(os.getppid()).children() if ranks > 1 else []
            others = {fellow.pid for fellow in fellows} - {os.getpid()}
            exits = opened.enter_context(select.epoll())
            descriptors.append(exits.fileno())
            for pid in (os.getpid(), *others):
                with contextlib.suppress(ProcessLookupError):
                    descriptors.append(os.pidfd_open(pid))
                    opened.callback(os.close, descriptors[-1])
                    exits.register(descriptors[-1], select.EPOLLIN)
        yield descriptors


def another_ended_first(descriptors: list[int]) -> bool:
    """In the sentinel, with what it inherited from `watching_exits`."""
    if len(descriptors) < 3:
        return False
    exits, own, *_ = descriptors
    with select.epoll.fromfd(exits) as epoll:
        return any(first != own for first, _ in epoll.poll(timeout=0, maxevents=1))
