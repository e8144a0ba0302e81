"""Opens a run's folder, finds where the run stands, and starts the loop."""

import dataclasses
import logging
from contextlib import ExitStack, closing
from threading import Event
from typing import Any

from oarlock.core.errors import OarlockError
from oarlock.core.progress import Progress
from oarlock.core.protocols import Sink, Stateful
from oarlock.core.settings import has_methods
from oarlock.entry.run import hooks, outputs, restarts, summary
from oarlock.entry.run.assembly import Reporting, Training
from oarlock.entry.run.provenance import rounding_changes
from oarlock.entry.run.result import Outcome
from oarlock.entry.run.setup import Setup
from oarlock.entry.run.sources import Sources
from oarlock.logs.wandb import WandB
from oarlock.stores.checkpoints import Checkpoints
from oarlock.stores.run_folder import RunFolder, Status, check_usable
from oarlock.training import loop
from oarlock.training.checkpointing import LOGGER, Checkpointing
from oarlock.training.guards import ReplicaCheck
from oarlock.training.hooks.run_view import UsersHook

log = logging.getLogger(__name__)


def run(setup: Setup, training: Training, reporting: Reporting, stop: loop.Stop, stack: ExitStack) -> Outcome:
    """Train to the end or to a stop, and close all that is on the `stack`."""
    world, watchdog = setup.job.world, setup.job.watchdog
    with stack:
        with watchdog.extended_timeout():
            world.gather(None)  # every rank has passed its checks before anything is written
            folder = stack.enter_context(closing(RunFolder(setup.dir))) if world.rank == 0 else None
            if folder:
                check_usable(setup.dir, setup.settings.resume)  # again, now that no other job can come between
            ending = Event()
            users_hooks = hooks.users_hooks(setup, training, reporting, ending, stack)
            checkpointing = _checkpointing(setup, training, reporting, users_hooks)
            progress = _starting_point(setup, training, checkpointing, folder)
            reported = progress.timesteps - checkpointing.owes_reports  # the last step whose outputs stand
            sinks, wandb = _open_outputs(setup, training, folder, progress, reported, stack) if folder else ([], None)
            all_hooks = loop.Hooks(
                users=users_hooks,
                checks=[ReplicaCheck(training.agent, world, setup.settings.checksum_every)],
                reporting=list(hooks.reporting_hooks(setup, training, reporting, wandb, progress, stack)),
                ending=ending,
            )
            world.gather(None)
            watchdog.watch_folder(setup.dir)

        reporting.logger.start(progress, sinks)
        reporting.monitor.start()
        with watchdog.excusing_compilation():
            learning = training.agent, training.collector, training.curriculum, reporting.logger
            progress = loop.Loop(*learning, all_hooks, checkpointing, world, training.stopwatch, stop).train(progress)

        status: Status = "finished" if progress.done else "stopped"
        if folder:
            folder.report(status, timesteps=progress.timesteps)
            world.on_abort = lambda: None
        with watchdog.extended_timeout():
            if wandb:
                wandb.finish(status)
            stack.close()
    if folder and progress.done:
        log.info("\n".join(summary.of_finished_run(setup, progress, reporting.logger.last_row)))
    elif folder:
        log.info(f"Stopped and saved at step {progress.timesteps:,}. To go on:\n{summary.how_to_resume(setup)}")
    world.gather(None)  # the others sleep here, where MPI's own ending would have them spin
    return Outcome(setup.dir, status, reporting.logger.last_row)


def _checkpointing(
    setup: Setup, training: Training, reporting: Reporting, users_hooks: list[UsersHook]
) -> Checkpointing:
    # They are restored in this order, under the names that checkpoints have for them.
    saved: dict[str, Stateful] = {"curriculum": training.curriculum} if training.curriculum else {}
    saved |= {"agent": training.agent, "worker": training.collector, "envs": training.collector.envs}
    saved[LOGGER] = reporting.logger
    for number, hook in enumerate(users_hooks):
        if has_methods(hook.own, "state", "restore"):
            saved[f"hook {number} {type(hook.own).__name__}"] = hook.own
    return Checkpointing(
        store=Checkpoints(setup.dir / "checkpoints", setup.job.world, training.context.slots),
        stateful=saved,
        logger=reporting.logger,
        models=reporting.models,
        sharing=reporting.sharing,
        comm=setup.job.world,
        stopwatch=training.stopwatch,
        extended_timeout=setup.job.watchdog.extended_timeout,
        every=setup.settings.checkpoint.every,
        keep=setup.settings.checkpoint.keep,
        with_replay=setup.settings.checkpoint.replay,
    )


def _starting_point(
    setup: Setup, training: Training, checkpointing: Checkpointing, folder: RunFolder | None
) -> Progress:
    """A collective, which restores everything if there is a checkpoint to go on from."""
    total, span = setup.settings.total_steps, setup.settings.schedule_steps or setup.settings.total_steps
    if total > span and setup.algorithm.rate_ends_at_zero:
        log.warning(f"The learning rate is 0 from schedule_steps={span} on. Raise that to learn until step {total:,}.")
    loaded = checkpointing.store.load_newest() if setup.settings.resume else None
    if loaded is None:
        has_final = (setup.dir / "models/final").exists()
        if folder and (has_final or folder.record().get("status") in ("finished", "stopped")):
            raise OarlockError(f"The run in {setup.dir} has no checkpoint left. Start a new one with init_from.")
        return Progress(total, span)

    fresh, changes = training.agent.weights(), ", ".join(map(str, setup.changes))
    saved = checkpointing.restore(loaded)
    if difference := restarts.shape_difference(fresh, training.agent.weights()):
        raise OarlockError(f"The checkpoint cannot take {changes or 'the agent as it is now'}: {difference}.")
    # A hook's ending stands only while its reports are still to be made, and no more steps are asked for.
    stays_ended = saved.ended_early and checkpointing.owes_reports and total <= saved.total_steps
    progress = dataclasses.replace(saved, total_steps=total, schedule_steps=span, ended_early=stays_ended)
    if total <= saved.timesteps and (total < saved.total_steps or not saved.done):
        raise OarlockError(
            f"total_steps={total} is too low: the run is already at step {saved.timesteps:,}, and total_steps counts "
            "from its start."
        )
    log.info(f"Resuming from step {progress.timesteps:,}{f', changing {changes}' if changes else ''}.")
    if span > saved.schedule_steps and not setup.schedule_typed:
        log.info(f"The schedules are stretched to {span:,} steps. schedule_steps={saved.schedule_steps} keeps them.")
    if setup.settings.shards and (changed := ", ".join(rounding_changes(setup.record, setup.machines))):
        log.warning(f"Since the last launch there are changes of {changed}. From here on the bits may differ.")
    if setup.record.get("status") == "running":
        log.warning("The last launch ended without a report, as when its node fails or all its processes are killed.")
    if restarted := sum(setup.job.world.gather(training.collector.envs.restarted)):
        log.warning(f"{restarted} environments could not be brought back as they were, so their episodes restart.")
    return progress


def _open_outputs(
    setup: Setup, training: Training, folder: RunFolder, progress: Progress, reported: int, stack: ExitStack
) -> tuple[list[Sink], WandB | None]:
    """On rank 0: record the launch, print the banner, and open the logs, without what they hold past `reported`."""
    settings, job = setup.settings, setup.job
    facts: dict[str, Any] = {"from_step": progress.timesteps, "schedule_steps_typed": setup.schedule_typed}
    facts |= {"env_kind": training.plan.task.kind} if training.plan.task.kind else {}
    outputs.begin_folder(folder, job, setup.config, facts | setup.machines, reported)
    stack.enter_context(closing(Sources(setup.dir)))
    mebibytes = training.context.claimed_bytes / 2**20
    log.debug(f"Beyond the program itself, the run needs about {mebibytes:,.0f} MiB on this node.")
    differences = training.parent.differences if training.parent else None
    agents_per_env = training.plan.task.agents_per_env
    log.info("\n".join(outputs.banner(settings, job, training.agent, agents_per_env, not setup.record, differences)))
    sinks = [*outputs.local_sinks(setup.dir, settings, reported), *(make(setup.dir) for make in setup.own_sinks)]
    for sink in sinks:
        stack.callback(sink.close)
    uses_wandb = "wandb" in settings.log.formats
    return sinks, outputs.open_wandb(setup.dir, settings, setup.config, reported, stack) if uses_wandb else None
