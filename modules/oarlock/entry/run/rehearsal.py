"""Times one rank's share of a job, in a single process and without writing anything."""

import dataclasses
import logging
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import jax

from oarlock.analysis.scaling import ACTIVITIES, Share
from oarlock.core.progress import Progress
from oarlock.entry.config.settings import Settings
from oarlock.entry.run.assembly import Training, open_training
from oarlock.entry.run.outputs import Job
from oarlock.entry.run.setup import check_setup
from oarlock.learners.keys import made_steady
from oarlock.ranks.stand_in import StandIn
from oarlock.training.guards import require_finite

log = logging.getLogger(__name__)

_COMPILED = "/jax/core/compile/backend_compile_duration"  # the event that JAX records
_MOST_ATTEMPTS = 4  # at a timing with no compilation in it


def time_share(settings: Settings, job: Job, stand_in: StandIn, seconds: float) -> Share:
    """Train as the `stand_in`, and time whole iterations for about `seconds`, once all has been compiled."""
    init_from = None if settings.resume else settings.init_from  # which a resumed run no longer needs
    settings = dataclasses.replace(settings, agent=made_steady(settings.agent), resume=False, init_from=init_from)
    with ExitStack() as stack:
        training = open_training(check_setup(settings, dataclasses.replace(job, world=stand_in)), stack)
        progress = Progress(settings.total_steps, settings.schedule_steps or settings.total_steps)
        progress = _until_an_update(training, stand_in, progress)
        for _ in range(_MOST_ATTEMPTS):
            with compilations() as compiled:
                share, progress = _timed(training, stand_in, progress, seconds)
            if not compiled:
                break
        else:
            log.warning("This agent compiles again and again. The times include that, as those of a real job would.")
    return share


@contextmanager
def compilations() -> Iterator[list[str]]:
    """A list that gets the name of each function that JAX compiles within the block."""
    names: list[str] = []

    def listen(event: str, duration_secs: float, **details: str | int) -> None:
        if event == _COMPILED:
            names.append(str(details.get("fun_name")))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def _timed(training: Training, stand_in: StandIn, began: Progress, seconds: float) -> tuple[Share, Progress]:
    before, messages = dict(training.stopwatch.seconds), Counter(stand_in.messages)
    deadline = time.perf_counter() + seconds
    progress = _until_an_update(training, stand_in, began)
    while time.perf_counter() < deadline:
        progress = _until_an_update(training, stand_in, progress)

    steps = progress.timesteps - began.timesteps
    spent = {name: (training.stopwatch.seconds[name] - before[name]) / steps for name in ACTIVITIES}
    sums = {size: count / steps for size, count in (stand_in.messages - messages).items()}
    return Share(stand_in.size, spent, sums), progress


def _until_an_update(training: Training, stand_in: StandIn, progress: Progress) -> Progress:
    """Run iterations until one has made an update, or the job is over. An agent may update only in some."""
    agent, slots, updates = training.agent, training.context.slots, training.agent.grad_steps
    while True:
        rollout = training.collector.collect(agent.policy_params(progress), agent.steps_per_turn)
        steps = round(int(rollout.valid.sum()) * slots.count / len(slots))
        with training.stopwatch.timing("learn", stand_in):
            require_finite(agent.learn(rollout, progress), agent, progress)
            while agent.is_behind:
                agent.catch_up(progress)
            stand_in.host_sum([steps, 0])  # as the loop does
            training.collector.envs.finished_episodes()
        progress = progress.after(steps)
        if agent.grad_steps > updates or progress.done:
            return progress
