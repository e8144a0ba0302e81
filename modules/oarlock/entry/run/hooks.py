"""A run's hooks, in the order in which they work at an iteration's end."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from threading import Event

from oarlock.core.progress import Progress
from oarlock.core.protocols import Hook
from oarlock.core.settings import has_methods
from oarlock.entry.run.assembly import Reporting, Training
from oarlock.entry.run.setup import Setup
from oarlock.logs import console, notebook
from oarlock.logs.wandb import WandB
from oarlock.stores import results
from oarlock.training.hooks.evaluation import Evaluation, Forwarding, Playing, SuiteEvaluation
from oarlock.training.hooks.profiling import Profiling
from oarlock.training.hooks.run_view import RunView, UsersHook
from oarlock.training.hooks.videos import Clips, Videos


def users_hooks(
    setup: Setup, training: Training, reporting: Reporting, ending: Event, stack: ExitStack
) -> list[UsersHook]:
    """A collective, which makes the hooks that the config lists. They run before all others, and may set `ending`."""
    setup.job.world.gather(None)  # the folder exists
    view = RunView(setup.dir, training.own_agent, setup.job.world, reporting.logger, ending)
    hooks = [make(view) for make in setup.own_hooks]
    for hook in hooks:
        if has_methods(hook.own, "close"):
            stack.callback(hook.own.close)
    return hooks


def reporting_hooks(
    setup: Setup,
    training: Training,
    reporting: Reporting,
    wandb: WandB | None,
    progress: Progress,
    stack: ExitStack,
) -> Iterator[Hook]:
    """The hooks that measure an iteration and write it down. Only rank 0 has those that write files."""
    settings, is_rank_0 = setup.settings, setup.job.world.rank == 0
    if evaluations := list(_evaluations(setup, training, reporting)):
        yield Playing(evaluations, reporting.sharing, settings.eval.every)
    yield reporting.logger
    if is_rank_0:
        yield reporting.models
    if videos := list(_videos(setup, training, reporting)):
        yield Playing(videos if is_rank_0 else [], reporting.sharing, settings.video.every)
    if not is_rank_0:
        return
    if wandb:
        yield Forwarding(reporting.logger, wandb)
    if settings.profile:
        yield stack.enter_context(closing(Profiling(training.agent, setup.dir / "tensorboard")))
    shown = "stdout" in settings.log.formats and not setup.job.messages.console.job
    if shown and notebook.is_running():
        yield stack.enter_context(closing(notebook.ProgressBar(progress)))
    elif shown and (width := console.terminal_width()):
        yield stack.enter_context(closing(console.ProgressBar(progress, width)))


def _evaluations(setup: Setup, training: Training, reporting: Reporting) -> Iterator[Hook]:
    settings, tools = setup.settings.eval, (training.agent, reporting.scoreboard, training.stopwatch)
    if settings.episodes and training.plan.task.is_playable:
        yield Evaluation(reporting.evaluator, *tools, settings.every, settings.episodes, settings.replays, setup.dir)
    if reporting.suite:
        database = results.Results(setup.dir / results.NAME) if setup.job.world.rank == 0 else None
        yield SuiteEvaluation(reporting.suite, *tools, settings.every, setup.dir, database)


def _videos(setup: Setup, training: Training, reporting: Reporting) -> Iterator[Hook]:
    video = setup.settings.video
    tools = training.stopwatch, setup.job.watchdog.extended_timeout, setup.dir / "videos", video.every
    if video.enabled and setup.settings.eval.episodes and training.plan.task.is_playable:
        yield Videos(reporting.filmed, training.agent, *tools, video.episodes)
    if video.enabled and training.agent.clips:
        yield Clips(training.agent.clips, *tools)
