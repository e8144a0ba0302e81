"""What each command but train does. Each imports only what it needs, so that it starts quickly."""

import logging
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from oarlock.core.errors import OarlockError
from oarlock.core.trust import opening
from oarlock.entry.failures import Launch
from oarlock.policies.locating import Located, locate_models
from oarlock.stores.files import writing

if TYPE_CHECKING:
    from oarlock.analysis.tables import Table

log = logging.getLogger(__name__)

_HANG_SECONDS = 300
_FORMATS = {".csv": "csv", ".md": "markdown", ".tex": "latex"}


def run_eval(launch: Launch, options: Namespace) -> None:
    """Run `oarlock eval`, which scores saved models. The ranks share out the episodes."""
    from oarlock.ranks.devices import claim_device
    from oarlock.ranks.placement import limiting_threads, locate_ranks

    found, world = _located(options), launch.world
    # One thread, since the low bits of a sum depend on the threads that share it.
    with limiting_threads(1), launch.watchdog.guarding(world, _HANG_SECONDS):
        claim_device("auto", world, locate_ranks(world).local_rank)
        from oarlock.entry.commands.eval_and_play import evaluate

        evaluate(world, found, options)


def run_play(launch: Launch, options: Namespace) -> None:
    """Run `oarlock play`, which shows or films a model's policy or a recorded episode."""
    from oarlock.entry.commands.eval_and_play import play, play_replay

    path = Path(options.model).expanduser()
    if path.suffix == ".json" and path.name != "policy.json" and not path.is_dir():
        opening(path.parent, is_collection=True)
        play_replay(path, options.video, options.env)
    else:
        play(launch.world, _located(options)[0], Namespace(**vars(options), suite=None))


def run_models(launch: Launch, options: Namespace) -> None:
    """Run `oarlock models`, which lists saved models with their steps, scores and parents."""
    from oarlock.analysis.tables import Table
    from oarlock.stores.catalog import Record
    from oarlock.stores.models import read_card

    options.pick = options.pick or (None if options.top else "all")
    rows = []
    for name, folder in _located(options):
        card = read_card(folder)
        facts = card["agent"], card["env"]["id"], card["seed"], card["timesteps"]
        rows.append([name, *facts, Record(folder, card).value(options.metric), card["generation"], card["parent"]])
    _put_table(Table(["model", "agent", "env", "seed", "step", options.metric, "generation", "parent"], rows), options)


def run_plot(launch: Launch, options: Namespace) -> None:
    """Run `oarlock plot`, which draws the learning curves or the final scores of some runs into a file."""
    from oarlock.analysis.figures import FigureOptions, draw
    from oarlock.analysis.runs import find_runs
    from oarlock.core.settings import build, field_names

    chosen = {name: vars(options)[name] for name in field_names(FigureOptions)} | {"labels": dict(options.labels)}
    draw(find_runs(options.runs), build(chosen, "", FigureOptions), options.output)
    log.info(f"The plot is {options.output}")


def run_compare(launch: Launch, options: Namespace) -> None:
    """Run `oarlock compare`, which tabulates the final scores of some runs."""
    from oarlock.analysis import comparison
    from oarlock.analysis.runs import find_runs

    metric, band, for_papers = options.metric, options.band, _format(options) == "latex"
    if options.improvement and band != "bootstrap":
        raise OarlockError(f"--improvement has a bootstrap interval, and cannot have --band {band}.")
    found = comparison.final_scores(find_runs(options.runs), metric, options.normalize, dict(options.labels))
    if options.improvement:
        table = comparison.table_of_improvements(comparison.improvements(found), for_papers)
    else:
        rows = list(comparison.summaries(found, metric, band, bool(options.normalize)))
        table = comparison.table_for_papers(rows, metric, band) if for_papers else comparison.table_of(rows, band)
    _put_table(table, options)


def run_export(launch: Launch, options: Namespace) -> None:
    """Run `oarlock export`, which writes a model's greedy policy as an ONNX file."""
    (located,) = _located(options)
    import jax

    from oarlock.policies.saved import SavedModel

    # A GPU multiplies with fewer digits by default, which would fail the check against onnxruntime.
    jax.config.update("jax_platforms", "cpu")
    model = SavedModel(located.folder)
    from oarlock.policies.onnx import export

    if model.lacks_its_normalizer:
        log.warning("The graph takes observations as NormalizeObservation gives them: see policy.restore_wrappers.")
    with writing(options.onnx) as scratch:
        scratch.write_bytes(export(model))
    log.info(f"{located.name} is exported to {options.onnx}")


def run_dataset(launch: Launch, options: Namespace) -> None:
    """Run `oarlock dataset`, which writes a policy's new episodes, or those in a checkpoint, as a Minari dataset."""
    from oarlock.entry.commands.dataset_export import record_dataset, save_dataset

    if launch.world.size > 1:
        raise OarlockError("oarlock dataset writes one file, so start it without mpirun.")
    output = options.output.expanduser().absolute()
    if output.exists():
        raise OarlockError(f"{output} exists already. Name a new folder.")
    if options.episodes:
        record_dataset(launch.world, _located(options)[0], Namespace(**vars(options), suite=None), output)
    else:
        save_dataset(Path(options.model).expanduser(), output)


def run_doctor(launch: Launch, options: Namespace) -> None:
    """Run `oarlock doctor`, which checks whether this machine or allocation is ready to train."""
    from oarlock.entry.commands.doctor import examine

    examine(launch.world)


def run_advise(launch: Launch, options: Namespace) -> None:
    """Run `oarlock advise`, which estimates a job's time on each number of ranks."""
    from oarlock.entry.commands.advise import advise
    from oarlock.entry.config.loading import distrusting_unless_typed

    if launch.world.size > 1:
        raise OarlockError("oarlock advise plays each rank's part by itself, so start it without mpirun.")
    overrides = [*options.settings, *([f"config_dir={options.config_dir}"] if options.config_dir else [])]
    with distrusting_unless_typed(overrides):
        advise(launch, overrides, options)


COMMANDS = {
    "eval": run_eval,
    "play": run_play,
    "models": run_models,
    "plot": run_plot,
    "compare": run_compare,
    "export": run_export,
    "dataset": run_dataset,
    "doctor": run_doctor,
    "advise": run_advise,
}


def _located(options: Namespace) -> list[Located]:
    top = options.top if "top" in options else None
    names = options.models if "models" in options else [options.model]
    return locate_models(names, options.pick or ("best" if top else None), options.metric, top or 1)


def _format(options: Namespace) -> str:
    return options.format or _FORMATS.get(options.output.suffix.lower() if options.output else "", "table")


def _put_table(table: "Table", options: Namespace) -> None:
    from oarlock.analysis.tables import as_latex, render

    text = as_latex(table) if _format(options) == "latex" else render(table.header, table.rows, _format(options))
    if not options.output:
        print(text, end="")
        return
    with writing(options.output) as scratch:
        scratch.write_text(text, "utf-8")
