"""A Hydra sweeper, such as Optuna's, choosing a sweep's jobs. It runs on rank 0, and the other ranks follow."""

import contextlib
import logging
import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import yaml
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.types import HydraContext

from oarlock.core.errors import OarlockError
from oarlock.entry.sweep.plan import SweepPlan
from oarlock.ranks.launch import World

log = logging.getLogger(__name__)

RunBatch = Callable[[Sequence[Sequence[str]]], list[dict[str, Any]]]


class _Stopped(Exception):
    pass


@dataclass
class _Launcher:
    world: World
    run_batch: RunBatch
    worst: float  # the score of a job that diverged

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> list[JobReturn]:
        outcomes = self.run_batch(self.world.gather(job_overrides)[0])
        if any(outcome["status"] == "stopped" for outcome in outcomes):
            raise _Stopped
        scores = [outcome.get("score", self.worst) for outcome in outcomes]
        return [JobReturn(status=JobStatus.COMPLETED, _return_value=score) for score in scores]


def search(plan: SweepPlan, world: World, run_batch: RunBatch) -> None:
    """Run a hyperparameter search, in which a Hydra sweeper on rank 0 chooses the jobs for `run_batch`.

    It is a collective. A seeded search asks for the same jobs when it is resumed, and so finds their scores.
    """
    if world.rank != 0:
        while batch := world.gather(None)[0]:
            run_batch(batch)
        return
    settings = plan.config.hydra.sweeper
    if not plan.swept and not settings.get("custom_search_space"):
        raise OarlockError("A search needs something to search, such as 'KEY=interval(0.9,0.999)'.")
    plan.config.hydra.sweep.dir = str(plan.folder)
    if settings.get("sampler") and settings.sampler.get("seed", 0) is None:
        settings.sampler.seed = 0
    if lowest := "minimize" in str(settings.get("direction")):
        log.warning("This search looks for the lowest score. For the highest, add hydra.sweeper.direction=maximize.")
    if "params" in settings:
        settings.params = None  # they are among the swept settings
    context = HydraContext(plan.composer.loader, cast(Any, None))  # only Hydra's own launchers use callbacks
    with contextlib.suppress(_Stopped), warnings.catch_warnings(action="ignore", category=FutureWarning):
        sweeper = Plugins.instance().instantiate_sweeper(hydra_context=context, task_function=print, config=plan.config)
        # Hydra takes a launcher only from its plugin namespace, which every Hydra program would then import.
        getattr(sweeper, "sweeper", sweeper).launcher = _Launcher(world, run_batch, math.inf if lowest else -math.inf)
        sweeper.sweep([str(override.input_line) for override in plan.swept.values()])
        if (file := plan.folder / "optimization_results.yaml").exists():
            best = yaml.safe_load(file.read_bytes())
            overrides = " ".join(f"{key}={value}" for key, value in best["best_params"].items())
            log.info(f"The best score is {best['best_value']:,.2f}, with {overrides}")
    world.gather(None)
