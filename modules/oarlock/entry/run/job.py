"""One training job: check the settings, claim this rank's share of the machine, and run."""

import contextlib
import dataclasses
import importlib.util
import logging
import math
from collections.abc import Sequence
from pathlib import Path

import yaml

from oarlock.core.errors import OarlockError
from oarlock.core.settings import build
from oarlock.entry.config.loading import load_config
from oarlock.entry.config.settings import Settings
from oarlock.entry.failures import Launch
from oarlock.entry.run.result import Outcome
from oarlock.entry.stopping import StopRequest
from oarlock.logs.wandb import check_wandb_arguments
from oarlock.native.loading import MISSING, all_have_helper
from oarlock.ranks.devices import claim_device
from oarlock.ranks.launch import World
from oarlock.ranks.placement import Placement, limiting_threads, locate_ranks
from oarlock.stores.run_folder import check_usable, default_run_dir, short

log = logging.getLogger(__name__)


def show_config(world: World, overrides: Sequence[str], ranks: int | None = None, heading: str = "") -> None:
    """Print the resolved config as YAML on rank 0, for a job of `ranks` ranks (by default, all of them)."""
    config = load_config(overrides, ranks or world.size)
    if world.rank == 0:
        print(heading + yaml.safe_dump(config, sort_keys=False), end="")


def run_job(
    launch: Launch,
    stop: StopRequest,
    overrides: Sequence[str],
    program: list[str],
    placement: Placement | None = None,
    only_check: bool = False,
) -> Outcome:
    """Run one training job on this rank, from its overrides to its end or a stop.

    A sweep gives the `placement`, since it knows of the ranks that run other jobs. With `only_check`, the agent and the
    environments are built, but nothing is trained.
    """
    world, messages, watchdog = launch
    placement = placement or locate_ranks(world)
    settings = _checked_settings(world, overrides)
    run_dir = Path(str(settings.run_dir))
    if signal := next(filter(None, world.gather(stop.earlier_signal(str(run_dir)))), None):
        log.warning(f"{signal} has stopped this program's training, so the run in {short(run_dir)} does not start.")
        return Outcome(run_dir, "stopped", {})
    stop.max_seconds = 60 * (settings.max_minutes or math.inf)

    with (
        limiting_threads(settings.threads or placement.threads),
        watchdog.guarding(world, settings.hang_timeout),
        contextlib.ExitStack() as stack,
    ):
        watchdog.watch_start(run_dir)
        with watchdog.extended_timeout():
            # These import JAX, so the mistakes above are reported sooner.
            from oarlock.ranks.programs import caching_programs

            stack.enter_context(caching_programs(world))
            allreduce = "host" if settings.shards else settings.allreduce
            device = claim_device(settings.device, world, placement.local_rank, settings.gpu_deterministic, allreduce)
            from oarlock.entry.run import wiring
            from oarlock.entry.run.assembly import open_reporting, open_training
            from oarlock.entry.run.outputs import Job
            from oarlock.entry.run.setup import check_setup

            job = Job(world, placement, device, watchdog, messages, program, list(overrides))
            setup = check_setup(settings, job)
            training = open_training(setup, stack)
            reporting = open_reporting(setup, training, stack)
            if not all_have_helper(world) and world.rank == 0:
                log.warning(MISSING)
        return Outcome(run_dir, "stopped", {}) if only_check else wiring.run(setup, training, reporting, stop, stack)


def check_settings(settings: Settings, ranks: int) -> None:
    """Refuse settings that contradict each other, have fewer environments than `ranks`, or cannot work with W&B."""
    if settings.env.count < ranks:
        raise OarlockError(
            f"There are {ranks} ranks but only {settings.env.count} environments. Set env.count={ranks} or "
            "more, or scale_with_ranks=true to read counts and batch sizes as per rank."
        )
    _check_shards(settings, ranks)
    if settings.resume and not settings.run_dir:
        raise OarlockError("resume=true needs run_dir, the folder of the run to go on with.")
    if settings.init_parts is not None and not settings.init_from:
        raise OarlockError("init_parts needs init_from, the model to take them from.")
    if settings.eval.replays > settings.eval.episodes:
        raise OarlockError(f"eval.replays={settings.eval.replays} is more than eval.episodes={settings.eval.episodes}.")
    if settings.log.wandb_models == "all" and not settings.checkpoint.model_every:
        raise OarlockError("log.wandb_models=all uploads periodic models, so it needs checkpoint.model_every.")
    if "wandb" in settings.log.formats and not importlib.util.find_spec("wandb"):
        raise OarlockError("log.formats has wandb, which needs an extra: pip install '.[wandb]'.")
    if "wandb" in settings.log.formats:
        check_wandb_arguments(settings.wandb)


def _check_shards(settings: Settings, ranks: int) -> None:
    if not (shards := settings.shards):
        return
    if ranks > shards:
        raise OarlockError(f"There are {ranks} ranks but only {shards} shards. Use at most {shards}, or raise shards.")
    if settings.env.count % shards:
        raise OarlockError(f"shards={shards} must divide env.count={settings.env.count}, as all shards have one shape.")
    if settings.allreduce == "device":
        raise OarlockError("shards needs its sums in a fixed order, which allreduce=device does not give. Use host.")


def _checked_settings(world: World, overrides: Sequence[str]) -> Settings:
    settings = build(load_config(overrides, world.size), "", Settings)
    check_settings(settings, world.size)
    if settings.ranks_per_job not in (None, world.size):
        if not settings.resume:
            raise OarlockError("ranks_per_job shares the ranks out among a sweep's jobs, so it needs -m.")
        settings = dataclasses.replace(settings, ranks_per_job=None)
    run_dir = settings.run_dir or default_run_dir(settings.env.id, settings.agent["name"])
    run_dir = world.gather(str(Path(run_dir).expanduser().absolute()))[0]
    if world.rank == 0:
        check_usable(Path(run_dir), settings.resume)
    return dataclasses.replace(settings, run_dir=run_dir)
