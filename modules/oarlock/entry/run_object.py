"""A run, as a Python program holds it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from oarlock.core.errors import OarlockError
from oarlock.entry.from_python import train_with


@dataclass(frozen=True)
class Run:
    """A run's folder. It can stand wherever a path does, and in a notebook it shows its curve and its last video."""

    dir: Path  # its folder
    status: str  # "finished" or "stopped"; from `open_run` also "running" or "failed"
    metrics: dict[str, float]  # the last row of progress.csv
    _objects: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)

    @property
    def config(self) -> dict[str, Any]:
        """All the run's settings, as its config.yaml has them now."""
        from oarlock.stores.run_folder import read_config

        return read_config(self.dir)

    @property
    def history(self) -> dict[str, np.ndarray]:
        """An array for each column of progress.csv as it is now, with NaN where nothing was measured."""
        from oarlock.analysis.runs import LoggedRun

        return LoggedRun(self.dir).history()

    def resume(self, *overrides: str, **settings: Any) -> "Run":
        """Go on from the newest checkpoint, with changes as `train` takes them, such as `total_steps=40_000`.

        A run that `train` has returned remembers the objects that it was given. One from `open_run` must be given
        those again that cannot be imported.
        """
        for key in settings.keys() & {"run_dir", "resume"}:
            raise OarlockError(f"resume() goes on in the run's own folder, so it takes no {key}. See init_from.")
        outcome, objects = train_with(overrides, settings | {"run_dir": self.dir, "resume": True}, self._objects)
        return Run(*outcome, objects)

    def __fspath__(self) -> str:
        return str(self.dir)

    def __getstate__(self) -> dict[str, Any]:
        """Without the objects, which may be lambdas, so that a pool of processes can return a run."""
        return vars(self) | {"_objects": {}}

    def _repr_html_(self) -> str:
        from oarlock.analysis.preview import as_html

        return as_html(self.dir, self.status, self.metrics)
