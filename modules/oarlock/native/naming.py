"""The helper's name. The build runs this file by itself, so it imports nothing of Oarlock."""

import zlib
from pathlib import Path


def module_name() -> str:
    """A name that changes with the sources, so that a checkout never loads a helper that was built from older ones."""
    folder = Path(__file__).parent
    sources = sorted([*folder.glob("[a-z]*.h"), *folder.glob("[a-z]*.cc")])  # and no editor's lock files
    return f"_helper_{zlib.crc32(b''.join(source.read_bytes() for source in sources)):08x}"
