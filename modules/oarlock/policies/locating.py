"""From what a user calls a model to its folder."""

import atexit
import contextlib
import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple, get_args

from oarlock.core.children import python_child
from oarlock.core.errors import OarlockError
from oarlock.core.trust import opening
from oarlock.stores import catalog, models

DOWNLOAD_SECONDS = 300


class Located(NamedTuple):
    """A model that has been found: the name that the user knows it by, and its folder on this machine."""

    name: str  # as the user knows it
    folder: Path

    @property
    def identity(self) -> str:
        """A name for the model that holds in any working directory: its W&B address, or its absolute path."""
        return self.name if self.name.startswith("wandb://") else str(self.folder.resolve())


def locate_models(
    names: Sequence[str | Path], pick: catalog.Pick | None = None, metric: str = "reward", count: int = 1
) -> list[Located]:
    """Find the models that paths or `wandb://` addresses name, downloading them if need be.

    Without `pick`, each name gives one model. With it, the choice is among all the models below the names. The code
    beside the models is distrusted.
    """
    if pick not in (None, *get_args(catalog.Pick)):
        raise OarlockError(f"pick={pick} is not valid: it is latest or best.")
    places = {}
    for name in (str(name).removeprefix("file://") for name in names):
        if (scheme := re.match(r"\w+://", name)) and scheme[0] != "wandb://":
            raise OarlockError(f"{name}: a model is a path or a wandb:// artifact, and {scheme[0]} is not known.")
        places[name] = _download(name) if scheme else Path(name).expanduser()
    if pick is None:
        found = [Located(name, models.find_model(place)) for name, place in places.items()]
    else:
        fetched = {place: name for name, place in places.items() if name.startswith("wandb://")}
        picked = catalog.pick(catalog.records_in(places.values()), pick, metric, count)
        found = [Located(fetched.get(record.folder, str(record.folder)), record.folder) for record in picked]
    for place in places.values():
        opening(place, is_collection=True)
    for located in found:
        opening(located.folder)
    return found


def folder_of(model: str) -> Path:
    """The local folder of the one model that a path or a `wandb://` address names."""
    return locate_models([model])[0].folder


@cache
def _download(uri: str) -> Path:
    """Into a folder that lasts as long as this process."""
    if not re.fullmatch(r"wandb://[^/:]+/[^/:]+/[^/:]+:[^/:]+", uri):
        raise OarlockError(f"{uri} must have the form wandb://entity/project/name:version.")
    if not find_spec("wandb"):
        raise OarlockError(f"{uri} needs an extra: pip install '.[wandb]'.")
    home = Path(tempfile.mkdtemp(prefix="oarlock-"))
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    folders = dict.fromkeys(("WANDB_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"), str(home))
    arguments = "download", uri.removeprefix("wandb://"), str(home / "model")
    env = folders | {"WANDB_ERROR_REPORTING": "false"}
    output = home / "client.log"
    with (
        output.open("w") as log,
        python_child("oarlock.logs.wandb_client", *arguments, env=env, stdout=log, stderr=log) as client,
    ):
        try:
            client.communicate(timeout=DOWNLOAD_SECONDS)
        except subprocess.TimeoutExpired:
            raise OarlockError(f"{uri} cannot be fetched: W&B did not finish within {DOWNLOAD_SECONDS} s.") from None
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(client.pid, signal.SIGKILL)
    if client.returncode:
        reason = output.read_text(errors="replace").strip().rpartition("\n")[2]
        raise OarlockError(f"{uri} cannot be fetched: {reason}")
    if not (home / "model" / models.CARD).exists():
        raise OarlockError(f"{uri} is not a model of Oarlock's: it has no {models.CARD}.")
    return home / "model"
