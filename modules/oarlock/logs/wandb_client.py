"""The process that talks to W&B: it checks arguments, fetches a model, or logs the JSON lines on its input."""

import contextlib
import fcntl
import inspect
import json
import os
import queue
import secrets
import sys
import threading
import time
from pathlib import Path
from typing import Any

import psutil

from oarlock.core.errors import suggest
from oarlock.logs.video import videos_in
from oarlock.logs.wandb import REFUSAL
from oarlock.stores.files import read_json, write_json

FORMAT = 1
_FIRST_PAUSE, _LONGEST_PAUSE = 2, 300  # seconds between attempts to start
# The fields of wandb.Settings that hold, and so judge, the arguments of wandb.init.
_FIELDS = {
    **{name: f"run_{name}" for name in ("name", "notes", "tags", "group", "job_type", "id")},
    **{name: name for name in ("entity", "project", "mode", "force", "reinit", "save_code")},
    **{name: name for name in ("fork_from", "resume_from", "sync_tensorboard")},
    "tensorboard": "sync_tensorboard",
}


def main(run_dir: Path, finish_seconds: float) -> None:
    """Log the JSON lines on standard input to W&B. Once the input ends, W&B has `finish_seconds` to finish."""
    messages: queue.SimpleQueue[Any] = queue.SimpleQueue()
    input_ended = threading.Event()
    threading.Thread(target=_listen, args=(messages, input_ended, finish_seconds), daemon=True).start()
    with (run_dir / "wandb" / ".lock").open("a") as lock:
        # The client of a killed job may still be finishing, on another node, which flock does not always reach.
        fcntl.lockf(lock, fcntl.LOCK_EX)
        _publish(run_dir, messages, input_ended)


def _listen(messages: queue.SimpleQueue, input_ended: threading.Event, finish_seconds: float) -> None:
    with os.fdopen(os.dup(0)) as lines:
        for line in lines:
            with contextlib.suppress(ValueError):  # torn by a kill
                messages.put(json.loads(line))
    messages.put(None)
    input_ended.set()
    time.sleep(finish_seconds)
    print(f"W&B did not finish within {finish_seconds:g} s.", flush=True)
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            child.kill()
    os._exit(1)


def _started(options: dict[str, Any], input_ended: threading.Event) -> Any:
    """Start the W&B run. A failure is tried again, at growing intervals, until once after the job has ended."""
    import wandb

    pause = _FIRST_PAUSE
    while True:
        is_last_attempt = input_ended.is_set()
        try:
            return wandb.init(**options)
        except (wandb.errors.AuthenticationError, wandb.errors.UsageError):  # only the user can mend these
            raise
        except Exception as error:
            if is_last_attempt:
                raise
            print(f"W&B did not start, and is tried again within {pause} s: {error}", flush=True)
        wandb.teardown()
        input_ended.wait(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)


def _upload_model(run: Any, folder: Path) -> None:
    import wandb

    artifact = wandb.Artifact(f"model-{run.id}", type="model")
    artifact.add_dir(str(folder))
    run.log_artifact(artifact, aliases=[folder.name])


def _models_between(run_dir: Path, after: float, until: float) -> list[Path]:
    """The periodic models that the run has saved after one step and up to another, in their order."""
    steps = (folder.name.removeprefix("step_") for folder in run_dir.glob("models/step_*"))
    return [run_dir / f"models/step_{n}" for n in sorted(map(int, filter(str.isdigit, steps))) if after < n <= until]


def _publish(run_dir: Path, messages: queue.SimpleQueue, input_ended: threading.Event) -> None:
    """Rows that W&B already has are skipped. A resumed job offers all of them again, so none is missing either."""
    import wandb

    home, first = run_dir / "wandb", messages.get()
    ledger_file = home / "ledger.json"
    fresh: dict[str, Any] = {
        "format": FORMAT,
        "id": first["init"].get("id") or secrets.token_hex(6),
        "timesteps": 0,
        "complete": [],
    }
    ledger = read_json(ledger_file, FORMAT) if ledger_file.exists() else fresh
    write_json(ledger_file, ledger)
    for folder in home.glob("offline-run-*"):
        if folder.name not in ledger["complete"]:  # cut off at an unknown row, so its rows are written anew
            folder.rename(home / f"incomplete-{folder.name}")

    options: dict[str, Any] = {"name": run_dir.name} | first["init"]
    options |= {"id": str(ledger["id"]), "resume": "allow", "dir": run_dir, "config": first["config"]}
    run = _started(options, input_ended)
    run.define_metric("timesteps")
    run.define_metric("*", step_metric="timesteps")
    sent = ledger["timesteps"] if run.offline else run.summary.get("timesteps", 0)
    status = "failed"
    for message in iter(messages.get, None):
        status, row = message.get("status", status), message.get("row")
        if row and row["timesteps"] > sent:
            videos = videos_in(run_dir / "videos")
            if new := [step for step in videos if sent < step <= row["timesteps"]]:
                row["video"] = wandb.Video(str(videos[max(new)]), format="mp4")
            run.log(row)
            for folder in _models_between(run_dir, sent, row["timesteps"]) if first["models"] == "all" else ():
                _upload_model(run, folder)
            sent = row["timesteps"]
    for name in ("best", "final") if status == "finished" else ():
        if (run_dir / "models" / name).is_dir():
            _upload_model(run, run_dir / "models" / name)
    folder, offline = Path(run.dir).parent, run.offline
    run.finish(exit_code=int(status == "failed"))
    if offline:
        write_json(ledger_file, ledger | {"timesteps": sent, "complete": [*ledger["complete"], folder.name]})


def refusal(arguments: dict[str, Any]) -> str | None:
    """A sentence on the first of these arguments of `wandb.init` that W&B refuses, or None if it takes them all."""
    import wandb

    known = inspect.signature(wandb.init).parameters
    fields: dict[str, Any] = {"resume": "allow"}  # as in every run of ours, and some arguments conflict with it
    for name, value in arguments.items():
        if name not in known:
            return f"wandb.{name} is not an argument of wandb.init. {suggest(name, known)}"
        if name == "id" and value == "":  # a random one is drawn
            continue
        if name in _FIELDS:
            fields[_FIELDS[name]] = value
        elif name == "settings" and isinstance(value, dict):
            fields = value | fields
        try:
            wandb.Settings(**fields)
            if name == "id":  # it becomes part of the models' name, whose rules are stricter
                wandb.Artifact(f"model-{value}", type="model")
        except (ValueError, TypeError, wandb.Error) as error:
            return f"W&B refuses wandb.{name}={value!r}: {_reason(error)}"
    return None


def _reason(error: Exception) -> str:
    """An error's message on one line. Of Pydantic's report, only the first complaint."""
    text = error.errors()[0]["msg"] if hasattr(error, "errors") else str(error)
    return " ".join(text.removeprefix("Value error, ").split())


def download(artifact: str, folder: str) -> None:
    """Download a W&B artifact into `folder`, or exit the process with the reason for the failure."""
    import wandb

    try:
        wandb.Api().artifact(artifact).download(folder)
    except Exception as error:
        sys.exit(" ".join(str(error).split()))


if __name__ == "__main__":
    if sys.argv[1] == "download":
        download(*sys.argv[2:])
    elif sys.argv[1] == "check":
        if sentence := refusal(json.load(sys.stdin)):
            print(REFUSAL + sentence)
    else:
        main(Path(sys.argv[2]), float(sys.argv[3]))
