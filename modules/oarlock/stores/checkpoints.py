"""Checkpoint folders. Each rank writes its own slots, and rank 0's rename makes them a checkpoint."""

import contextlib
import logging
import re
import secrets
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from oarlock.core.errors import OarlockError
from oarlock.core.plain import from_plain, to_plain
from oarlock.core.protocols import Communicator
from oarlock.core.slots import Slots
from oarlock.core.types import State, Tree
from oarlock.stores.files import DamagedError, flush_to_disk, read_json, write_json
from oarlock.stores.trees import read_tree, write_tree

log = logging.getLogger(__name__)

FORMAT = 4
INDEX = "checkpoint.json"
SHARED = "shared.safetensors"
SCRATCH = ".partial"  # what the name of a folder that is no checkpoint yet, or any more, begins with
_STAMP = "checkpoint"  # the entry of each file that names the checkpoint that it was written for


class Loaded(NamedTuple):
    """A checkpoint as this rank has read it: the shared state with that of its own slots, and the notes."""

    state: State
    notes: dict[str, Any]  # the entries of its index


def saved_in(folder: Path) -> list[Path]:
    """The committed checkpoints, newest first. step_N_K is from the Kth pause of the iteration after step N."""
    found = [path for path in folder.glob("step_*") if re.fullmatch(r"step_\d+(_\d+)?", path.name)]
    return sorted(found, key=lambda path: [*map(int, path.name.split("_")[1:])], reverse=True)


class Checkpoints:
    """Saves, finds and loads the checkpoints in a folder. Saving, amending and loading are collectives."""

    def __init__(self, folder: Path, comm: Communicator, slots: Slots) -> None:
        self._folder, self._comm, self._slots = folder, comm, slots

    def save(
        self,
        timesteps: int,
        state: State,
        keep: int,
        add_model: Callable[[Path], None],
        pauses: int = 0,
        notes: Mapping[str, Any] = {},
    ) -> None:
        """Write a checkpoint from all ranks, commit it with one rename, and delete all but the newest `keep`.

        The `notes` go into the index. A checkpoint noted as `provisional` lasts only until the next.
        """
        name, rank = f"step_{timesteps}_{pauses}" if pauses else f"step_{timesteps}", self._comm.rank
        # Under NFS, a name that was used before may still lead other nodes to the folder that had it.
        scratch = self._folder / self._comm.gather(_scratch_name())[0]

        def prepare() -> None:
            self._remove_scratch()
            scratch.mkdir(parents=True)

        def write() -> None:
            slots = dict(zip(map(str, self._slots.ids), state.slots, strict=True))
            write_tree(scratch / _file_of(rank), slots | {_STAMP: name})
            if rank == 0:
                write_tree(scratch / SHARED, state.shared | {_STAMP: name})
                add_model(scratch)

        def commit() -> None:
            for writer in range(self._comm.size):
                _read_stamped(scratch / _file_of(writer), [], name)
            index = {"format": FORMAT, "name": name, "timesteps": timesteps, "shards": self._comm.size}
            index |= {"dealt_by": self._slots.shards} if self._slots.shards else {}
            write_json(scratch / INDEX, index | dict(notes))
            flush_to_disk(scratch)
            scratch.rename(self._folder / name)
            flush_to_disk(self._folder)
            self._prune(keep)

        self._together(timesteps, prepare)
        self._together(timesteps, write, on_all_ranks=True)
        self._together(timesteps, commit)

    def amend(self, timesteps: int, notes: Mapping[str, Any], keep: int, add_scores: Callable[[Path], None]) -> None:
        """Add to the notes of the checkpoint of that step, in one move."""
        path = self._folder / f"step_{timesteps}"

        def write() -> None:
            add_scores(path)
            write_json(path / INDEX, read_json(path / INDEX, FORMAT) | dict(notes))
            self._prune(keep)

        self._together(timesteps, write)

    def load_newest(self) -> Loaded | None:
        """Load the newest checkpoint that every rank finds whole, or return None if there are no checkpoints.

        Damaged newer ones are set aside, not deleted.
        """
        # Under NFS, another node that looked for the folder too early would remember that it is not there.
        names = self._comm.gather([path.name for path in saved_in(self._folder)] if self._comm.rank == 0 else [])[0]
        problems: list[str] = []
        for name in names:
            loaded, problem = None, None
            try:
                loaded = self.read(self._folder / name)
            except DamagedError as error:
                problem = str(error)
            if problem := next(filter(None, self._comm.gather(problem)), None):
                problems.append(problem)
                continue
            for damaged, problem in zip(names, problems, strict=False):
                log.warning(f"{problem} It is set aside as {damaged}.damaged, and {name} is used.")
                if self._comm.rank == 0:
                    shutil.rmtree(self._folder / f"{damaged}.damaged", ignore_errors=True)
                    (self._folder / damaged).rename(self._folder / f"{damaged}.damaged")
            assert loaded
            # Another node may still see the index from before it was amended.
            return Loaded(loaded.state, from_plain(self._comm.gather(to_plain(loaded.notes))[0]))
        if problems:
            raise OarlockError(f"No checkpoint is whole, so nothing was changed. {problems[0]}")
        return None

    def read(self, path: Path) -> Loaded:
        index = read_json(path / INDEX, FORMAT)
        ranks, name = index.get("shards"), index.get("name")  # before format 4 there was no name, nor any stamp
        if not isinstance(ranks, int) or ranks < 1:
            raise DamagedError(path / INDEX, "it does not count the ranks that wrote it")
        mine = self._slots.ids
        writers = Slots(self._slots.count, ranks=ranks, shards=index.get("dealt_by")).holder(mine)
        slots: dict[str, Tree] = {}
        for rank in set(writers.tolist()):
            slots |= _read_stamped(path / _file_of(rank), list(map(str, mine[writers == rank])), name)
        shared = _read_stamped(path / SHARED, None, name)
        return Loaded(State(shared, [slots[str(slot)] for slot in mine]), index)

    def _together(self, timesteps: int, stage: Callable[[], None], on_all_ranks: bool = False) -> None:
        """Run a stage of writing, on rank 0 or on all. If it fails anywhere, all ranks raise."""
        rank, problem = self._comm.rank, None
        try:
            if rank == 0 or on_all_ranks:
                stage()
        except (OSError, DamagedError) as error:
            problem = f"Rank {rank} could not write the checkpoint of step {timesteps:,} in {self._folder}: {error}"
        if problem := next(filter(None, self._comm.gather(problem)), None):
            if rank == 0:
                self._remove_scratch()
            raise OarlockError(
                f"{problem}\nEarlier checkpoints are whole. Make sure that the disk has room and that all nodes "
                "share it, then go on with resume=true."
            )

    def _prune(self, keep: int) -> None:
        saved = saved_in(self._folder)
        lasting = [path for path in saved if not _is_provisional(path)]
        for old in saved[1:]:
            if old not in lasting[:keep]:
                old.rename(self._folder / _scratch_name())  # first, so that a kill leaves no half of a checkpoint
        self._remove_scratch()

    def _remove_scratch(self) -> None:
        for path in self._folder.glob(f"{SCRATCH}*"):
            shutil.rmtree(path, ignore_errors=True)


def _scratch_name() -> str:
    return f"{SCRATCH}-{secrets.token_hex(6)}"


def _file_of(rank: int) -> str:
    return f"slots_{rank}.safetensors"


def _is_provisional(path: Path) -> bool:
    with contextlib.suppress(OarlockError):
        return bool(read_json(path / INDEX, FORMAT).get("provisional"))
    return False


def _read_stamped(path: Path, keys: list[str] | None, name: str | None) -> dict[str, Tree]:
    """Some of a file's entries or all, if the file was written for the checkpoint of that name."""
    tree = read_tree(path, [*keys, _STAMP] if name and keys is not None else keys)
    if (stamp := tree.pop(_STAMP, None)) != name:
        raise DamagedError(path, f"it belongs to {stamp or 'another checkpoint'}, and not to {name or 'this one'}")
    return tree
