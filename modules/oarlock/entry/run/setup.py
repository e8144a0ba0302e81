"""A run's settings, checked against the classes that they name and against any earlier launch of the run."""

import dataclasses
import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oarlock.compat import with_defaults
from oarlock.core.protocols import Communicator
from oarlock.core.settings import describe
from oarlock.entry.config import plugins
from oarlock.entry.config.loading import saved_config
from oarlock.entry.config.settings import Settings
from oarlock.entry.config.suite_files import find_suite, read_suite
from oarlock.entry.run import restarts
from oarlock.entry.run.outputs import Job
from oarlock.entry.run.provenance import processor
from oarlock.evaluation.suites import EPISODES, Suite
from oarlock.learners.algorithm import Algorithm, AlgorithmDefaults, build_algorithm
from oarlock.logs.tables import read_rows
from oarlock.native import invariant
from oarlock.stores import run_folder
from oarlock.stores.checkpoints import saved_in

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Setup:
    """A run's checked settings, the classes that they name, and what any earlier launch of the run has left."""

    job: Job
    dir: Path
    settings: Settings
    config: dict[str, Any]  # the same, as the run's folder keeps it
    algorithm: Algorithm
    suite: Suite | None
    own_sinks: list[Callable]  # these make the user's sinks and hooks
    own_hooks: list[Callable]
    has_checkpoint: bool  # to resume from
    record: dict[str, Any]  # the run.json of the earlier launch, if there was one
    changes: list[restarts.Change]  # since that launch
    schedule_typed: bool  # whether the user has chosen schedule_steps
    machines: dict[str, Any]  # what the rounding depends on, besides versions, as run.json records it


def check_setup(settings: Settings, job: Job) -> Setup:
    """Check the settings against the classes that they name and against any earlier launch, and return the `Setup`.

    It is a collective, which refuses what it can before any environment is made. It writes nothing.
    """
    run_dir, world = Path(str(settings.run_dir)), job.world
    earlier = _earlier_launch(run_dir) if settings.resume and world.rank == 0 else (False, False, {})
    has_checkpoint, has_results, record = world.gather(earlier)[0]
    span, schedule_typed = restarts.schedule_span(settings, job.overrides, record)
    settings = dataclasses.replace(settings, schedule_steps=span)

    own_algorithm = build_algorithm(settings.agent)
    algorithm = with_defaults(own_algorithm, AlgorithmDefaults)
    sinks = plugins.sink_makers(settings.log.sinks)
    hooks = plugins.hook_makers(settings.hooks)
    config = resolved_config(settings, own_algorithm)

    suite = None
    if settings.eval.suite:
        file = find_suite(settings.eval.suite, settings.config_dir)
        if Path(settings.eval.suite).expanduser().is_file():  # so that the run resumes from any directory
            config["eval"]["suite"] = str(file)
        suite = read_suite(file, settings.env.seeded(settings.seed), settings.eval.episodes or EPISODES)

    changes = restarts.changes(saved_config(run_dir) or {}, config, job.overrides) if has_results else []
    restarts.refuse_fixed(changes, own_algorithm)
    return Setup(
        job=job,
        dir=run_dir,
        settings=settings,
        config=config,
        algorithm=algorithm,
        suite=suite,
        own_sinks=sinks,
        own_hooks=hooks,
        has_checkpoint=has_checkpoint,
        record=record,
        changes=changes,
        schedule_typed=schedule_typed,
        machines=_machines(world, settings),
    )


def resolved_config(settings: Settings, algorithm: Algorithm) -> dict[str, Any]:
    """The config as a run's folder keeps it, with the defaults of the classes that it names written out."""
    agent = {"name": settings.agent["name"]} | describe(algorithm)
    return dict(describe(settings, named=False) | {"agent": agent, "trust": False})


def _machines(world: Communicator, settings: Settings) -> dict[str, Any]:
    """A collective, which warns if the ranks' machines cannot keep the promise of `shards`."""
    kinds, have_kernels = zip(*world.gather([processor(), invariant.are_available()]), strict=True)
    processors = sorted(set(kinds))
    if not settings.shards:
        return {"processors": processors}
    if len(processors) > 1 and world.rank == 0:
        log.warning(f"shards gives the same bits only on one kind of processor, and the ranks have {processors}.")
    if not all(have_kernels) and world.rank == 0:
        log.warning("The kernels that give shards the same bits are missing here. See Limits, in docs/shards.md.")
    return {"processors": processors, "invariant_kernels": all(have_kernels)}


def _earlier_launch(run_dir: Path) -> tuple[bool, bool, dict[str, Any]]:
    """Whether it left a checkpoint, whether it left anything that other settings would make wrong, and its record."""
    has_checkpoint = bool(saved_in(run_dir / "checkpoints"))
    has_results = has_checkpoint or any(run_dir.glob("models/*/*")) or bool(read_rows(run_dir / "progress.csv"))
    return has_checkpoint, has_results, run_folder.read_record(run_dir)
