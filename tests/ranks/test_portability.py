"""Jobs on a system without the calls that only Linux has."""

import re
from pathlib import Path

import pytest

import jobs
from jobs import QUIET, TINY_PPO

WITHOUT_LINUX = """
import ctypes, os, select

del os.memfd_create, os.pidfd_open, os.sched_getaffinity, select.epoll
find = ctypes.CDLL.__getattr__


def find_others(library, name):
    if name in ("prctl", "tgkill"):
        raise AttributeError(name)
    return find(library, name)


ctypes.CDLL.__getattr__ = find_others
"""


@pytest.mark.slow
def test_a_stuck_worker_is_reported_and_ends_with_its_rank(monkeypatch):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text(WITHOUT_LINUX)
    monkeypatch.setenv("PYTHONPATH", str(Path("site").absolute()), prepend=":")
    typed = "env=toys:Faulty-v0", "+env.kwargs={fault:sleep,at:60}", "env.backend=process", "hang_timeout=3"
    result = jobs.launch(*TINY_PPO, *QUIET, *typed, "run_dir=run", ranks=2, fails=True)
    assert re.search(r"Rank \d on .* made no progress", result.stderr) and "in step" in result.stderr
    assert not jobs.left_behind()
