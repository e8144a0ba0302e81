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


def test_a_folder_that_has_gone_is_no_error():
    cache = Cache(FOLDER, 10**6)
    FOLDER.rmdir()
    with cache.turn("a"):
        cache.write("a", b"content")
    cache.trim()
    assert cache.read("a") is None


@pytest.mark.parametrize("mode", [0o770, 0o707])
def test_a_folder_that_others_can_write_to_is_refused(mode):
    FOLDER.mkdir()
    FOLDER.chmod(mode)
    with pytest.raises(PermissionError, match="other users"):
        Cache(FOLDER, 10**6)


def test_a_turn_waits_for_the_one_before():
    cache, events = Cache(FOLDER, 10**6), []

    def second():
        with cache.turn("a"):
            events.append("second")

    waiting = threading.Thread(target=second)
    with cache.turn("a"):
        waiting.start()
        time.sleep(0.2)
        events.append("first")
    waiting.join()
    assert events == ["first", "second"] and names() == []
