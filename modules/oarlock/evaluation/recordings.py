"""An evaluated episode as a file: its environment, its seed and its actions."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from oarlock.core.errors import OarlockError
from oarlock.core.plain import to_plain
from oarlock.core.settings import describe
from oarlock.envs.carryover import Carryover, Statistics
from oarlock.envs.settings import EnvSettings
from oarlock.envs.spaces.nested import map_leaves
from oarlock.envs.stored import stored_settings
from oarlock.evaluation.evaluator import ActionLog, Watcher
from oarlock.stores.files import DamagedError, read_json, writing

FORMAT = 3
SUFFIX = ".replay.json"


def write_recording(
    path: Path, model: str, settings: EnvSettings, recording: ActionLog, normalizers: Statistics
) -> None:
    """Write an evaluation episode's environment settings, seed, actions and rewards to a JSON file."""
    content = {"format": FORMAT, "model": model, "env": describe(settings, named=False)} | vars(recording)
    with writing(path) as scratch:
        scratch.write_text(json.dumps(to_plain(content | {"normalizers": normalizers})) + "\n")


class RecordedEpisode:
    """An episode that `write_recording` has saved, read from its file so that it can be played again."""

    def __init__(self, path: Path, typed_env: str | None = None) -> None:
        """`typed_env` takes the place of the environment that the file names."""
        self._path, stored = path, read_json(path, FORMAT)
        try:
            self.env = stored_settings(stored["env"], typed_env).elsewhere(typed_env, {})
            self._normalizers = dict(stored.get("normalizers", {}))
            self._seed = int(stored["seed"])
            self._steps = list(zip(stored["actions"], map(float, stored["rewards"]), strict=True))
        except (LookupError, TypeError, ValueError) as error:
            raise DamagedError(path, repr(error)) from error

    def play(self, env: Any, watch: Watcher) -> tuple[float, int]:
        """Take the recorded actions in `env`, checking each reward against the file's. Give the return and length."""
        Carryover(env).freeze_at(self._normalizers)
        env.reset(seed=self._seed)
        watch()
        total = 0.0
        for step, (stored, expected) in enumerate(self._steps, 1):
            try:
                action = map_leaves(env.action_space, stored, _typed)
                if not env.action_space.contains(action):
                    raise ValueError(f"it is not in {env.action_space}")
            except (LookupError, TypeError, ValueError, OverflowError) as error:
                raise DamagedError(self._path, f"action {step} is {stored}: {error}") from error
            reward = float(env.step(action)[1])
            watch()
            if not np.isclose(reward, expected, rtol=1e-5, atol=1e-5):
                raise OarlockError(
                    f"{self._path} does not replay: step {step} earns {reward} here, and earned {expected}. "
                    "The environment has changed, or has randomness that its seed does not fix."
                )
            total += reward
        return total, len(self._steps)


def _typed(space: Any, stored: Any) -> Any:
    return np.array(stored, space.dtype).reshape(space.shape)[()]
