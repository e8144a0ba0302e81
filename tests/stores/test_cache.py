import os
import threading
import time
from pathlib import Path

import pytest

from oarlock.stores.cache import Cache

FOLDER = Path("cache")


def names():
    return sorted(path.name for path in FOLDER.iterdir())


def test_an_entry_is_read_back_by_another_cache_and_leaves_no_other_file():
    assert Cache(FOLDER, 10**6).read("a") is None
    Cache(FOLDER, 10**6).write("a", b"content")
    assert Cache(FOLDER, 10**6).read("a") == b"content" and names() == ["a"]


@pytest.mark.parametrize("damage", [lambda whole: whole[:-1], lambda whole: b"", lambda whole: whole[:-1] + b"?"])
def test_a_damaged_entry_counts_as_missing(damage):
    cache = Cache(FOLDER, 10**6)
    cache.write("a", b"content")
    (FOLDER / "a").write_bytes(damage((FOLDER / "a").read_bytes()))
    assert cache.read("a") is None


def test_trimming_removes_what_was_used_least_recently():
    cache = Cache(FOLDER, 25_000)
    for age, name in enumerate("cba"):
        cache.write(name, bytes(10_000))
        os.utime(FOLDER / name, (0, 1000 - age))
    cache.read("a")
    cache.trim()
    assert names() == ["a", "c"]


def test_an_entry_over_the_limit_does_not_take_the_older_ones_with_it():
    cache = Cache(FOLDER, 25_000)
    cache.write("small", bytes(10_000))
    os.utime(FOLDER / "small", (0, 0))
    cache.write("huge", bytes(30_000))
    cache.trim()
    assert names() == ["small"]


def test_an_entry_that_others_can_write_to_counts_as_missing():
    cache = Cache(FOLDER, 10**6)
    cache.write("a", b"content")
    (FOLDER / "a").chmod(0o664)
    assert cache.read("a") is None


def test_a_folder_that_has_gone_fails_only_the_writes():
    cache = Cache(FOLDER, 10**6)
    FOLDER.rmdir()
    with cache.first_or_after("a"), pytest.raises(OSError):
        cache.write("a", b"content")
    cache.trim()
    assert cache.read("a") is None


@pytest.mark.parametrize("mode", [0o770, 0o707])
def test_a_folder_that_others_can_write_to_is_refused(mode):
    FOLDER.mkdir()
    FOLDER.chmod(mode)
    with pytest.raises(PermissionError, match="other users"):
        Cache(FOLDER, 10**6)


def test_the_others_wait_for_the_first_and_then_run_together():
    cache, events, together = Cache(FOLDER, 10**6), [], threading.Barrier(2)

    def other():
        with cache.first_or_after("a"):
            together.wait(10)
            events.append("other")

    others = [threading.Thread(target=other) for _ in range(2)]
    with cache.first_or_after("a"):
        for thread in others:
            thread.start()
        time.sleep(0.5)
        events.append("first")
    for thread in others:
        thread.join()
    assert events == ["first", "other", "other"] and names() == []
