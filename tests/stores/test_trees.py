import json
from pathlib import Path

import numpy as np
import pytest

import oarlock
from oarlock import OarlockError
from oarlock.stores.trees import read_tree, write_tree

FACTS = {"format": 1, "agent": "ppo", "env": {}, "seed": 0, "timesteps": 1, "scores": {}}
FILE = Path("tree.safetensors")


def test_a_tree_comes_back_whole():
    matrix = np.arange(6.0).reshape(2, 3)
    tree = {
        "a": {"turned": matrix.T, "strided": matrix[:, 1], "none": {}},
        "b": [np.float32(2), np.zeros(0, bool), 0.1],
    }
    write_tree(FILE, tree)
    np.testing.assert_equal(read_tree(FILE), tree)
    assert read_tree(FILE, ["b"]).keys() == {"b"}


@pytest.mark.parametrize(
    "damage",
    [lambda b: b[:-1] + b"\1", lambda b: b[:-4], lambda b: b"", lambda b: b.replace(b"12345", b"12346")],
    ids=["array", "truncated", "empty", "number"],
)
def test_damage_is_noticed(damage):
    write_tree(FILE, {"array": np.zeros(4), "number": 12345})
    FILE.write_bytes(damage(FILE.read_bytes()))
    with pytest.raises(OarlockError, match="damaged"):
        read_tree(FILE)


@pytest.mark.parametrize(
    ("card", "message"),
    [
        ({"format": 99}, "format 99, newer"),
        ({"format": 1}, "damaged"),
        (FACTS | {"policy": {"_target_": "os.mkdir", "path": "made"}}, "must name a dataclass"),
    ],
)
def test_a_model_that_cannot_be_used_is_refused(card, message):
    Path("policy.json").write_text(json.dumps(card))
    with pytest.raises(OarlockError, match=message):
        oarlock.load_policy(".")
    assert not Path("made").exists()


def test_keys_that_are_not_text_come_back_as_they_were():
    counts = {3: np.ones(1), "3": 2, (np.int64(1), (0.5, "a")): 4}
    write_tree(Path("tree"), {"counts": counts})
    assert list(read_tree(Path("tree"))["counts"].items()) == list(counts.items())


def test_a_key_that_cannot_be_saved_is_named():
    with pytest.raises(OarlockError, match="counts has a bytes as a key"):
        write_tree(Path("tree"), {"counts": {b"a": 1}})
