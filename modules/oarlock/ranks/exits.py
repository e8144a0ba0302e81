"""Which of a node's ranks ended first.

A launcher kills the other ranks within milliseconds of a death, so the sentinel that wakes first may be a bystander's.
Linux knows the true order: an epoll lists its descriptors as they became ready, however late it is asked.
"""

import contextlib
import os
import select
from collections.abc import Iterable, Iterator


@contextlib.contextmanager
def watching_exits(others: Iterable[int]) -> Iterator[list[int]]:
    """Watch for the exits of this process and the `others`, and yield the descriptors for the sentinel to inherit.

    They are an epoll, this rank's pidfd, and those of the `others`.

    There are none on a system without pidfds.
    """
    with contextlib.ExitStack() as opened:
        descriptors: list[int] = []
        with contextlib.suppress(OSError, AttributeError):
            exits = opened.enter_context(select.epoll())
            descriptors.append(exits.fileno())
            for pid in (os.getpid(), *others):
                with contextlib.suppress(ProcessLookupError):
                    descriptors.append(os.pidfd_open(pid))
                    opened.callback(os.close, descriptors[-1])
                    exits.register(descriptors[-1], select.EPOLLIN)
        yield descriptors


def another_ended_first(descriptors: list[int]) -> bool:
    """Whether another of the node's ranks ended before this one.

    The sentinel calls this, with the descriptors that it inherited from `watching_exits`.
    """
    if len(descriptors) < 3:
        return False
    exits, own, *_ = descriptors
    with select.epoll.fromfd(exits) as epoll:
        return any(first != own for first, _ in epoll.poll(timeout=0, maxevents=1))
