"""Rank 0's side of a run: the folder, the banner and the log sinks."""

import logging
import os
import shlex
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import yaml

from oarlock.core.protocols import Agent, Sink
from oarlock.entry.config.loading import typed_values
from oarlock.entry.config.settings import Settings
from oarlock.entry.config.tuning import FOR_GOALS, LIKE, unused_tuned_file
from oarlock.entry.run.provenance import git, provenance
from oarlock.entry.run.restarts import Change
from oarlock.evaluation import recordings
from oarlock.logs import console, tables
from oarlock.logs.messages import Messages
from oarlock.logs.video import videos_in
from oarlock.logs.wandb import WandB
from oarlock.ranks.launch import World
from oarlock.ranks.placement import Placement
from oarlock.ranks.watchdog import Watchdog
from oarlock.stores import results, run_folder
from oarlock.stores.files import replacing

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """How this process was started, and where it runs."""

    world: World
    placement: Placement
    device: str
    watchdog: Watchdog
    messages: Messages
    program: list[str]
    overrides: list[str]


def begin_folder(
    folder: run_folder.RunFolder, job: Job, config: dict[str, Any], facts: dict[str, Any], timesteps: int
) -> None:
    """Record this launch with its `facts`, and drop what was played after `timesteps`. Models stay."""
    command = shlex.join([*job.program, *job.overrides])
    facts = provenance(command, job.placement.hosts, job.world.library) | {"device": job.device} | facts
    earlier = folder.record()
    job.watchdog.own_folder(folder.path)
    launches = [*earlier.get("earlier_launches", []), {key: earlier.get(key) for key in facts}] if earlier else []
    folder.report("running", **facts, earlier_launches=launches)
    job.world.on_abort = lambda: folder.report("failed")
    with replacing(folder.path / run_folder.CONFIG) as scratch:
        scratch.write_text(yaml.safe_dump(config, sort_keys=False))
    if diff := git("diff", "HEAD", "--no-color", "--no-ext-diff"):
        (folder.path / (f"uncommitted.{len(launches)}.diff" if launches else "uncommitted.diff")).write_bytes(diff)
    job.messages.write_to(folder.path / run_folder.LOG)

    # What a killed job made after its last checkpoint will be made again.
    for videos in folder.path.glob("videos/**/"):
        later = [path for step, path in videos_in(videos).items() if step > timesteps]
        for video in (*later, *videos.glob(".partial*")):
            video.unlink()
    for replay in folder.path.glob(f"replays/step_*/*{recordings.SUFFIX}"):
        if (step := replay.parent.name.removeprefix("step_")).isdigit() and int(step) > timesteps:
            replay.unlink()
    if (folder.path / results.NAME).exists():
        results.Results(folder.path / results.NAME).forget_training_after(timesteps)


def banner(
    settings: Settings, job: Job, agent: Agent, agents_per_env: int, is_new: bool, differences: list[Change] | None
) -> Iterator[str]:
    """The lines that summarize a run at its start: its agent, ranks, steps, network sizes, tuned file and folder.

    `differences` are from the settings of the model that the run starts from, if any.
    """
    iteration = agent.steps_per_turn * settings.env.count * agents_per_env
    hosts = ", ".join(f"{n} on {host}" for host, n in Counter(job.placement.hosts).items())
    sizes = {name: sum(x.size for x in jax.tree.leaves(part)) for name, part in agent.weights().items()}
    yield f"Oarlock: {settings.agent['name']} on {settings.env.id}, seed {settings.seed}"
    sums = ", with sums between the devices" * job.world.sums_on_devices
    hosts += f", with {settings.shards} shards" * bool(settings.shards)
    yield f"  ranks    {hosts}; device {job.device}{sums}; threads per rank {os.environ['PJRT_NPROC']}"
    sources = f"{settings.env.count} environments{f' of up to {agents_per_env} agents' * (agents_per_env > 1)}"
    yield f"  steps    {settings.total_steps:,}, in iterations of {iteration:,} from {sources}"
    yield f"  weights  {', '.join(f'{name} {size:,}' for name, size in sizes.items() if size)}"
    if settings.preset:
        yield f"  preset   {settings.preset}{', for goal tasks' * settings.tuned.endswith(FOR_GOALS)}"
    else:
        yield f"  tuned    {_tuned(settings, job, is_new)}"
    if differences is not None:
        changed = f"changing {', '.join(map(str, differences))}" if differences else "with the same settings"
        yield f"  parent   {settings.init_from}, {changed}"
    yield f"  folder   {run_folder.short(Path(str(settings.run_dir)))}"
    if agents_per_env == 1 and (spare := -settings.total_steps % iteration):
        yield f"total_steps is rounded up to {settings.total_steps + spare:,}, a whole number of iterations."


def _tuned(settings: Settings, job: Job, is_new: bool) -> str:
    if settings.tuned != "none":
        return f"conf/tuned/{settings.tuned}.yaml"
    if "tuned" in typed_values(job.overrides) or not is_new:  # a resumed run's config files may be gone
        return "none"
    if unused := unused_tuned_file(settings.config_dir, settings.agent["name"], vars(settings.env)):
        line = f"{LIKE}: {unused.partition('/')[0]}"
        return f"none; conf/tuned/{unused}.yaml is not in use. The line '{line}' in the agent's file inherits it"
    return "none"


def local_sinks(run_dir: Path, settings: Settings, timesteps: int) -> Iterator[Sink]:
    """Open the console's sink and the file sinks that `log.formats` asks for, dropping any rows after `timesteps`."""
    formats = settings.log.formats
    yield console.Lines(settings.total_steps, "stdout" in formats)
    if "csv" in formats or "wandb" in formats:  # what W&B misses is sent again from this file
        yield tables.CsvTable(run_dir / "progress.csv", timesteps)
    if "json" in formats:
        yield tables.JsonLines(run_dir / "progress.jsonl", timesteps)
    if "tensorboard" in formats:
        from oarlock.logs.tensorboard import TensorBoard

        yield TensorBoard(run_dir / "tensorboard", timesteps)


def open_wandb(run_dir: Path, settings: Settings, config: dict[str, Any], timesteps: int, stack: ExitStack) -> WandB:
    """Open the run's W&B sink, and give it the rows of progress.csv up to `timesteps`. The `stack` closes it."""
    wandb = WandB(run_dir, settings.wandb, config, settings.log.wandb_finish_seconds, settings.log.wandb_models)
    stack.callback(wandb.close)
    for row in tables.read_rows(run_dir / "progress.csv"):
        if row["timesteps"] <= timesteps:
            wandb.write(row)
    return wandb
