"""Many jobs in one launch, one after another or side by side."""

import contextlib
import gc
import logging
import math
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from oarlock.core.errors import DivergedError, OarlockError
from oarlock.core.settings import build
from oarlock.entry.config.loading import load_config, saved_config
from oarlock.entry.config.settings import Settings
from oarlock.entry.failures import Launch
from oarlock.entry.run.job import check_settings, run_job, show_config
from oarlock.entry.run.result import Outcome
from oarlock.entry.stopping import StopRequest, resume_command
from oarlock.entry.sweep import sweepers
from oarlock.entry.sweep.plan import FORMAT, RECORD, PlannedJob, SweepPlan
from oarlock.logs.messages import HEADLINES
from oarlock.ranks.launch import World
from oarlock.ranks.placement import locate_ranks
from oarlock.stores import models, run_folder
from oarlock.stores.files import write_json

log = logging.getLogger(__name__)
headlines = logging.getLogger(HEADLINES)


class _Checked(NamedTuple):
    name: str
    folder: str
    finished: bool
    pairing: str  # of an agent and an environment


class Sweep:
    """Runs a sweep's jobs, from a grid or a search, on teams of ranks that each take the next waiting job."""

    def __init__(self, launch: Launch, stop: StopRequest, overrides: Sequence[str], program: list[str]) -> None:
        world = launch.world
        self._launch, self._world, self._messages = launch, world, launch.messages
        self._stop, self._program = stop, program
        self._placement = locate_ranks(world)
        self.plan = SweepPlan(overrides, world.size, Path(world.gather(str(run_folder.default_sweep_dir()))[0]))
        self._overrides = list(overrides)
        self._outcomes: dict[str, dict[str, Any]] = {}  # by job name

    def run(self) -> None:
        plan, world = self.plan, self._world
        if plan.is_grid:
            self.run_batch(list(plan.grid()))
        else:
            sweepers.search(plan, world, self.run_batch)
        statuses = {name: outcome["status"] for name, outcome in self._outcomes.items()}
        failed = [name for name, status in statuses.items() if status == "failed"]
        stopped = "stopped" in statuses.values()
        self._report("stopped" if stopped else "failed" if failed and plan.is_grid else "finished")
        if stopped:
            kept = [f"run_dir={run_folder.short(plan.folder)}", f"ranks_per_job={plan.team_size}"]
            overrides = kept[: 1 + (plan.team_size < world.size)] if plan.has_record else self._overrides
            command = resume_command(world.size, [*self._program, "-m", *overrides])
            log.info(f"The sweep is stopped. To go on:\n{command}")
        elif failed and plan.is_grid:
            raise OarlockError(f"These jobs diverged, and the others have finished: {'; '.join(failed)}.")
        else:
            log.info(f"The sweep is finished. Its runs are in {run_folder.short(plan.folder)}")
        world.gather(None)

    def run_batch(self, batch: Sequence[Sequence[str]]) -> list[dict[str, Any]]:
        """Run a batch of jobs, each given by its swept settings, and return each job's status and score.

        It is a collective. A job that could not begin counts as stopped.
        """
        world, planned = self._world, [self.plan.job(own) for own in batch]
        jobs = list({job.name: job for job in planned if job.name not in self._outcomes}.values())
        # All are checked before any begins, with the work shared out.
        checked = [self._check(job) for job in jobs[world.rank :: world.size]]
        found = {each[0]: _Checked(*each) for theirs in world.gather(checked) for each in theirs}
        if len({each.folder for each in found.values()}) < len(found):
            raise OarlockError("Several jobs would have the same run_dir. Put every swept key in it, or none.")
        waiting = [job for job in jobs if not found[job.name].finished]
        if not self._outcomes:
            self._try_out(list({found[job.name].pairing: job for job in waiting}.values()))
        for job in jobs:
            self._outcomes[job.name] = {"status": "stopped"}
            if found[job.name].finished:
                log.info(f"Job {job.name} has finished already, and is skipped.")
                self._outcomes[job.name] = _finished(Path(found[job.name].folder))
        self._report("running")

        made = tempfile.mkdtemp(prefix=".claims-", dir=self.plan.folder) if world.rank == 0 else None
        claims, results = Path(world.gather(made)[0]), {}
        side_by_side = self.plan.team_size < world.size
        with world.in_teams(self.plan.team_size):
            for number, job in enumerate(waiting):
                # The first team to come takes the job, so that none waits for another.
                answers = world.gather([self._stop.between_jobs(), world.rank == 0 and _claim(claims / str(number))])
                if any(stops for stops, _ in answers):
                    break
                if answers[0][1]:
                    results[job.name] = self._run(job, side_by_side)
                    if results[job.name]["status"] == "stopped":
                        break
        for theirs in world.gather(results):
            self._outcomes |= theirs
        if world.rank == 0:
            shutil.rmtree(claims, ignore_errors=True)
        return [self._outcomes[job.name] for job in planned]

    def _check(self, job: PlannedJob) -> _Checked:
        from oarlock.entry.run.restarts import changes, refuse_fixed
        from oarlock.entry.run.setup import resolved_config
        from oarlock.learners.algorithm import build_algorithm

        with _naming(job):
            settings = build(load_config(job.overrides, self.plan.team_size), "", Settings)
            folder = Path(str(settings.run_dir)).expanduser().absolute()
            self._stop.max_seconds = 60 * (settings.max_minutes or math.inf)
            check_settings(settings, self.plan.team_size)
            run_folder.check_usable(folder, settings.resume)
            if not self.plan.is_grid and not settings.eval.episodes:
                raise OarlockError("A search needs each run's score, so eval.episodes cannot be 0.")
            algorithm = build_algorithm(settings.agent)
            saved = saved_config(folder)
            changed = changes(saved, resolved_config(settings, algorithm), job.overrides) if saved else []
            refuse_fixed(changed, algorithm)
            record = run_folder.read_record(folder)
            finished = record.get("status") == "finished" and record["timesteps"] >= settings.total_steps
            if finished and (of_agent := [str(change) for change in changed if change.key.startswith("agent.")]):
                raise OarlockError(f"It has finished, so the sweep cannot change {', '.join(of_agent)}.")
        return _Checked(job.name, str(folder), finished, f"{settings.agent['name']} {settings.env.id}")

    def _try_out(self, jobs: list[PlannedJob]) -> None:
        """A collective that builds each job's agent, and so finds one that cannot drive its environment."""
        world, size = self._world, self.plan.team_size
        own = jobs[world.rank // size :: world.size // size]
        with world.in_teams(size):
            for job in own:
                with _naming(job), self._messages.of_job(rank=1, shared_as=None):
                    self._start(job, only_check=True)
        world.gather(None)

    def _start(self, job: PlannedJob, only_check: bool = False) -> Outcome:
        import jax

        world, placement = self._world, self._placement.among(self._world.team)
        try:
            run = run_job(self._launch, self._stop, job.overrides, self._program, placement, only_check)
        except DivergedError as error:  # on all of the job's ranks at once, so they can go on together
            log.warning(str(error))
            world.on_abort()
            self._launch.watchdog.release(world)
            run = Outcome(Path(), "failed", {})
        world.on_abort = lambda: None
        jax.clear_caches()  # compiled code holds on to the agent and its replay
        gc.collect()
        return run

    def _run(self, job: PlannedJob, side_by_side: bool) -> dict[str, Any]:
        with _naming(job), self._messages.of_job(self._world.rank, job.name if side_by_side else None):
            headlines.info(f"Job {job.name} begins.")
            run = self._start(job)
            outcome = _finished(run.dir) if run.status == "finished" else {"status": run.status}
            score = f", with a score of {outcome['score']:,.2f}" if outcome.get("score") is not None else ""
            headlines.info(f"Job {job.name} has {outcome['status']}{score}.")
        return outcome

    def _report(self, status: str) -> None:
        if self._world.rank == 0:
            self.plan.folder.mkdir(parents=True, exist_ok=True)
            if self.plan.has_record:
                record: dict[str, Any] = {"format": FORMAT, "status": status, "settings": self.plan.saved_overrides}
                record["swept"] = list(self.plan.swept)
                write_json(self.plan.folder / RECORD, record)


def show_configs(world: World, overrides: Sequence[str]) -> None:
    """Print the config of each job of a sweep, as YAML documents."""
    plan = SweepPlan(overrides, world.size, run_folder.default_sweep_dir())
    if not plan.is_grid:
        raise OarlockError(
            "A search chooses its jobs as it goes, so --cfg has none to show. Leave out -m and the ranges."
        )
    for job in map(plan.job, plan.grid()):
        show_config(world, job.overrides, plan.team_size, heading=f"--- # {job.name}\n")


def _finished(run_dir: Path) -> dict[str, Any]:
    return {"status": "finished", "score": models.read_card(run_dir / "models/final")["scores"].get("eval/reward_mean")}


def _claim(marker: Path) -> bool:
    try:
        marker.mkdir()
    except FileExistsError:
        return False
    return True


@contextlib.contextmanager
def _naming(job: PlannedJob) -> Iterator[None]:
    try:
        yield
    except OarlockError as error:
        raise OarlockError(f"Job {job.name}: {error}") from error
