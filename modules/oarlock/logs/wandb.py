"""Weights & Biases. Its client runs in a process of its own, where it can neither stall training nor end it."""

import contextlib
import json
import logging
import queue
import subprocess
import threading
from pathlib import Path
from typing import Any

from oarlock.core.children import python_child
from oarlock.core.protocols import Row

log = logging.getLogger(__name__)


class WandB:
    def __init__(self, run_dir: Path, init: dict[str, Any], config: dict[str, Any], finish_seconds: float) -> None:
        self._home, self._finish_seconds = run_dir / "wandb", finish_seconds
        self._home.mkdir(exist_ok=True)
        folders = {"WANDB_CACHE_DIR": str(self._home / "cache"), "WANDB_DATA_DIR": str(self._home / "data")}
        with (self._home / "client.log").open("a") as output:
            self._client = python_child(
                "oarlock.logs.wandb_client",
                "log",
                str(run_dir),
                str(finish_seconds),
                env=folders | {"WANDB_ERROR_REPORTING": "false"},
                stdout=output,
                stderr=output,
            )
        self._warned = False
        self._unsent: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._unsent.put({"init": init, "config": config})
        threading.Thread(target=self._send, daemon=True).start()

    def write(self, row: Row) -> None:
        self._unsent.put({"row": dict(row)})
        if self._client.poll() is not None:
            self._warn()

    def finish(self, status: str) -> None:
        """Wait a bounded time for the client to send what is left."""
        self._unsent.put({"status": status})
        self.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._client.wait(self._finish_seconds + 10)  # it ends itself sooner, with its own children
        if self._client.poll() != 0:
            self._client.kill()
            self._warn()

    def close(self) -> None:
        """Without waiting, so that a failure is reported at once. The client ends by itself."""
        self._unsent.put(None)

    def _send(self) -> None:
        assert self._client.stdin
        with contextlib.suppress(OSError), self._client.stdin as pipe:
            for message in iter(self._unsent.get, None):
                pipe.write(json.dumps(message).encode() + b"\n")
                pipe.flush()

    def _warn(self) -> None:
        if not self._warned:
            self._warned = True
            log.warning(f"W&B failed or timed out: see {self._home / 'client.log'}. The local logs are whole.")
