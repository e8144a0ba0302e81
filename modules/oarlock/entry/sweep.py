"""Many jobs in one launch, one after another or side by side."""

import contextlib
import gc
import logging
import math
import shlex
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from oarlock.core.errors import DivergedError, OarlockError
from oarlock.core.settings import build
from oarlock.entry import searching
from oarlock.entry.config import load_config, saved_config
from oarlock.entry.job import check_settings, run_job
from oarlock.entry.settings import Settings
from oarlock.entry.stopping import StopRequest
from oarlock.entry.sweep_plan import FORMAT, RECORD, PlannedJob, SweepPlan
from oarlock.envs import registry
from oarlock.logs.messages import Messages
from oarlock.ranks.launch import World
from oarlock.ranks.placement import locate_ranks
from oarlock.stores import models, run_folder
from oarlock.stores.files import write_json

log = logging.getLogger(__name__)


class Sweep:
    def __init__(
        self, world: World, messages: Messages, stop: StopRequest, words: Sequence[str], program: list[str]
    ) -> None:
        self._world, self._messages, self._stop, self._program = world, messages, stop, program
        self._placement = locate_ranks(world)
        self.plan = SweepPlan(words, world.size, Path(world.gather(str(run_folder.default_sweep_dir()))[0]))
        self._words = list(words)
        self._outcomes: dict[str, dict[str, Any]] = {}  # by job name

    def run(self) -> None:
        plan, world = self.plan, self._world
        if plan.is_grid:
            self.run_batch(list(plan.grid()))
        else:
            searching.search(plan, world, self.run_batch)
        statuses = {name: outcome["status"] for name, outcome in self._outcomes.items()}
        failed = [name for name, status in statuses.items() if status == "failed"]
        stopped = "stopped" in statuses.values()
        self._report("stopped" if stopped else "failed" if failed and plan.is_grid else "finished")
        if stopped:
            launcher = ["mpirun", "-n", str(world.size)] if world.size > 1 else []
            kept = [f"run_dir={run_folder.short(plan.folder)}", f"ranks_per_job={plan.team_size}"]
            words = kept[: 1 + (plan.team_size < world.size)] if plan.has_record else self._words
            command = shlex.join([*launcher, *self._program, "-m", *words, "resume=true"])
            log.info(f"The sweep is stopped. To go on:\n{command}")
        elif failed and plan.is_grid:
            raise OarlockError(f"These jobs diverged, and the others have finished: {'; '.join(failed)}.")
        else:
            log.info(f"The sweep is finished. Its runs are in {run_folder.short(plan.folder)}")
        world.gather(None)

    def run_batch(self, batch: Sequence[Sequence[str]]) -> list[dict[str, Any]]:
        """A collective. Each job's status and score. A job that could not begin counts as stopped."""
        world, planned = self._world, [self.plan.job(own) for own in batch]
        jobs = list({job.name: job for job in planned if job.name not in self._outcomes}.values())
        # All are checked before any begins, with the work shared out.
        checked = [self._check(job) for job in jobs[world.rank :: world.size]]
        found = {name: (folder, done) for theirs in world.gather(checked) for name, folder, done in theirs}
        if len({folder for folder, _ in found.values()}) < len(found):
            raise OarlockError("Several jobs would have the same run_dir. Put every swept key in it, or none.")
        self._outcomes |= {name: {"status": "stopped", "run_dir": folder} for name, (folder, _) in found.items()}
        for job in jobs:
            if found[job.name][1]:
                log.info(f"Job {job.name} has finished already, and is skipped.")
                self._outcomes[job.name] |= _finished(Path(found[job.name][0]))
        self._report("running")

        made = tempfile.mkdtemp(prefix=".claims-", dir=self.plan.folder) if world.rank == 0 else None
        claims, results = Path(world.gather(made)[0]), {}
        side_by_side = self.plan.team_size < world.size
        with world.in_teams(self.plan.team_size):
            for number, job in enumerate(job for job in jobs if not found[job.name][1]):
                # The first team to come takes the job, so that none waits for another.
                answers = world.gather([self._stop(), world.rank == 0 and _claim(claims / str(number))])
                if any(stops for stops, _ in answers):
                    break
                if answers[0][1]:
                    results[job.name] = self._run(job, side_by_side)
                    if results[job.name]["status"] == "stopped":
                        break
        for theirs in world.gather(results):
            for name, outcome in theirs.items():
                self._outcomes[name] |= outcome
        if world.rank == 0:
            shutil.rmtree(claims, ignore_errors=True)
        return [self._outcomes[job.name] for job in planned]

    def _check(self, job: PlannedJob) -> tuple[str, str, bool]:
        """The job's name and folder, and whether it has finished."""
        with _naming(job):
            settings = build(load_config(job.words, self.plan.team_size), "", Settings)
            folder = Path(str(settings.run_dir)).expanduser().absolute()
            self._stop.max_seconds = 60 * (settings.max_minutes or math.inf)
            check_settings(settings, self.plan.team_size)
            run_folder.check_usable(folder, settings.resume)
            record = run_folder.read_record(folder)
            if record.get("status") == "finished" and record["timesteps"] >= settings.total_steps:
                _require_same(saved_config(folder) or {}, settings)
                return job.name, str(folder), True
            if not self.plan.is_grid and not settings.eval.episodes:
                raise OarlockError("A search needs each run's score, so eval.episodes cannot be 0.")
            if settings.env.backend in ("sync", "process"):
                registry.find(settings.env.id)
            from oarlock.entry.plugins import build_algorithm

            build_algorithm(settings.agent)
        return job.name, str(folder), False

    def _run(self, job: PlannedJob, side_by_side: bool) -> dict[str, Any]:
        world = self._world
        with _naming(job), self._messages.of_job(world.rank, job.name if side_by_side else None):
            log.info(f"Job {job.name} begins.", extra={"headline": True})
            try:
                placement = self._placement.among(world.team)
                run = run_job(world, self._messages, self._stop, job.words, self._program, placement)
                outcome = _finished(run.dir) if run.status == "finished" else {"status": "stopped"}
            except DivergedError as error:  # on all of the job's ranks at once, so they can go on together
                log.warning(str(error))
                world.on_abort()
                outcome = {"status": "failed"}
            score = f", with a score of {outcome['score']:,.2f}" if outcome.get("score") is not None else ""
            log.info(f"Job {job.name} has {outcome['status']}{score}.", extra={"headline": True})
        world.on_abort, world.on_pulse, world.longest_wait = lambda: None, lambda working: None, math.inf
        import jax

        jax.clear_caches()  # compiled code holds on to the agent and its replay
        gc.collect()
        return outcome

    def _report(self, status: str) -> None:
        if self._world.rank == 0:
            self.plan.folder.mkdir(parents=True, exist_ok=True)
            if self.plan.has_record:
                record = {"format": FORMAT, "status": status, "settings": self.plan.saved_words}
                write_json(self.plan.folder / RECORD, record)


def _finished(run_dir: Path) -> dict[str, Any]:
    return {"status": "finished", "score": models.read_card(run_dir / "models/final")["scores"].get("eval/reward_mean")}


def _claim(marker: Path) -> bool:
    try:
        marker.mkdir()
    except FileExistsError:
        return False
    return True


def _require_same(saved: dict[str, Any], settings: Settings) -> None:
    from oarlock.entry.restarts import changes

    if changed := changes({"agent": saved["agent"]}, {"agent": settings.agent}):
        raise OarlockError(f"It has finished, so the sweep cannot change {', '.join(changed.values())}.")


@contextlib.contextmanager
def _naming(job: PlannedJob) -> Iterator[None]:
    try:
        yield
    except OarlockError as error:
        raise OarlockError(f"Job {job.name}: {error}") from error
