"""What a sweep's overrides mean: its folder, its teams of ranks, and each job's settings."""

import hashlib
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override

from oarlock.core.errors import OarlockError
from oarlock.core.trust import opening
from oarlock.entry.config.composing import Composer, as_text, parse
from oarlock.entry.config.loading import is_true
from oarlock.stores import run_folder
from oarlock.stores.files import DamagedError, read_json

FORMAT = 1
RECORD = "sweep.json"
MOST_JOBS = 10_000
_OF_THE_LAUNCH = ("run_dir", "resume", "ranks_per_job", "trust")  # a resumed sweep does not inherit these


def resumes_a_sweep(overrides: Sequence[str]) -> bool:
    """Whether the overrides' `run_dir` is the folder of an existing sweep."""
    typed = {override.key_or_group: override for override in map(parse, overrides)}
    return "run_dir" in typed and (Path(str(typed["run_dir"].value())).expanduser() / RECORD).exists()


@dataclass(frozen=True)
class PlannedJob:
    """One job of a sweep: its name, which is made of its swept settings, and all its overrides."""

    name: str
    overrides: list[str]  # with its run_dir


class SweepPlan:
    """A sweep's folder, team size and jobs, worked out from its overrides. Making one writes nothing."""

    def __init__(self, overrides: Sequence[str], ranks: int, default_folder: Path) -> None:
        parsed = {override.key_or_group: override for override in map(parse, overrides)}
        self.resume = "resume" in parsed and is_true(parsed["resume"].value())
        typed_dir = _single(parsed, "run_dir")
        if self.resume and not typed_dir:
            raise OarlockError("resume=true needs run_dir, the folder of the sweep to go on with.")
        # A run_dir with ${...} in it names each job's folder, and the sweep's own files go where it starts.
        start, self._own_folders, _ = str(typed_dir or default_folder).partition("${")
        self.folder = Path(start.rpartition("/")[0] if self._own_folders else start).expanduser().absolute()
        if run_folder.holds_run(self.folder):
            raise OarlockError(f"run_dir={self.folder} holds a run. A sweep needs a folder of its own.")
        swept_before = None
        if (self.folder / RECORD).exists() and not self._own_folders:
            if not self.resume:
                raise OarlockError(f"run_dir={self.folder} holds a sweep. Choose another, or go on with resume=true.")
            opening(self.folder)
            saved_overrides, swept_before = self._saved()
            parsed = {override.key_or_group: override for override in map(parse, saved_overrides)} | parsed
        run_folder.check_writable(self.folder)
        if config_dir := _single(parsed, "config_dir"):
            parsed["config_dir"] = parse(as_text("config_dir", Path(str(config_dir)).expanduser().absolute()))
        self.saved_overrides = [str(o.input_line) for key, o in parsed.items() if key not in _OF_THE_LAUNCH]

        self.composer = Composer(str(config_dir) if config_dir else None)
        self.config = self.composer.for_sweep(list(parsed.values()))
        self.is_grid = self.config.hydra.sweeper._target_.endswith(".BasicSweeper")
        in_files = [parse(f"{key}={values}") for key, values in (self.config.hydra.sweeper.get("params") or {}).items()]
        of_jobs = {o.key_or_group: o for o in (*in_files, *parsed.values()) if not o.is_hydra_override()}
        self.swept = {key: o for key, o in of_jobs.items() if o.is_sweep_override() or key in (swept_before or ())}
        if swept_before is not None and (new := self.swept.keys() - set(swept_before)):
            raise OarlockError(f"A resumed sweep can take more values, but not sweep {min(new)} too. Start another.")
        left_out = (*self.swept, "resume", *(() if self._own_folders else ("run_dir",)))
        self._fixed = [str(override.input_line) for key, override in of_jobs.items() if key not in left_out]

        _single(parsed, "ranks_per_job")
        self.team_size = ranks if self.config.ranks_per_job is None else self.config.ranks_per_job
        if not isinstance(self.team_size, int) or self.team_size < 1 or ranks % self.team_size:
            raise OarlockError(f"ranks_per_job={self.team_size} must be a whole number that divides the {ranks} ranks.")

    @property
    def has_record(self) -> bool:
        return not self._own_folders

    def grid(self) -> Iterator[tuple[str, ...]]:
        """Every combination of the swept values, each as the overrides that belong to one job alone."""
        axes = []
        for key, override in self.swept.items():
            if not override.is_sweep_override():  # it was swept before, and still names the folders
                axes.append([f"{override.get_key_element()}={override.get_value_element_as_str()}"])
                continue
            if not override.is_discrete_sweep():
                raise OarlockError(f"{override.input_line} is a range to search, so it needs hydra/sweeper=optuna.")
            values = itertools.islice(override.sweep_string_iterator(), MOST_JOBS + 1)
            axes.append([f"{override.get_key_element()}={value}" for value in dict.fromkeys(values)])
            if not axes[-1]:
                raise OarlockError(f"{key} has no values to sweep over.")
        if math.prod(map(len, axes)) > MOST_JOBS:
            raise OarlockError(f"A sweep can have at most {MOST_JOBS:,} jobs.")
        return itertools.product(*axes)

    def job(self, own: Sequence[str]) -> PlannedJob:
        """Plan the job whose swept settings are the overrides `own`.

        Its folder is named by those settings, so a sweep can grow without renaming any.
        """
        name = " ".join(sorted(word.lstrip("+") for word in own)) or "job"
        plain = name.replace(" ", "__").replace("=", "-")
        folder = re.sub(r"[^\w.-]+|^\.", "_", plain)[:100]
        if folder != plain:
            folder += "-" + hashlib.sha256(name.encode()).hexdigest()[:6]
        place = [] if self._own_folders else [as_text("run_dir", self.folder / folder)]
        return PlannedJob(name, [*self._fixed, *own, *place, f"resume={self.resume}"])

    def _saved(self) -> tuple[list[str], list[str]]:
        """The sweep's overrides, and the keys that it sweeps."""
        record = read_json(self.folder / RECORD, FORMAT)
        lists: Any = record.get("settings"), record.get("swept")
        if not all(isinstance(each, list) and all(isinstance(item, str) for item in each) for each in lists):
            raise DamagedError(self.folder / RECORD, "it does not list its settings")
        return lists[0], lists[1]


def _single(parsed: dict[str, Override], key: str) -> Any:
    if key in parsed and parsed[key].is_sweep_override():
        raise OarlockError(f"{key} belongs to the whole sweep, so it can have only one value.")
    return parsed[key].value() if key in parsed else None
