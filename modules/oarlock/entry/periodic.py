"""A run's hooks, in the order in which they work at a turn's end."""

from collections.abc import Iterator
from contextlib import ExitStack, closing

from oarlock.core.progress import Progress
from oarlock.core.protocols import Hook
from oarlock.entry.parts import Parts
from oarlock.logs import console
from oarlock.logs.wandb import WandB
from oarlock.stores import results
from oarlock.training.filming import Clips, Videos
from oarlock.training.hooks import Evaluation, Forwarding, Playing, SuiteEvaluation
from oarlock.training.plugins import RunView
from oarlock.training.profiling import Profiling


def users_hooks(parts: Parts, stack: ExitStack) -> list[Hook]:
    """They come first, and must exist before a checkpoint is restored."""
    parts.job.world.gather(None)  # the folder exists
    hooks = [make(RunView(parts.dir, parts.agent, parts.job.world, parts.journal)) for make in parts.own_hooks]
    for number, hook in enumerate(hooks):
        if callable(getattr(hook, "close", None)):
            stack.callback(hook.close)
        if all(callable(getattr(hook, name, None)) for name in ("state", "restore")):
            parts.checkpointing.parts[f"hook {number} {type(hook).__name__}"] = hook
    return hooks


def reporting_hooks(parts: Parts, wandb: WandB | None, progress: Progress, stack: ExitStack) -> Iterator[Hook]:
    """The hooks that measure a turn and write it down. Only rank 0 has those that write files."""
    settings, world = parts.settings, parts.job.world
    if evaluations := list(_evaluations(parts)):
        yield Playing(evaluations, parts.sharing, settings.eval.every)
    yield parts.journal
    if world.rank == 0:
        yield parts.models
    if videos := list(_videos(parts)):
        yield Playing(videos if world.rank == 0 else [], parts.sharing, settings.video.every)
    if world.rank != 0:
        return
    if wandb:
        yield Forwarding(parts.journal, wandb)
    if settings.profile:
        yield stack.enter_context(closing(Profiling(parts.agent, parts.dir / "tensorboard")))
    shown = "stdout" in settings.log.formats and not parts.job.messages.console.job
    if shown and (width := console.terminal_width()):
        yield stack.enter_context(closing(console.ProgressBar(progress, width)))


def _evaluations(parts: Parts) -> Iterator[Hook]:
    settings, tools = parts.settings.eval, (parts.agent, parts.journal, parts.stopwatch)
    if settings.episodes and parts.task.is_playable:
        yield Evaluation(parts.evaluator, *tools, settings.every, settings.episodes)
    if parts.suite:
        database = results.Results(parts.dir / results.NAME) if parts.job.world.rank == 0 else None
        yield SuiteEvaluation(parts.suite, *tools, settings.every, parts.dir, database)


def _videos(parts: Parts) -> Iterator[Hook]:
    settings, video = parts.settings, parts.settings.video
    studio = parts.stopwatch, parts.job.watchdog.patience, parts.dir / "videos", video.every
    if video.enabled and settings.eval.episodes and parts.task.is_playable:
        yield Videos(parts.filmed, parts.agent, *studio, video.episodes)
    if video.enabled and (clips := getattr(parts.agent, "clips", None)):
        yield Clips(clips, *studio)
