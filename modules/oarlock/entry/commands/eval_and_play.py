"""oarlock eval and oarlock play."""

import contextlib
import dataclasses
import hashlib
import json
import logging
import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from oarlock.analysis.tables import Cell, render
from oarlock.core.errors import OarlockError
from oarlock.core.types import Episode
from oarlock.entry.config.suite_files import find_suite, read_suite
from oarlock.envs.boundary import Place
from oarlock.envs.rendering import rendering
from oarlock.envs.task import Task
from oarlock.evaluation.evaluator import EvalOptions, Watcher, scores_of
from oarlock.evaluation.findings import Findings
from oarlock.evaluation.recordings import RecordedEpisode
from oarlock.evaluation.suites import EPISODES, Entry, Suite, SuiteEvaluator
from oarlock.learners import keys as agent_keys
from oarlock.logs.video import filming
from oarlock.policies.locating import Located
from oarlock.policies.saved import SavedModel
from oarlock.ranks.launch import World
from oarlock.stores import models, results

log = logging.getLogger(__name__)


def evaluate(world: World, found: list[Located], options: Namespace) -> None:
    """Evaluate each model, print its scores, and save any results and recorded episodes that `options` ask for.

    It is a collective. Every model is checked before any is played.
    """
    prepared = [(located, *prepare(world, located, options)) for located in found]
    databases = [_database(located, options) if world.rank == 0 else None for located in found]
    rows: list[list[Cell]] = []
    for (located, model, evaluator), database in zip(prepared, databases, strict=True):
        replays = None
        if options.replays:
            # An evaluation that would give other episodes gets another folder.
            what = [located.identity, model.card["timesteps"], options.seed, options.sample, repr(evaluator.suite)]
            what += [options.search] * bool(options.search)
            replays = options.replays.absolute() / hashlib.sha256(json.dumps(what).encode()).hexdigest()[:8]
        played, records = evaluator.evaluate(model.weights, located.identity, model.card["timesteps"], False, replays)
        if database:
            database.add(records)
        summary = _summary(located, evaluator.suite, played)
        if replays:
            summary["replays"] = str(replays)
        if options.json and world.rank == 0:
            print(json.dumps(summary), flush=True)
        categories = [(f"{name}/*", part) for name, part in summary.get("categories", {}).items()]
        overall = "overall" if options.suite else summary["env"], summary
        for name, part in (*summary.get("tasks", {}).items(), *categories, overall):
            figures = map(part.get, ("reward_mean", "reward_std", "length_mean", "success_rate_mean"))
            rows.append([located.name, name, len(part["returns"]), *figures])
        if replays and not options.json:
            log.info(f"The replays of {located.name} are in {replays}. Watch one with oarlock play FILE.")
    if world.rank == 0 and not options.json:
        header = "model", "task" if options.suite else "env", "episodes", "reward", "std", "length", "success rate"
        print(render(header, rows, "table"), end="")


def play(world: World, located: Located, options: Namespace) -> None:
    """Play a model's episodes in a window or into a video file, and print the return of each."""
    model, suite = prepare(world, located, options)
    (evaluator,) = suite.evaluators.values()
    with _showing(evaluator.task, options.video) as (env, watch):
        for number in range(options.episodes):
            (episode,) = evaluator.play(model.weights, [number], [env], watch)
            print(f"{located.name}, episode {number}: return {episode.reward} in {episode.length} steps", flush=True)


def play_replay(path: Path, video: Path | None, env_id: str | None) -> None:
    """Play the recorded episode at `path` again, in a window or into the file `video`, and in `env_id` if given."""
    episode = RecordedEpisode(path, env_id)
    with _showing(Task(episode.env), video) as (env, watch):
        reward, length = episode.play(env, watch)
        print(f"{path}: return {reward} in {length} steps, as recorded")


def prepare(world: World, located: Located, options: Namespace) -> tuple[SavedModel, SuiteEvaluator]:
    """Open a model, and make the evaluator that the command's options describe."""
    model = SavedModel(located.folder)
    own_env = model.env_settings(options.env)
    env = own_env.elsewhere(options.env, options.env_kwargs, options.backend)
    suite = Suite("", {env.id: Entry(env, EPISODES, None)})
    if options.suite:
        suite = read_suite(find_suite(options.suite, options.config_dir), env, EPISODES)
    typed = {name: value for name, value in vars(options).items() if name in ("episodes", "max_steps") and value}
    suite = Suite(suite.name, {name: dataclasses.replace(entry, **typed) for name, entry in suite.entries.items()})
    seed = model.card["seed"] if options.seed is None else options.seed
    eval_options = EvalOptions(not options.sample, options.search, agent_keys.discount(model.card))
    findings = Findings(model.card["normalizers"], {own_env.id} if model.card["reports_success"] else set())
    limits = seed, model.card["max_steps"]
    try:
        return model, SuiteEvaluator(suite, model.policy, model, world, *limits, eval_options, findings)
    except OarlockError as error:
        raise OarlockError(f"{located.name}: {error}") from error


def _database(located: Located, options: Namespace) -> results.Results | None:
    if not (options.db or options.suite):
        return None
    return results.Results(options.db or (models.run_of(located.folder) or Path()) / results.NAME)


def _summary(located: Located, suite: Suite, played: dict[str, list[Episode]]) -> dict[str, Any]:
    def figures(tasks: list[str]) -> dict[str, Any]:
        episodes = [episode for task in tasks for episode in played[task]]
        scores = {name.removeprefix("eval/"): value for name, value in scores_of(episodes).items()}
        env = ",".join(dict.fromkeys(suite.entries[task].env.id for task in tasks))
        return {"env": env, "returns": [episode.reward for episode in episodes]} | scores

    summary = {"model": located.name} | figures(list(played))
    if suite.name:
        categories = {name: figures(tasks) for name, tasks in suite.categories().items()}
        summary |= {"suite": suite.name, "categories": categories, "tasks": {task: figures([task]) for task in played}}
    return summary


@contextlib.contextmanager
def _showing(task: Task, video: Path | None) -> Iterator[tuple[Any, Watcher]]:
    if video:
        with rendering(task) as env, filming(env, video) as add_frame:
            yield env, add_frame
        log.info(f"The video is {video}")
        return
    if "human" not in task.render_modes:
        raise OarlockError(f"{task.settings.id} has no human render mode. Film it with --video FILE.")
    if sys.platform == "linux" and not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"))):
        raise OarlockError("There is no display to play on. Film it with --video FILE.")
    with contextlib.closing(task.make(Place("video", task.home), render_mode="human")) as env:
        yield env, lambda: None  # in this mode an environment draws itself
