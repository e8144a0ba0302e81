"""Opens a run's folder, finds where the run stands, and puts its parts in the loop."""

import dataclasses
import logging
from contextlib import ExitStack, closing

from oarlock.core.errors import OarlockError
from oarlock.core.progress import Progress
from oarlock.entry import outputs, periodic, restarts
from oarlock.entry.api import Run
from oarlock.entry.parts import Parts
from oarlock.entry.stopping import resume_command
from oarlock.logs.wandb import WandB
from oarlock.stores.run_folder import RunFolder, Status, check_usable, short
from oarlock.training import loop
from oarlock.training.guards import ReplicaCheck

log = logging.getLogger(__name__)

_RATE_KEEPERS = ("rate_floor", "restart_steps")


def run(parts: Parts, stop: loop.Stop, stack: ExitStack) -> Run:
    """Train to the end or to a stop, and close all that is on the `stack`."""
    world, watchdog = parts.job.world, parts.job.watchdog
    with stack:
        with watchdog.patience():
            world.gather(None)  # every rank has passed its checks before anything is written
            folder = stack.enter_context(closing(RunFolder(parts.dir))) if world.rank == 0 else None
            if folder:
                check_usable(parts.dir, parts.settings.resume)  # again, now that no other job can come between
            users = periodic.users_hooks(parts, stack)
            progress = _starting_point(parts, folder)
            wandb = _open_outputs(parts, folder, progress, stack) if folder else None
            checks = [ReplicaCheck(parts.agent, world, parts.settings.checksum_every)]
            hooks = loop.Hooks(users, checks, list(periodic.reporting_hooks(parts, wandb, progress, stack)))
            world.gather(None)
            watchdog.watch_folder(parts.dir)

        parts.journal.start(progress)
        with watchdog.excusing_compilation():
            learning = parts.agent, parts.worker, parts.curriculum, parts.journal
            progress = loop.Loop(*learning, hooks, parts.checkpointing, world, parts.stopwatch, stop).train(progress)

        status: Status = "finished" if progress.done else "stopped"
        if folder:
            folder.report(status, timesteps=progress.timesteps)
            world.on_abort = lambda: None
        with watchdog.patience():
            if wandb:
                wandb.finish(status)
            stack.close()
    if progress.done:
        log.info(f"Finished. The results are in {short(parts.dir)}")
    else:
        command = resume_command(world.size, [*parts.job.program, f"run_dir={short(parts.dir)}"])
        log.info(f"Stopped and saved at step {progress.timesteps:,}. To go on:\n{command}")
    world.gather(None)  # the others sleep here, where MPI's own ending would have them spin
    return Run(parts.dir, status, parts.journal.last_row)


def _starting_point(parts: Parts, folder: RunFolder | None) -> Progress:
    """A collective, which restores every part if there is a checkpoint to go on from."""
    total, span = parts.settings.total_steps, parts.settings.schedule_steps or parts.settings.total_steps
    agent = parts.settings.agent
    falls_to_0 = agent.get("schedule", "constant") != "constant" and not any(map(agent.get, _RATE_KEEPERS))
    if total > span and falls_to_0:
        log.warning(f"The learning rate is 0 from schedule_steps={span} on. Raise that to learn until step {total:,}.")
    loaded = parts.checkpointing.store.load_newest() if parts.settings.resume else None
    if loaded is None:
        has_final = (parts.dir / "models/final").exists()
        if folder and (has_final or folder.record().get("status") in ("finished", "stopped")):
            raise OarlockError(f"The run in {parts.dir} has no checkpoint left. Start a new one with init_from.")
        return Progress(total, span)

    fresh = parts.agent.weights()
    saved = parts.checkpointing.restore(loaded)
    if difference := restarts.shape_difference(fresh, parts.agent.weights()):
        raise OarlockError(f"The checkpoint cannot take {', '.join(map(str, parts.changes))}: {difference}.")
    progress = dataclasses.replace(saved, total_steps=total, schedule_steps=span)
    if progress.done and not saved.done:
        raise OarlockError(f"total_steps={total} is too low: the run is already at step {saved.timesteps:,}.")
    changed = f", changing {', '.join(map(str, parts.changes))}" if parts.changes else ""
    log.info(f"Resuming from step {progress.timesteps:,}{changed}.")
    if span > saved.schedule_steps and not parts.schedule_typed:
        log.info(f"The schedules are stretched to {span:,} steps. schedule_steps={saved.schedule_steps} keeps them.")
    if parts.record.get("status") == "running":
        log.warning("The last launch ended without a report, as when its node fails or all its processes are killed.")
    if restarted := sum(parts.job.world.gather(parts.envs.restarted)):
        log.warning(f"{restarted} environments could not be brought back as they were, so their episodes restart.")
    return progress


def _open_outputs(parts: Parts, folder: RunFolder, progress: Progress, stack: ExitStack) -> WandB | None:
    settings = parts.settings
    reported = progress.timesteps - parts.checkpointing.owes_reports  # the last step whose outputs stand
    facts = {"from_step": progress.timesteps, "schedule_steps_typed": parts.schedule_typed}
    outputs.begin_folder(folder, parts.job, parts.config, facts, reported)
    log.debug(
        f"Beyond the program itself, the run needs about {parts.context.claimed_bytes / 2**20:,.0f} MiB on this node."
    )
    differences = parts.parent.differences if parts.parent else None
    log.info(
        "\n".join(outputs.banner(settings, parts.job, parts.agent, parts.task.seats, not parts.record, differences))
    )
    sinks = (
        *outputs.local_sinks(parts.dir, settings, reported),
        *(make(parts.dir) for make in parts.own_sinks),
    )
    parts.journal.sinks = [stack.enter_context(closing(sink)) for sink in sinks]
    wanted = "wandb" in settings.log.formats
    return outputs.open_wandb(parts.dir, settings, parts.config, reported, stack) if wanted else None
