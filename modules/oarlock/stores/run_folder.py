"""The one folder that a job leaves."""

import fcntl
import os
import re
import secrets
import socket
import struct
import sys
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any, Literal

import yaml

from oarlock.core.errors import OarlockError
from oarlock.core.objects import plain_name
from oarlock.stores.files import DamagedError, read_json, write_json

FORMAT = 1
RECORD = "run.json"
CONFIG = "config.yaml"
LOG = "train.log"
HEARTBEAT = "heartbeat"
LOCK = ".lock"
_FRESH_SECONDS = 60  # for which a sign of life from another host counts
_OUTPUTS = ("progress.csv", "progress.jsonl", "tensorboard", "models", "videos", "checkpoints", "sweep.json")
Status = Literal["running", "finished", "stopped", "failed"]


def default_run_dir(env: str, agent: str) -> Path:
    """A new path for a run that was given no `run_dir`: runs/ENV/AGENT/, then the time and a random suffix."""
    env, agent = (re.sub(r"[^\w.-]|^\.", "_", plain_name(name)) for name in (env, agent))
    return Path("runs", env, agent, _new_name())


def default_sweep_dir() -> Path:
    """A new path for a sweep that was given no `run_dir`: runs/sweeps/, then the time and a random suffix."""
    return Path("runs", "sweeps", _new_name())


def _new_name() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"


def short(path: Path) -> Path:
    """A path for messages: relative to the working directory if it lies below that, and otherwise unchanged."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def holds_run(path: Path) -> bool:
    """Whether a folder is a run's, which its run.json shows."""
    return os.path.lexists(path / RECORD)


def read_record(path: Path) -> dict[str, Any]:
    """Read a run's run.json, which records its status and its launches. Without that file, the result is empty."""
    return read_json(path / RECORD, FORMAT) if (path / RECORD).exists() else {}


def read_config(path: Path) -> dict[str, Any]:
    """Read the config.yaml that a run has saved, or raise a `DamagedError`."""
    try:
        config = yaml.load((path / CONFIG).read_bytes(), yaml.CSafeLoader)
        if not (config["agent"]["name"] and config["env"]["id"]):
            raise ValueError("it names no agent or no environment")
    except (OSError, ValueError, LookupError, TypeError, yaml.YAMLError) as error:
        raise DamagedError(path / CONFIG, repr(error)) from error
    return dict(config)


def check_writable(path: Path) -> None:
    """Refuse a `run_dir` unless it, or else its nearest existing parent, is a writable folder."""
    existing = next(folder for folder in (path, *path.absolute().parents) if os.path.lexists(folder))
    if not existing.is_dir():
        raise OarlockError(f"run_dir={path} cannot be used: {existing} is not a folder.")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise OarlockError(f"run_dir={path} cannot be used: {existing} is not writable.")


def check_usable(path: Path, resume: bool) -> None:
    """Refuse a folder that cannot be written or would be overwritten, without touching it."""
    check_writable(path)
    if holds_run(path):
        if not resume:
            raise OarlockError(f"run_dir={path} already holds a run. Choose another, or go on with resume=true.")
        return
    for name in (CONFIG, LOG, *_OUTPUTS):
        if os.path.lexists(path / name):
            raise OarlockError(f"run_dir={path} holds a {name} that a run would overwrite. Choose another folder.")


def _require_no_job_elsewhere(path: Path) -> None:
    """On some cluster file systems a lock holds only within its node, so a job's signs of life count too."""
    record = read_record(path)
    host = (record.get("hosts") or [None])[0]
    if record.get("status") != "running" or host in (None, socket.gethostname()):
        return
    signs = [file.stat().st_mtime for file in (path / HEARTBEAT, path / LOCK) if file.exists()]
    if (age := time.time() - max(signs, default=0)) < _FRESH_SECONDS:
        raise OarlockError(
            f"run_dir={path} is in use by a job on {host}, which was alive {max(age, 0):.0f} s ago. "
            f"If that job has ended, try again in {_FRESH_SECONDS - age:.0f} s."
        )


def _lock(file: IO[str]) -> None:
    """Take a lock of fcntl's kind, which file systems such as GPFS honour across nodes, where flock's is local."""
    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # which fails beside a job of an earlier release
    if sys.platform == "linux":
        fcntl.flock(file, fcntl.LOCK_UN)
        # This form lasts when a user's hook opens and closes the same file, say to copy the folder.
        fcntl.fcntl(file, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0))


class RunFolder:
    """Rank 0's lock on a run folder, and its way to update run.json.

    The lock ends with the process, however that ends.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        _require_no_job_elsewhere(path)
        try:
            path.mkdir(parents=True, exist_ok=True)
            self._lock = (path / LOCK).open("a")
        except OSError as error:
            raise OarlockError(f"run_dir={path} cannot be used: {error.strerror}.") from error
        try:
            if not self._take_lock():
                raise OarlockError(f"run_dir={path} is in use by a job that is still running.")
        except BaseException:
            self._lock.close()
            raise

    def _take_lock(self) -> bool:
        deadline = time.monotonic() + 3  # a job that was just killed may take a moment to let go
        while time.monotonic() < deadline:
            try:
                _lock(self._lock)
                return True
            except (BlockingIOError, PermissionError):
                time.sleep(0.05)
            except OSError as error:
                raise OarlockError(
                    f"run_dir={self.path} cannot be locked ({error.strerror}). Use a file system that supports locks."
                ) from error
        return False

    def record(self) -> dict[str, Any]:
        return read_record(self.path)

    def report(self, status: Status, **facts: Any) -> None:
        now = datetime.now(UTC).isoformat(timespec="seconds")
        write_json(self.path / RECORD, self.record() | {"format": FORMAT, "status": status, "updated": now} | facts)

    def close(self) -> None:
        self._lock.close()
