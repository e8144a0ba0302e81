"""The one folder that a job leaves."""

import fcntl
import os
import re
import secrets
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

import yaml

from oarlock.core.errors import OarlockError
from oarlock.stores.files import DamagedError, read_json, write_json

FORMAT = 1
RECORD = "run.json"
CONFIG = "config.yaml"
LOG = "train.log"
_OUTPUTS = ("progress.csv", "progress.jsonl", "tensorboard", "models", "videos", "checkpoints", "sweep.json")
Status = Literal["running", "finished", "stopped", "failed"]


def default_run_dir(env: str, agent: str) -> Path:
    env, agent = (re.sub(r"[^\w.-]|^\.", "_", name) for name in (env, agent))
    return Path("runs", env, agent, _new_name())


def default_sweep_dir() -> Path:
    return Path("runs", "sweeps", _new_name())


def _new_name() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"


def short(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def holds_run(path: Path) -> bool:
    return os.path.lexists(path / RECORD)


def read_record(path: Path) -> dict[str, Any]:
    return read_json(path / RECORD, FORMAT) if (path / RECORD).exists() else {}


def read_config(path: Path) -> dict[str, Any]:
    try:
        config = yaml.load((path / CONFIG).read_bytes(), yaml.CSafeLoader)
        if not (config["agent"]["name"] and config["env"]["id"]):
            raise ValueError("it names no agent or no environment")
    except (OSError, ValueError, LookupError, TypeError, yaml.YAMLError) as error:
        raise DamagedError(path / CONFIG, repr(error)) from error
    return dict(config)


def check_writable(path: Path) -> None:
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


class RunFolder:
    """Rank 0's hold on a run folder. The lock ends with the process, however that ends."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            path.mkdir(parents=True, exist_ok=True)
            self._lock = (path / ".lock").open("a")
        except OSError as error:
            raise OarlockError(f"run_dir={path} cannot be used: {error.strerror}.") from error
        deadline = time.monotonic() + 3  # a job that was just killed may take a moment to let go
        while True:
            try:
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return
            except BlockingIOError:
                if time.monotonic() > deadline:
                    self._lock.close()
                    raise OarlockError(f"run_dir={path} is in use by a job that is still running.") from None
                time.sleep(0.05)
            except OSError as error:
                self._lock.close()
                raise OarlockError(
                    f"run_dir={path} cannot be locked ({error.strerror}). Use a file system that supports flock."
                ) from error

    def record(self) -> dict[str, Any]:
        return read_record(self.path)

    def report(self, status: Status, **facts: Any) -> None:
        now = datetime.now(UTC).isoformat(timespec="seconds")
        write_json(self.path / RECORD, self.record() | {"format": FORMAT, "status": status, "updated": now} | facts)

    def close(self) -> None:
        self._lock.close()
