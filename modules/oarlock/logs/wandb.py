"""Weights & Biases. Its client runs in a process of its own, where it can neither stall training nor end it."""

import contextlib
import functools
import json
import logging
import queue
import subprocess
import threading
from pathlib import Path
from typing import Any

from oarlock.core.children import python_child
from oarlock.core.errors import OarlockError
from oarlock.core.protocols import Row

log = logging.getLogger(__name__)

CHECK_SECONDS = 60
REFUSAL = "Refused: "  # how the client's verdict begins, among whatever W&B prints
_TEXT_ARGUMENTS = ("entity", "project", "group", "job_type", "id", "name", "notes")
_LIST_ARGUMENTS = ("tags", "config_include_keys", "config_exclude_keys")


def check_wandb_arguments(init: dict[str, Any]) -> None:
    """Raise if the installed W&B would refuse these arguments of `wandb.init`. This needs no server and no folder."""
    if refusal := _refusal(json.dumps(_as_arguments(init))):
        raise OarlockError(refusal)


@functools.cache  # the jobs of a sweep mostly have the same arguments
def _refusal(arguments: str) -> str | None:
    """W&B's objection to the arguments, given as JSON. A client that crashes or hangs has none, so training goes on."""
    with python_child(
        "oarlock.logs.wandb_client",
        "check",
        env={"WANDB_ERROR_REPORTING": "false"},
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as client:
        try:
            output, _ = client.communicate(arguments.encode(), timeout=CHECK_SECONDS)
        except subprocess.TimeoutExpired:
            return None
        finally:
            client.kill()
    _, _, refusal = output.decode(errors="replace").partition(REFUSAL)
    return refusal.strip() or None


def _as_arguments(init: dict[str, Any]) -> dict[str, Any]:
    """The settings under `wandb` as `wandb.init` wants them: no nulls, and text where a number was typed."""
    arguments = {name: value for name, value in init.items() if value is not None}
    for name, value in arguments.items():
        if name in _TEXT_ARGUMENTS:
            arguments[name] = _as_text(value)
        elif name in _LIST_ARGUMENTS:
            arguments[name] = [_as_text(item) for item in _as_list(value)]
    return arguments


def _as_list(value: Any) -> list[Any]:
    """A lone value is one item, where W&B would take a word for a list of letters."""
    if isinstance(value, list | tuple):
        return list(value)
    return [] if value == "" else [value]


def _as_text(value: Any) -> Any:
    """A number or a truth value as text, and anything else as it is."""
    return str(value).lower() if isinstance(value, int | float) else value


class WandB:
    """The sink that sends log rows to Weights & Biases, through a client process that cannot stall or end training."""

    def __init__(
        self, run_dir: Path, init: dict[str, Any], config: dict[str, Any], finish_seconds: float, models: str = "last"
    ) -> None:
        """With `models="all"`, periodic models are uploaded too."""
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
        self._unsent.put({"init": _as_arguments(init), "config": config, "models": models})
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
        """End the client's input without waiting, so that a failure is reported at once. The client ends by itself."""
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
