"""Episodes on disk, in Minari's format."""

import contextlib
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

from oarlock.core.errors import OarlockError
from oarlock.core.protocols import Heartbeat
from oarlock.core.types import MASK
from oarlock.envs.boundary import Checked
from oarlock.envs.spaces.nested import leaf_at, leaf_spaces, map_leaves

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
    infos: Mapping[str, np.ndarray] = {}  # the numeric fields, from the reset on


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
        infos = {name: x for name, x in (episode.get("infos") or {}).items() if _is_numeric(x)}
        return Recording(episode["observations"], episode["actions"], rewards, bool(flags["terminations"][-1]), infos)

    def masks(self, number: int, recording: Recording, size: int) -> np.ndarray:
        """The action masks that an episode has in its infos."""
        with self._naming(number):
            if MASK not in recording.infos:
                raise ValueError(f"its infos have no {MASK}, as the environment's do. env.masks=false does without")
            count = len(recording.rewards) + 1
            return _field(recording.infos[MASK], MASK, spaces.MultiBinary(size), count).astype(np.float32)

    @contextlib.contextmanager
    def _naming(self, number: int) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            reason = error.args[0] if isinstance(error, KeyError) else error
            raise OarlockError(f"The dataset {self.name} is malformed, in episode {number}: {reason}.") from error


def _is_numeric(values: Any) -> bool:
    return isinstance(values, np.ndarray) and values.ndim > 0 and values.dtype.kind in "biuf"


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


class Recorder(gymnasium.Wrapper):
    """Keeps a copy of all that happens in the current episode of a checked environment.

    With `masks_in_info`, an action mask goes back from the observation into the info, where the environment had it.
    """

    def __init__(self, env: Checked, masks_in_info: bool) -> None:
        super().__init__(env)
        self._masks_in_info = masks_in_info
        self.recorded_space = env.env.observation_space if masks_in_info else env.observation_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._observations: list[Any] = []
        self._infos: list[dict[str, np.ndarray]] = []
        self._actions: list[Any] = []
        self._rewards: list[float] = []
        self._keep(observation, info)
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        self._actions.append(_copied(self.action_space, action))
        observation, reward, self._terminated, truncated, info = self.env.step(action)
        self._rewards.append(float(reward))
        self._keep(observation, info)
        return observation, reward, self._terminated, truncated, info

    def success(self, info: Mapping[str, Any]) -> float | None:
        return self.env.get_wrapper_attr("success")(info)

    def recording(self) -> Recording:
        """The episode so far. Of the infos, it has the numeric fields that keep one shape, with 0 where they lack."""
        infos = {}
        for name, example in ChainMap(*self._infos).items():
            values = [info.get(name, np.zeros_like(example)) for info in self._infos]
            if all(value.shape == example.shape for value in values):
                infos[name] = np.stack(values)
        observations = _stacked(self.recorded_space, self._observations)
        actions = _stacked(self.action_space, self._actions)
        return Recording(observations, actions, np.array(self._rewards), bool(self._terminated), infos)

    def _keep(self, observation: Any, info: dict[str, Any]) -> None:
        if self._masks_in_info:
            info = info | {MASK: observation[MASK]}
            observation = observation if isinstance(self.recorded_space, spaces.Dict) else observation["observation"]
        self._observations.append(_copied(self.recorded_space, observation))
        self._infos.append(_numbers(info))


def _copied(space: spaces.Space, value: Any) -> Any:
    return map_leaves(space, value, lambda leaf, x: np.array(x, leaf.dtype).reshape(leaf.shape))


def _stacked(space: spaces.Space, values: list[Any]) -> Any:
    empty: Any = create_empty_array(space, len(values))
    return concatenate(space, values, empty)


def _numbers(info: Mapping[Any, Any]) -> dict[str, np.ndarray]:
    """The fields of an info that are numbers or arrays of them, and whose names can be those of a file's entries."""
    fields = {name: np.array(x) for name, x in info.items() if isinstance(x, int | float | np.generic | np.ndarray)}
    return {name: x for name, x in fields.items() if str(name).isidentifier() and x.dtype.kind in "biuf"}


def write_dataset(
    folder: Path, observation_space: Any, action_space: Any, episodes: Iterable[Recording], algorithm: str
) -> None:
    """Write episodes into `folder` as a Minari dataset.

    Frames are kept as they are, not as JPEG. An episode that has not terminated is marked as truncated.
    """
    folder.mkdir(exist_ok=True)
    storage = MinariStorage.new(folder / "data", observation_space, action_space, jpeg_encoding=False)
    facts = {"dataset_id": "oarlock/collected-v0", "minari_version": minari.__version__, "algorithm_name": algorithm}
    storage.update_metadata(facts)

    def buffer(episode: Recording) -> Any:
        last = np.arange(len(episode.rewards)) == len(episode.rewards) - 1
        flags = {"terminations": last & episode.terminated, "truncations": last & (not episode.terminated)}
        steps = {"observations": episode.observations, "actions": episode.actions, "rewards": episode.rewards}
        return EpisodeBuffer(**steps, **flags, infos=dict(episode.infos))

    storage.update_episodes(map(buffer, episodes))
