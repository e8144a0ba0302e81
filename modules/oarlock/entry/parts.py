"""A run's parts, built from its settings."""

import dataclasses
import logging
from contextlib import ExitStack
from pathlib import Path
from typing import Any, cast

from oarlock.agents.context import Algorithm, Context
from oarlock.agents.saved import model_card
from oarlock.agents.worker import Worker
from oarlock.core.errors import OarlockError
from oarlock.core.protocols import Agent, Stateful
from oarlock.core.settings import describe
from oarlock.core.slots import Slots
from oarlock.core.stopwatch import Stopwatch
from oarlock.entry import outputs, plugins, restarts
from oarlock.entry.config import saved_config
from oarlock.entry.locating import folder_of
from oarlock.entry.settings import Settings
from oarlock.entry.suite_files import find_suite, read_suite
from oarlock.envs.backends import instance_bytes, open_environments
from oarlock.envs.episodes import Plan
from oarlock.envs.fit import require_own_dataset
from oarlock.envs.lessons import open_lessons
from oarlock.envs.observations import IMAGE_RULE
from oarlock.envs.stepped import SteppedEnvironments
from oarlock.envs.task import Task
from oarlock.logs.tables import read_rows
from oarlock.ranks.placement import free_memory
from oarlock.stores import run_folder
from oarlock.stores.checkpoints import Checkpoints, saved_in
from oarlock.training.checkpointing import Checkpointing
from oarlock.training.curriculum import Curriculum
from oarlock.training.evaluation import Evaluator, Manner
from oarlock.training.journal import Journal
from oarlock.training.models import Models
from oarlock.training.monitor import Monitor
from oarlock.training.sharing import Sharing
from oarlock.training.suites import EPISODES, Suite, SuiteEvaluator

log = logging.getLogger(__name__)


class Parts:
    """Making them checks all that can be checked, and writes nothing."""

    def __init__(self, settings: Settings, job: outputs.Job, stack: ExitStack) -> None:
        """What must be closed goes on the `stack`."""
        self.job, world = job, job.world
        self.dir, self.stopwatch = Path(str(settings.run_dir)), Stopwatch()
        resuming, has_results, self.record = world.gather(self._look_into_folder(settings.resume))[0]
        span, self.schedule_typed = restarts.schedule_span(settings, job.words, self.record)
        self.settings = settings = dataclasses.replace(settings, schedule_steps=span)
        algorithm = plugins.build_algorithm(settings.agent)
        self.own_sinks = plugins.factories(settings.log.sinks, "log.sinks", "the run's folder", ["write", "close"])
        self.own_hooks = plugins.factories(settings.hooks, "hooks", "a RunView", ["due", "__call__"])
        agent = {"name": settings.agent["name"]} | describe(algorithm)
        self.config: dict[str, Any] = describe(settings, named=False) | {"agent": agent, "trust": False}
        suite = self._read_suite()
        self.changes = restarts.changes(saved_config(self.dir) or {}, self.config) if has_results else []
        restarts.refuse_fixed(self.changes, algorithm)

        self.task = task = self._open_task(algorithm)
        plan = Plan(task, settings.seed, open_lessons(settings.curriculum, task, world.pulse))
        slots = Slots(settings.env.count, world.rank, world.size, task.seats)
        self.context = context = self._context(slots)
        context.require_memory(instance_bytes(task, slots, world.pulse), "The environments", "env.count")
        self.agent: Agent = algorithm.learner(context)
        lineage = restarts.lineage(saved_in(self.dir / "checkpoints") if resuming else [], task.observations)
        self.parent = None
        if settings.init_from and not resuming:
            self.parent = restarts.start_from(self.agent, self.config, task.observations)
            lineage = self.parent.lineage
        gamma, policy, limits = agent.get("gamma", 1.0), self.agent.policy, (settings.seed, settings.eval.max_steps)
        card = {"agent": agent["name"], "seed": settings.seed, "max_steps": settings.eval.max_steps, "gamma": gamma}
        card |= lineage | model_card(policy, task) | {"agent_settings": agent}

        plan = dataclasses.replace(plan, lenient_info=getattr(self.agent, "tolerates_odd_info", False))
        self.envs = open_environments(plan, slots, self.agent.info_fields, job.placement.cores, world.pulse)
        stack.callback(self.envs.close)
        if self.parent and self.parent.normalizers and isinstance(self.envs, SteppedEnvironments):
            self.envs.start_normalizers_from(self.parent.normalizers, slots.count)
        self.worker = Worker(self.envs, policy, slots, settings.seed, self.stopwatch)

        monitor = Monitor(self.agent, world, job.placement.hosts, on_gpu=job.device != "cpu")
        self.journal = Journal(self.agent, world, self.stopwatch, monitor, settings.log.every, plan.env_ids)
        manner, findings = Manner(not settings.eval.sample, settings.eval.search, gamma), self.journal.findings
        self.evaluator = self.filmed = Evaluator(task, policy, world, *limits, manner=manner, findings=findings)
        stack.callback(self.evaluator.close)
        if manner.simulations:
            self.filmed = Evaluator(task, policy, world, *limits, manner=Manner(manner.greedy), findings=findings)
        if task.is_playable and task.settings.steps_in_python and not task.settings.exclusive:
            self.evaluator.open(int(settings.eval.episodes > world.rank))  # a simulator that exists once refuses now
        self.sharing, self.suite = Sharing(task, self.envs, slots, self.journal, world), None
        if suite:
            with self.sharing.for_playing():  # each of its tasks is made once, as a check
                self.suite = SuiteEvaluator(suite, policy, task, world, *limits, manner, findings, "suite")
        stepped = cast(SteppedEnvironments, self.envs)
        self.curriculum = Curriculum(plan, stepped, self.journal, world) if plan.lessons else None

        self.models = Models(self.agent, self.journal, self.dir / "models", card)
        saved: dict[str, Stateful] = {"curriculum": self.curriculum} if self.curriculum else {}  # before the envs
        saved |= {"agent": self.agent, "worker": self.worker, "envs": self.envs, "journal": self.journal}
        store, how = Checkpoints(self.dir / "checkpoints", world, slots), settings.checkpoint
        tools = self.journal, self.models, self.sharing, world, self.stopwatch, job.watchdog.patience
        self.checkpointing = Checkpointing(store, saved, *tools, how.every, how.keep, how.replay)

    def _look_into_folder(self, resume: bool) -> tuple[bool, bool, dict[str, Any]]:
        """What rank 0 finds of an earlier launch: a checkpoint, else any results, and the run's record."""
        if not resume or self.job.world.rank != 0:
            return False, False, {}
        has_checkpoint = bool(saved_in(self.dir / "checkpoints"))
        return has_checkpoint, has_checkpoint or _has_results(self.dir), run_folder.read_record(self.dir)

    def _read_suite(self) -> Suite | None:
        settings = self.settings
        if not settings.eval.suite:
            return None
        file = find_suite(settings.eval.suite, settings.config_dir)
        if Path(settings.eval.suite).expanduser().is_file():  # so that the run resumes from any directory
            self.config["eval"]["suite"] = str(file)
        return read_suite(file, settings.env.seeded(settings.seed), settings.eval.episodes or EPISODES)

    def _open_task(self, algorithm: Algorithm) -> Task:
        if self.settings.env.dataset and not getattr(algorithm, "learns_from_datasets", False):
            raise OarlockError(f"agent={self.settings.agent['name']} cannot learn from env.dataset. Use agent=diamond.")
        task = Task(self.settings.env.seeded(self.settings.seed), self.job.world.rank)
        require_own_dataset(task)
        for box in task.observations.flattened_pictures:
            log.warning(f"The observation {box} has a picture's shape, but is flattened into numbers. {IMAGE_RULE}")
        return task

    def _context(self, slots: Slots) -> Context:
        settings, world, placement = self.settings, self.job.world, self.job.placement
        node_slots = sum(len(Slots(slots.count, rank, world.size)) for rank in placement.neighbours)
        memory = int(free_memory() * placement.node_share)
        known = settings.total_steps, folder_of, settings.agent["name"], len(placement.neighbours)
        return Context(world, slots, self.task, settings.seed, node_slots, memory, *known)


def _has_results(run_dir: Path) -> bool:
    """Whether a run has left a model or a row, which a start with other settings would make wrong."""
    return any(run_dir.glob("models/*/*")) or bool(read_rows(run_dir / "progress.csv"))
