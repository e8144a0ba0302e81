"""Nested dicts and lists of arrays and JSON values, in one checksummed safetensors file."""

import json
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from oarlock.core.errors import OarlockError
from oarlock.core.types import Tree
from oarlock.stores.files import DamagedError, replacing

_ARRAY = "__array__"
_ITEMS = "__items__"  # of a dict whose keys are not all text, as JSON would make them


def write_tree(path: Path, tree: Mapping[str, Tree]) -> None:
    """Write nested dicts and lists of arrays and JSON values to one checksummed safetensors file, atomically."""
    arrays: dict[str, np.ndarray] = {}

    def outline(node: Tree, name: str) -> Any:
        if isinstance(node, Mapping) and not all(isinstance(key, str) for key in node):
            items = enumerate(node.items())
            return {_ITEMS: [[_plain_key(key, name), outline(child, f"{name}/{at}")] for at, (key, child) in items]}
        if isinstance(node, Mapping):
            return {key: outline(child, f"{name}/{key}") for key, child in sorted(node.items())}
        if isinstance(node, list | tuple):
            return [outline(child, f"{name}/{index}") for index, child in enumerate(node)]
        if not hasattr(node, "dtype"):
            if not isinstance(node, str | int | float | None):
                raise OarlockError(
                    f"{name[1:]} is a {type(node).__name__}, and only numbers, text and arrays are saved."
                )
            return node
        # safetensors writes an array's memory as it lies, whatever the strides say.
        array = arrays[name[1:]] = np.asarray(node, order="C")
        return {_ARRAY: name[1:], "checksum": _checksum(array)}

    text = json.dumps(outline(tree, ""))
    with replacing(path) as scratch:
        scratch.touch()
        mode = scratch.stat().st_mode
        try:
            # One metadata entry, because safetensors orders several at random and equal trees should be equal files.
            save_file(arrays, scratch, {"tree": f"{zlib.crc32(text.encode())} {text}"})
        except SafetensorError as error:
            raise OSError(str(error)) from error
        scratch.chmod(mode)  # safetensors would hide the file from the user's group


def read_tree(path: Path, keys: Iterable[str] | None = None) -> dict[str, Tree]:
    """Read a file from `write_tree` and verify its checksums: the whole tree, or only the top-level `keys`.

    Tuples come back as lists.
    """
    try:
        with safe_open(path, "np") as file:

            def fill(node: Any) -> Tree:
                if isinstance(node, list):
                    return [fill(child) for child in node]
                if not isinstance(node, dict):
                    return node
                if _ITEMS in node:
                    return {_hashable(key): fill(child) for key, child in node[_ITEMS]}
                if _ARRAY not in node:
                    return {key: fill(child) for key, child in node.items()}
                array = file.get_tensor(node[_ARRAY])
                if _checksum(array) != node["checksum"]:
                    raise ValueError(f"the checksum of {node[_ARRAY]} is wrong")
                return array

            checksum, text = file.metadata()["tree"].split(" ", 1)
            if zlib.crc32(text.encode()) != int(checksum):
                raise ValueError("the checksum of its index is wrong")
            outline = json.loads(text)
            return {key: fill(outline[key]) for key in (outline if keys is None else keys)}
    except (OSError, SafetensorError, ValueError, LookupError, TypeError) as error:
        raise DamagedError(path, error) from error


def _plain_key(key: Any, name: str) -> Any:
    if isinstance(key, tuple):
        return [_plain_key(each, name) for each in key]
    plain = key.item() if isinstance(key, np.generic) else key
    if not isinstance(plain, str | int | float | None):
        raise OarlockError(f"{name[1:]} has a {type(key).__name__} as a key, where numbers, text and tuples are saved.")
    return plain


def _hashable(key: Any) -> Any:
    return tuple(map(_hashable, key)) if isinstance(key, list) else key


def checksum(tree: Tree) -> int:
    """The CRC-32 of the bytes of all of a pytree's leaves, which tells whether two trees hold the same numbers."""
    import jax

    total = 0
    for leaf in jax.tree.leaves(tree):
        total = zlib.crc32(np.asarray(leaf).tobytes(), total)
    return total


def _checksum(array: np.ndarray) -> int:
    return zlib.crc32(array.reshape(-1).view(np.uint8).data, zlib.crc32(f"{array.dtype}{array.shape}".encode()))
