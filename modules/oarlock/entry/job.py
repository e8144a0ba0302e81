"""One training job: check the settings, claim this rank's share of the machine, and run."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import yaml

from oarlock.core.errors import OarlockError
from oarlock.core.settings import build
from oarlock.entry.api import Run
from oarlock.entry.config import load_config
from oarlock.entry.settings import Settings
from oarlock.logs.messages import Messages
from oarlock.ranks.launch import World
from oarlock.ranks.placement import limit_threads, locate_ranks
from oarlock.stores.run_folder import check_usable, default_run_dir


def show_config(world: World, words: Sequence[str]) -> None:
    config = load_config(words, world.size)
    if world.rank == 0:
        print(yaml.safe_dump(config, sort_keys=False), end="")


def run_job(world: World, messages: Messages, words: Sequence[str], program: list[str]) -> Run:
    placement = locate_ranks(world)
    settings = build(load_config(words, world.size), "", Settings)
    if settings.env.count < world.size:
        raise OarlockError(
            f"There are {world.size} ranks but only {settings.env.count} environments. Set env.count={world.size} or "
            "more, or scale_with_ranks=true to read counts and batch sizes as per rank."
        )
    run_dir = settings.run_dir or default_run_dir(settings.env.id, settings.agent["name"])
    run_dir = world.gather(str(Path(run_dir).expanduser().absolute()))[0]
    if world.rank == 0:
        check_usable(Path(run_dir), resume=False)
    settings = dataclasses.replace(
        settings, run_dir=run_dir, schedule_steps=settings.schedule_steps or settings.total_steps
    )
    limit_threads(settings.threads or placement.cores)

    from oarlock.entry.wiring import Training  # imports JAX, so mistakes above are reported sooner

    return Training(settings, world, placement).run(messages, [*program, *words])
