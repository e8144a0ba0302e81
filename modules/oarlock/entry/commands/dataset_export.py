"""oarlock dataset: a policy's new episodes, or those in a checkpoint, as a Minari dataset."""

import logging
import tempfile
from argparse import Namespace
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import cast

import numpy as np
from gymnasium import spaces

from oarlock.agents.diamond.experience import episodes_in
from oarlock.core import seeds
from oarlock.core.errors import OarlockError
from oarlock.core.slots import Slots
from oarlock.core.trust import opening
from oarlock.entry.commands.eval_and_play import prepare
from oarlock.envs.boundary import Checked, Place
from oarlock.envs.datasets import Recorder, Recording, write_dataset
from oarlock.evaluation.evaluator import scores_of
from oarlock.policies.locating import Located
from oarlock.policies.saved import SavedModel
from oarlock.ranks.launch import World
from oarlock.ranks.solo import Solo
from oarlock.stores.checkpoints import INDEX, Checkpoints, saved_in
from oarlock.stores.models import read_card

log = logging.getLogger(__name__)


def save_dataset(run: Path, output: Path) -> None:
    """Write the episodes in a DIAMOND checkpoint, or in a run's newest one, as a Minari dataset in a new folder."""
    found = [run] if (run / INDEX).is_file() else saved_in(run / "checkpoints")
    if not found:
        raise OarlockError(
            f"{run} is no checkpoint, and no run that has one. To record a model's episodes, add --episodes N."
        )
    opening(found[0])
    model = SavedModel(found[0])
    slots = Checkpoints(found[0].parent, Solo(), Slots(model.card["env"]["count"])).read(found[0]).state.slots
    episodes = episodes_in([slot.get("agent", {}) for slot in slots])
    if not episodes:
        raise OarlockError(
            f"{found[0]} holds no episodes: only a world model keeps them. To record new ones, add --episodes N."
        )
    recordings = (
        Recording(e.frames, model.actions.to_env(e.action), np.asarray(e.reward), e.terminated) for e in episodes
    )
    frames = spaces.Box(0, 255, episodes[0].frames.shape[1:], np.uint8)
    _write(output, frames, model.actions.space, recordings, model.card["agent"])
    log.info(f"{output} has {len(episodes):,} episodes, of {sum(len(e.reward) for e in episodes):,} steps in all.")


def record_dataset(world: World, located: Located, options: Namespace, output: Path) -> None:
    """Play a model's episodes, and write them as a Minari dataset in a new folder."""
    # Not the episodes of an evaluation, or an agent that learns from them would be scored on what it has seen.
    seed = seeds.derive(read_card(located.folder)["seed"] if options.seed is None else options.seed, "dataset")
    model, suite = prepare(world, located, Namespace(**vars(options) | {"seed": seed}))
    (evaluator,) = suite.evaluators.values()
    task, played = evaluator.task, []
    if task.agents:
        raise OarlockError(f"A Minari dataset has one agent, and {task.name} has many.")

    def recordings(recorder: Recorder) -> Iterator[Recording]:
        for number in range(options.episodes):
            played.extend(evaluator.play(model.weights, [number], [cast(Checked, recorder)]))
            yield recorder.recording()

    with Recorder(task.make(Place("eval", task.home)), task.mask_source == "info") as recorder:
        _write(output, recorder.recorded_space, task.actions.space, recordings(recorder), model.card["agent"])
    steps, scores = sum(episode.length for episode in played), scores_of(played)
    success = (
        f", and the success rate {scores['eval/success_rate_mean']:.2f}" if "eval/success_rate_mean" in scores else ""
    )
    log.info(
        f"{output} has {len(played):,} episodes, of {steps:,} steps in all. The mean return is "
        f"{scores['eval/reward_mean']:.5g}{success}."
    )


def _write(
    output: Path, observations: spaces.Space, actions: spaces.Space, episodes: Iterable[Recording], agent: str
) -> None:
    """Write a dataset, whole or not at all."""
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial", dir=output.parent) as scratch:
            write_dataset(Path(scratch, "whole"), observations, actions, episodes, agent)
            Path(scratch, "whole").rename(output)
    except OSError as error:
        raise OarlockError(f"{output} cannot be written: {error}") from error
