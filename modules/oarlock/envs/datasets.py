"""Episodes on disk, in Minari's format."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from oarlock.core.errors import OarlockError
from oarlock.core.protocols import Heartbeat
from oarlock.envs.spaces.nested import leaf_at, leaf_spaces

try:
    import minari
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import METADATA_FILE_NAME, MinariStorage
    from minari.storage import get_dataset_path
except ImportError as error:
    raise OarlockError("Datasets need an extra: pip install '.[minari]'.") from error

_FLAGS = ("terminations", "truncations")


class Recording(NamedTuple):
    """One episode of n steps, as its environment gave and took it."""

    observations: Any  # n + 1 of them
    actions: Any
    rewards: np.ndarray
    terminated: bool


class Dataset:
    """A Minari dataset, opened for reading and checked episode by episode.

    `name` is a dataset's folder, or its id among those that Minari has downloaded.
    """

    def __init__(self, name: str) -> None:
        self.name, path = name, Path(name).expanduser().absolute()
        found = [folder for folder in (path / "data", path) if (folder / METADATA_FILE_NAME).is_file()]
        found = found or [get_dataset_path() / name / "data"]
        if not (found[0] / METADATA_FILE_NAME).is_file():
            raise OarlockError(
                f"There is no dataset at {name}, which would hold data/{METADATA_FILE_NAME}. "
                "Fetch a public one with: minari download ID."
            )
        try:
            metadata = MinariStorage.read_raw_metadata(found[0])
            # Without the spaces, Minari would run whatever code the file names, to learn them.
            for field in {"observation_space", "action_space", "data_format", "total_episodes"} - metadata.keys():
                raise ValueError(f"it has no {field}")
            self._storage, self.episodes = MinariStorage.read(found[0]), int(metadata["total_episodes"])
            if self.episodes < 1:
                raise ValueError("it counts no episodes")
        except Exception as error:
            raise OarlockError(f"The dataset {name} cannot be opened by its {METADATA_FILE_NAME}: {error}.") from error
        self.steps = int(metadata.get("total_steps", 0))
        self.observation_space, self.action_space = self._storage.observation_space, self._storage.action_space

    def lengths(self, numbers: Sequence[int], heartbeat: Heartbeat) -> list[int]:
        """The lengths in steps of the episodes with these `numbers`, as their metadata states. `read` checks them."""
        lengths, facts = [], iter(self._storage.get_episode_metadata(numbers))
        for number in numbers:
            with self._naming(number):
                lengths.append(int(next(facts).get("total_steps", 0)))
                if lengths[-1] < 1:
                    raise ValueError("total_steps is missing, or counts no steps")
            heartbeat()
        return lengths

    def read(self, number: int) -> Recording:
        with self._naming(number):
            (n,) = (facts.get("total_steps") for facts in self._storage.get_episode_metadata([number]))
            (episode,) = self._storage.get_episodes([number])
            rewards = _field(
                episode["rewards"], "rewards", spaces.Box(-np.inf, np.inf, ()), n or len(episode["rewards"])
            )
            n = len(rewards)
            for name, space in {"observations": self.observation_space, "actions": self.action_space}.items():
                for path, leaf in leaf_spaces(space, name.capitalize()):
                    label = ".".join(map(str, (name, *path)))
                    _field(leaf_at(episode[name], path), label, leaf, n + (name == "observations"))
            flags = {name: _field(episode[name], name, spaces.Discrete(2), n) for name in _FLAGS}
            for name, values in flags.items():
                if values[:-1].any():
                    raise ValueError(f"{name} is set at step {values.argmax()}, before the last")
        return Recording(episode["observations"], episode["actions"], rewards, bool(flags["terminations"][-1]))

    @contextlib.contextmanager
    def _naming(self, number: int) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            reason = error.args[0] if isinstance(error, KeyError) else error
            raise OarlockError(f"The dataset {self.name} is malformed, in episode {number}: {reason}.") from error


def _field(values: Any, name: str, space: Any, count: int) -> np.ndarray:
    array = np.asarray(values)
    expected = (int(count) or 1, *space.shape)
    if array.shape != expected:
        raise ValueError(f"{name} has shape {array.shape}, where its steps and its space need {expected}")
    if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise ValueError(f"{name} holds something that is not a finite number")
    if isinstance(space, spaces.Box):
        fits = space.dtype.kind == "f" or np.array_equal(array, array.astype(space.dtype))
    else:
        fits = all(space.contains(x.astype(space.dtype)[()]) and (x % 1 == 0).all() for x in np.unique(array, axis=0))
    if not fits:
        raise ValueError(f"{name} has a value that is not in {space}")
    return array


def write_dataset(
    folder: Path, observation_space: Any, action_space: Any, episodes: Iterable[Recording], algorithm: str
) -> None:
    """Write episodes into `folder` as a Minari dataset.

    Frames are kept as they are, not as JPEG. An episode that has not terminated is marked as truncated.
    """
    storage = MinariStorage.new(folder / "data", observation_space, action_space, jpeg_encoding=False)
    facts = {"dataset_id": "oarlock/collected-v0", "minari_version": minari.__version__, "algorithm_name": algorithm}
    storage.update_metadata(facts)

    def buffer(episode: Recording) -> Any:
        last = np.arange(len(episode.rewards)) == len(episode.rewards) - 1
        flags = {"terminations": last & episode.terminated, "truncations": last & (not episode.terminated)}
        return EpisodeBuffer(
            observations=episode.observations, actions=episode.actions, rewards=episode.rewards, **flags
        )

    storage.update_episodes(map(buffer, episodes))
