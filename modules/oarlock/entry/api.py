"""The Python interface. It imports little until it is used."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from oarlock.core.errors import OarlockError
from oarlock.entry.from_python import train_with
from oarlock.entry.run_object import Run

if TYPE_CHECKING:
    from oarlock.analysis.curves import Curve
    from oarlock.analysis.style import Figure
    from oarlock.policies.loaded import SavedPolicy

Folder = str | os.PathLike[str]


def train(*overrides: str, **settings: Any) -> Run:
    """Train with overrides as on the command line, and with keywords that are config keys.

    A dict merges into its section, as in `agent={"gamma": 0.98}`. `agent=` also takes a name or a settings object, and
    `env=` an id, a class or a factory. Beside other keys, those go under `"name"` and `"id"`.

    Under mpirun, every rank calls this. In one process a failure raises. With several ranks it ends the job, because
    the others could not go on.
    """
    outcome, objects = train_with(overrides, settings, {})
    return Run(*outcome, objects)


def open_run(folder: Folder) -> Run:
    """Open a run's folder, even while it is training. This imports none of the modules that the run names."""
    from oarlock.analysis.runs import find_runs

    first, *others = find_runs([_as_path(folder, "folder")])
    if others:
        raise OarlockError(f"{os.fspath(folder)} holds {1 + len(others)} runs. Open one, such as {first.path}.")
    return Run(first.path.absolute(), first.status, first.last_row())


def load_policy(
    model: Folder, pick: Literal["latest", "best"] | None = None, metric: str = "reward", trust: bool = False
) -> "SavedPolicy":
    """Load the policy of a model folder, a checkpoint, a run (its final model) or a W&B artifact.

    With `pick`, `model` is a run or a folder of runs, and `metric` says what is best. Of an unfinished `Run`, the
    default is the latest. With `trust`, modules that lie in the folder being opened may be imported. Loading needs no
    MPI.
    """
    from oarlock.core.trust import distrusting
    from oarlock.policies.loaded import SavedPolicy
    from oarlock.policies.locating import locate_models
    from oarlock.policies.saved import SavedModel
    from oarlock.ranks.devices import share_gpu_memory

    share_gpu_memory()
    if not isinstance(metric, str):
        raise OarlockError(f"metric must be the name of a score, and not {metric!r:.60}.")
    if isinstance(model, Run) and model.status != "finished":
        pick = pick or "latest"
    with distrusting(trust, "pass trust=True"):
        return SavedPolicy(SavedModel(locate_models([_as_path(model, "model")], pick, metric)[0].folder))


def curves(
    runs: Folder | Iterable[Folder],
    metric: str | None = None,
    *,
    x: Literal["steps", "time"] = "steps",
    points: int = 100,
    smooth: int = 1,
    band: Literal["bootstrap", "t", "std", "range", "none"] = "bootstrap",
    labels: Mapping[str, str] | None = None,
) -> list["Curve"]:
    """What `oarlock plot` draws, as data: a `Curve` for each environment and group of seeds.

    `runs` are runs, or folders with runs below them. The other arguments are that command's options.
    """
    from oarlock.analysis.curves import CurveOptions, learning_curves
    from oarlock.analysis.runs import find_runs
    from oarlock.core.settings import build

    options = {"metric": metric, "x": x, "points": points, "smooth": smooth, "band": band, "labels": labels or {}}
    return learning_curves(find_runs(_as_paths(runs)), build(options, "", CurveOptions))


def plot(runs: Folder | Iterable[Folder], output: Folder | None = None, **options: Any) -> "Figure":
    """Draw what `oarlock plot` draws, with its options as keywords, and return the Matplotlib figure.

    `labels` is a dict, and `xlim` and `ylim` are pairs. A notebook shows the figure, and `output` saves it.
    """
    from oarlock.analysis.figures import FigureOptions, draw
    from oarlock.analysis.runs import find_runs
    from oarlock.core.settings import build

    path = None if output is None else Path(_as_path(output, "output")).expanduser()
    return draw(find_runs(_as_paths(runs)), build(options, "", FigureOptions), path)


def _as_path(value: Any, name: str) -> str:
    if not isinstance(value, str | os.PathLike):
        raise OarlockError(f"{name} must be a path or a Run, and not {value!r:.60} ({type(value).__name__}).")
    return str(os.fspath(value))


def _as_paths(runs: Any) -> Sequence[str]:
    several = list(runs) if isinstance(runs, Iterable) and not isinstance(runs, str) else [runs]
    if not several:
        raise OarlockError("runs is empty. Give at least one run, or a folder with runs below it.")
    return [_as_path(run, "Each of the runs") for run in several]
