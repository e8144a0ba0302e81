"""Times one rank's share of a job, in a single process and without writing anything."""

import dataclasses
import time
from collections import Counter
from contextlib import ExitStack

from oarlock.analysis.scaling import ACTIVITIES, Share
from oarlock.core.progress import Progress
from oarlock.entry.config.settings import Settings
from oarlock.entry.run.assembly import Training, open_training
from oarlock.entry.run.outputs import Job
from oarlock.entry.run.setup import check_setup
from oarlock.learners.keys import without_warm_up
from oarlock.ranks.stand_in import StandIn
from oarlock.training.guards import require_finite


def time_share(settings: Settings, job: Job, stand_in: StandIn, seconds: float) -> Share:
    """Train as the `stand_in`, and time whole iterations for about `seconds`, once all has been compiled."""
    settings = dataclasses.replace(settings, agent=without_warm_up(settings.agent), resume=False)
    with ExitStack() as stack:
        training = open_training(check_setup(settings, dataclasses.replace(job, world=stand_in)), stack)
        progress = Progress(settings.total_steps, settings.schedule_steps or settings.total_steps)
        began = _until_an_update(training, stand_in, progress)

        before, messages = dict(training.stopwatch.seconds), Counter(stand_in.messages)
        deadline = time.perf_counter() + seconds
        progress = _until_an_update(training, stand_in, began)
        while time.perf_counter() < deadline:
            progress = _until_an_update(training, stand_in, progress)

    steps = progress.timesteps - began.timesteps
    return Share(
        ranks=stand_in.size,
        seconds={name: (training.stopwatch.seconds[name] - before[name]) / steps for name in ACTIVITIES},
        messages={size: count / steps for size, count in (stand_in.messages - messages).items()},
    )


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
