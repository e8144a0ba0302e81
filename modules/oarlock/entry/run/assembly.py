"""The objects that train a run, and those that report on it. Making them checks much, and writes nothing."""

import dataclasses
import logging
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from oarlock.compat import with_defaults
from oarlock.core.errors import OarlockError
from oarlock.core.protocols import Agent, AgentDefaults
from oarlock.core.slots import Slots
from oarlock.core.stopwatch import Stopwatch
from oarlock.entry.run import restarts
from oarlock.entry.run.setup import Setup
from oarlock.envs.curriculum import open_curriculum
from oarlock.envs.episodes import Plan
from oarlock.envs.space_checks import require_fitting_dataset
from oarlock.envs.spaces.observations import IMAGE_RULE
from oarlock.envs.task import Task
from oarlock.envs.vector.backends import instance_bytes
from oarlock.evaluation.evaluator import EvalOptions, Evaluator
from oarlock.evaluation.findings import Findings
from oarlock.evaluation.scoreboard import Scoreboard
from oarlock.evaluation.suites import SuiteEvaluator
from oarlock.learners import keys as agent_keys
from oarlock.learners.context import Context
from oarlock.learners.learner import MethodLearner
from oarlock.native.invariant import invariant_kernels
from oarlock.policies.locating import folder_of
from oarlock.policies.saved import model_card
from oarlock.ranks.placement import free_memory
from oarlock.ranks.sharded import Sharded
from oarlock.rollout.backends import open_collector
from oarlock.rollout.collector import Collector
from oarlock.stores.checkpoints import saved_in
from oarlock.training.curriculum import Curriculum
from oarlock.training.hooks.models import Models
from oarlock.training.metrics import MetricsLogger
from oarlock.training.monitor import Monitor
from oarlock.training.sharing import Sharing

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Training:
    """The objects that collect experience and learn from it on this rank."""

    plan: Plan
    context: Context
    agent: Agent
    own_agent: Agent  # the object that a user's class has made, which may lack the optional members
    parent: restarts.Parent | None  # the model of init_from
    card: dict[str, Any]  # what all the run's models say of themselves
    collector: Collector
    curriculum: Curriculum | None
    stopwatch: Stopwatch


@dataclass(frozen=True)
class Reporting:
    """The objects that evaluate the policy, log metrics and save models on this rank."""

    evaluator: Evaluator
    filmed: Evaluator  # the same, but never with a tree search
    suite: SuiteEvaluator | None
    scoreboard: Scoreboard
    sharing: Sharing
    monitor: Monitor
    logger: MetricsLogger
    models: Models


def open_training(setup: Setup, stack: ExitStack) -> Training:
    """Make this rank's agent and environments. What must be closed goes on the `stack`."""
    settings, world, stopwatch = setup.settings, setup.job.world, Stopwatch()
    if settings.shards:
        stack.enter_context(invariant_kernels())
    task = _open_task(setup)
    plan = Plan(task, settings.seed, open_curriculum(settings.curriculum, task, world.heartbeat))
    slots = Slots(settings.env.count, world.rank, world.size, task.agents_per_env, settings.shards)
    context = _context(setup, task, slots)
    context.require_memory(instance_bytes(task, slots, world.heartbeat), "The environments", "env.count")
    own_agent = setup.algorithm.learner(context)
    if settings.shards and not isinstance(own_agent, MethodLearner):
        raise OarlockError(
            f"shards needs the on-policy or the off-policy learner, and agent={context.agent_name} has its own."
        )
    agent = with_defaults(own_agent, AgentDefaults)

    parent = None
    lineage = restarts.lineage(saved_in(setup.dir / "checkpoints") if setup.has_checkpoint else [], task.observations)
    if settings.init_from and not setup.has_checkpoint:
        parent = restarts.start_from(agent, setup.config, task.observations)
        lineage = parent.lineage
    card = {
        "agent": settings.agent["name"],
        "seed": settings.seed,
        "max_steps": settings.eval.max_steps,
        agent_keys.DISCOUNT: agent_keys.discount(setup.config["agent"]),
        **lineage,
        **model_card(agent.policy, task, agent.q_function),
        "agent_settings": setup.config["agent"],
    }

    plan = dataclasses.replace(plan, lenient_info=agent.tolerates_odd_info, reductions=settings.log.info or {})
    cores = setup.job.placement.cores
    collector = open_collector(
        plan, slots, agent.policy, agent.info_fields, stopwatch, cores, world.heartbeat, agent.takes_device_rollouts
    )
    stack.callback(collector.envs.close)
    if parent and parent.normalizers and collector.stepped:
        collector.stepped.start_normalizers_from(parent.normalizers, slots.count)
    curriculum = Curriculum(plan, collector.stepped, world) if plan.curriculum and collector.stepped else None
    return Training(plan, context, agent, own_agent, parent, card, collector, curriculum, stopwatch)


def open_reporting(setup: Setup, training: Training, stack: ExitStack) -> Reporting:
    """Make the evaluators, the metrics logger and the saver of models. What must be closed goes on the `stack`."""
    settings, job, world = setup.settings, setup.job, setup.job.world
    agent, task, findings, scoreboard = training.agent, training.plan.task, Findings(), Scoreboard()
    sharing = Sharing(task, training.collector.stepped, training.context.slots, findings, world)

    options = EvalOptions(not settings.eval.sample, settings.eval.search, agent_keys.discount(training.card))
    limits = settings.seed, settings.eval.max_steps
    evaluator = filmed = Evaluator(task, agent.policy, world, *limits, eval_options=options, findings=findings)
    stack.callback(evaluator.close)
    if options.simulations:
        plain = EvalOptions(options.greedy)
        filmed = Evaluator(task, agent.policy, world, *limits, eval_options=plain, findings=findings)
    if task.is_playable and task.settings.steps_in_python and not task.settings.exclusive:
        evaluator.open(int(settings.eval.episodes > world.rank))  # a simulator that exists once refuses now
    suite = None
    if setup.suite:
        with sharing.for_playing():  # each of its tasks is made once, as a check
            suite = SuiteEvaluator(setup.suite, agent.policy, task, world, *limits, options, findings, "suite")

    monitor = Monitor(agent, world, job.placement.hosts, on_gpu=job.device != "cpu")
    gauges = [monitor.read, training.curriculum.columns] if training.curriculum else [monitor.read]
    of_episodes = training.plan.env_ids, training.plan.reductions
    takes_metrics = world.rank == 0 or not settings.shards  # a mean of the ranks' copies would be rounded
    logger = MetricsLogger(
        agent, world, training.stopwatch, settings.log.every, scoreboard, findings, gauges, *of_episodes, takes_metrics
    )
    models = Models(agent, scoreboard, findings, setup.dir / "models", training.card, settings.checkpoint.model_every)
    return Reporting(evaluator, filmed, suite, scoreboard, sharing, monitor, logger, models)


def _open_task(setup: Setup) -> Task:
    settings = setup.settings
    if settings.env.dataset and not setup.algorithm.learns_from_datasets:
        raise OarlockError(f"agent={settings.agent['name']} cannot learn from env.dataset. {agent_keys.FOR_DATASETS}")
    task = Task(settings.env.seeded(settings.seed), setup.job.world.rank)
    if task.dataset:
        require_fitting_dataset(task.dataset, task)
    for box in task.observations.flattened_pictures:
        log.warning(f"The observation {box} has a picture's shape, but is flattened into numbers. {IMAGE_RULE}")
    return task


def _context(setup: Setup, task: Task, slots: Slots) -> Context:
    settings, world, placement = setup.settings, setup.job.world, setup.job.placement
    return Context(
        comm=Sharded(world, slots.shards) if slots.shards else world,
        slots=slots,
        task=task,
        seed=settings.seed,
        node_slots=sum(len(dataclasses.replace(slots, rank=rank)) for rank in placement.neighbours),
        node_memory=int(free_memory() * placement.node_share),
        total_steps=settings.total_steps,
        find_model=folder_of,
        agent_name=settings.agent["name"],
        node_ranks=len(placement.neighbours),
    )
