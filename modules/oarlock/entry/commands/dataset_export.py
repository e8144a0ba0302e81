"""oarlock dataset: the episodes in a checkpoint, as a Minari dataset."""

import logging
import tempfile
from pathlib import Path

import numpy as np
from gymnasium import spaces

from oarlock.agents.diamond.experience import episodes_in
from oarlock.core.errors import OarlockError
from oarlock.core.slots import Slots
from oarlock.core.trust import opening
from oarlock.envs.datasets import Recording, write_dataset
from oarlock.policies.saved import SavedModel
from oarlock.ranks.solo import Solo
from oarlock.stores.checkpoints import INDEX, Checkpoints, saved_in

log = logging.getLogger(__name__)


def save_dataset(run: Path, output: Path) -> None:
    """Write the episodes in a DIAMOND checkpoint, or in a run's newest one, as a Minari dataset in a new folder."""
    run, output = run.expanduser(), output.expanduser().absolute()
    found = [run] if (run / INDEX).is_file() else saved_in(run / "checkpoints")
    if not found:
        raise OarlockError(f"{run} is no checkpoint, and no run that has one.")
    if output.exists():
        raise OarlockError(f"{output} exists already. Name a new folder.")
    opening(found[0])
    model = SavedModel(found[0])
    slots = Checkpoints(found[0].parent, Solo(), Slots(model.card["env"]["count"])).read(found[0]).state.slots
    episodes = episodes_in([slot.get("agent", {}) for slot in slots])
    if not episodes:
        raise OarlockError(f"{found[0]} holds no episodes: only a world model that collects them keeps them.")
    recordings = (
        Recording(e.frames, model.actions.to_env(e.action), np.asarray(e.reward), e.terminated) for e in episodes
    )
    frames = spaces.Box(0, 255, episodes[0].frames.shape[1:], np.uint8)
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial", dir=output.parent) as scratch:
            Path(scratch, "whole").mkdir()
            write_dataset(Path(scratch, "whole"), frames, model.actions.space, recordings, model.card["agent"])
            Path(scratch, "whole").rename(output)
    except OSError as error:
        raise OarlockError(f"{output} cannot be written: {error}") from error
    log.info(f"{output} has {len(episodes):,} episodes, of {sum(len(e.reward) for e in episodes):,} steps in all.")
