"""Builds a run's parts from its settings, and puts them in the loop."""

import logging
import os
import shlex
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

import jax
import yaml

from oarlock.agents.context import Algorithm, Context
from oarlock.agents.saved import model_card
from oarlock.agents.worker import Worker
from oarlock.core.errors import OarlockError
from oarlock.core.progress import Progress
from oarlock.core.protocols import Agent, Hook, Sink
from oarlock.core.settings import build, describe
from oarlock.core.slots import Slots
from oarlock.core.stopwatch import Stopwatch
from oarlock.entry.api import Run
from oarlock.entry.provenance import provenance
from oarlock.entry.settings import Settings
from oarlock.envs.sync import SyncEnvironments
from oarlock.envs.task import Task
from oarlock.logs import console, tables
from oarlock.logs.messages import Messages
from oarlock.ranks.launch import World
from oarlock.ranks.placement import Placement, free_memory
from oarlock.stores import run_folder
from oarlock.stores.files import replacing
from oarlock.training import loop
from oarlock.training.evaluation import Evaluator
from oarlock.training.guards import ReplicaCheck
from oarlock.training.hooks import Evaluation, Models, Videos
from oarlock.training.journal import Journal

log = logging.getLogger(__name__)


class Training:
    """Making one checks all that can be checked, and writes nothing."""

    def __init__(self, settings: Settings, world: World, placement: Placement) -> None:
        self.settings, self.world, self.placement = settings, world, placement
        jax.config.update("jax_cpu_enable_async_dispatch", False)  # we wait for every result at once
        self.dir = Path(str(settings.run_dir))
        self.stopwatch = Stopwatch()
        self.progress = Progress(settings.total_steps, settings.schedule_steps or settings.total_steps)
        self.slots = Slots(settings.env.count, world.rank, world.size)

        self.algorithm: Algorithm = build({k: v for k, v in settings.agent.items() if k != "name"}, "agent")
        if not isinstance(self.algorithm, Algorithm):
            raise OarlockError("agent._target_ must name a dataclass with a learner method.")
        self.task = Task(settings.env)
        node_slots = sum(len(Slots(settings.env.count, rank, world.size)) for rank in placement.neighbours)
        context = Context(world, self.slots, self.task, settings.seed, node_slots, free_memory())
        self.agent: Agent = self.algorithm.learner(context)
        self.envs = SyncEnvironments(self.task, self.slots, settings.seed, self.agent.info_fields, world.pulse)
        self.worker = Worker(self.envs, self.agent.policy, self.slots, settings.seed, self.stopwatch)
        self.evaluator = Evaluator(self.task, self.agent.policy, world, settings.seed, settings.eval.max_steps)
        self.journal = Journal(self.agent, world, self.stopwatch, settings.log.every)

    def run(self, messages: Messages, command: list[str]) -> Run:
        settings, world = self.settings, self.world
        with ExitStack() as stack:
            stack.callback(self.envs.close)
            stack.callback(self.evaluator.close)
            world.gather(None)  # every rank has passed its checks before anything is written
            hooks: list[Hook] = [
                ReplicaCheck(self.agent, world, settings.checksum_every),
                Evaluation(
                    self.evaluator,
                    self.agent,
                    self.journal,
                    self.stopwatch,
                    settings.eval.every,
                    settings.eval.episodes,
                ),
                self.journal,
            ]
            if world.rank == 0:
                folder = stack.enter_context(closing(run_folder.RunFolder(self.dir)))
                run_folder.check_usable(self.dir, resume=False)
                self._open(folder, messages, command)
                self.journal.sinks = [stack.enter_context(closing(sink)) for sink in self._sinks()]
                hooks += self._rank_0s_hooks(stack)

            self.journal.start(self.progress)
            loop.train(self.progress, self.agent, self.worker, self.journal, hooks, world, self.stopwatch)
            if world.rank == 0:
                folder.report("finished")
        log.info(f"Finished. The results are in {self._short_dir()}")
        world.gather(None)  # the others sleep here, where MPI's own ending would have them spin
        return Run(self.dir, "finished", self.journal.last_row)

    def _open(self, folder: run_folder.RunFolder, messages: Messages, command: list[str]) -> None:
        config = describe(self.settings, named=False)
        config["agent"] = {"name": self.settings.agent["name"]} | describe(self.algorithm)
        folder.report("running", **provenance(shlex.join(command), self.placement.hosts, self.world.library))
        self.world.on_abort = lambda: folder.report("failed")
        with replacing(self.dir / run_folder.CONFIG) as scratch:
            scratch.write_text(yaml.safe_dump(config, sort_keys=False))
        messages.write_to(self.dir / run_folder.LOG)
        log.info("\n".join(self._banner()))

    def _banner(self) -> Iterator[str]:
        settings, turn = self.settings, self.agent.steps_per_turn * self.slots.count
        hosts = ", ".join(f"{n} on {host}" for host, n in Counter(self.placement.hosts).items())
        sizes = {name: sum(x.size for x in jax.tree.leaves(part)) for name, part in self.agent.weights().items()}
        yield f"Oarlock: {settings.agent['name']} on {settings.env.id}, seed {settings.seed}"
        yield f"  ranks    {hosts}; device {jax.default_backend()}; threads per rank {os.environ['PJRT_NPROC']}"
        yield f"  steps    {settings.total_steps:,}, in turns of {turn:,} from {settings.env.count} environments"
        yield f"  weights  {', '.join(f'{name} {size:,}' for name, size in sizes.items() if size)}"
        yield f"  tuned    {'none' if settings.tuned == 'none' else f'conf/tuned/{settings.tuned}.yaml'}"
        yield f"  folder   {self._short_dir()}"
        if spare := -settings.total_steps % turn:
            yield f"total_steps is rounded up to {settings.total_steps + spare:,}, a whole number of turns."

    def _sinks(self) -> Iterator[Sink]:
        formats, timesteps = self.settings.log.formats, self.progress.timesteps
        yield console.Lines(self.settings.total_steps, "stdout" in formats)
        if "csv" in formats:
            yield tables.CsvTable(self.dir / "progress.csv", timesteps)
        if "json" in formats:
            yield tables.JsonLines(self.dir / "progress.jsonl", timesteps)
        if "tensorboard" in formats:
            from oarlock.logs.tensorboard import TensorBoard

            yield TensorBoard(self.dir / "tensorboard", timesteps)

    def _rank_0s_hooks(self, stack: ExitStack) -> Iterator[Hook]:
        settings, video = self.settings, self.settings.video
        card = {"agent": settings.agent["name"], "seed": settings.seed} | model_card(self.agent.policy, self.task)
        yield Models(self.agent, self.journal, self.dir / "models", card)
        if video.enabled and settings.eval.episodes:
            yield Videos(self.evaluator, self.agent, self.stopwatch, self.dir / "videos", video.every, video.episodes)
        if "stdout" in settings.log.formats and (width := console.terminal_width()):
            yield stack.enter_context(closing(console.ProgressBar(self.progress, width)))

    def _short_dir(self) -> Path:
        return self.dir.relative_to(Path.cwd()) if self.dir.is_relative_to(Path.cwd()) else self.dir
