"""What environments and wrappers carry over from one episode to the next.

A running episode is brought back by playing its actions again. Anything older must be offered: by the two methods
`checkpoint_state()` and `restore_checkpoint_state(state)`, or by being one of Gymnasium's two normalizers.
"""

import copy
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.wrappers import NormalizeObservation, NormalizeReward

from oarlock.core.errors import OarlockError
from oarlock.core.plain import to_plain
from oarlock.core.types import Tree

Statistics = dict[str, dict[str, Any]]  # the mean, var and count of each normalizer, by its layer's name

_NORMALIZERS = (NormalizeObservation, NormalizeReward)
_MOMENTS = ("mean", "var", "count")


def layers_of(env: Any) -> Iterator[Any]:
    """An environment's wrappers from the outside in, and then the environment itself."""
    seen = set()
    while env is not None and id(env) not in seen:
        seen.add(id(env))
        yield env
        try:
            # Not through a wrapper's __getattr__; nor through __dict__, after which Python finds attributes slower.
            env = object.__getattribute__(env, "env")
        except AttributeError:
            return


class Carryover:
    """The layers of one instance that have something to carry over. It is false if there are none."""

    def __init__(self, env: Any) -> None:
        self._offering: dict[str, Any] = {}
        self._normalizers: dict[str, Any] = {}
        counts = Counter[str]()
        for layer in layers_of(env):
            kind = type(layer).__name__
            counts[kind] += 1
            if hasattr(type(layer), "checkpoint_state"):
                self._offering[f"{kind} {counts[kind]}"] = layer
            elif isinstance(layer, _NORMALIZERS):
                self._normalizers[f"normalizer {kind} {counts[kind]}"] = layer

    def __bool__(self) -> bool:
        return bool(self._offering or self._normalizers)

    def check(self) -> None:
        """Refuse, before training, a state that could not be saved or restored."""
        for layer in self._offering.values():
            name = type(layer).__name__
            if not hasattr(type(layer), "restore_checkpoint_state"):
                raise OarlockError(f"{name} has checkpoint_state(), so it needs restore_checkpoint_state(state) too.")
            try:
                state = layer.checkpoint_state()
                to_plain(state)
                _require_text_keys(state)
            except TypeError as error:
                raise OarlockError(
                    f"{name}.checkpoint_state() must give numbers, text and arrays, in lists and dicts: {error}."
                ) from error

    def state(self) -> dict[str, Tree]:
        """A copy of the state that each layer carries over, by the layer's name."""
        state = {name: layer.checkpoint_state() for name, layer in self._offering.items()}
        for name, layer in self._normalizers.items():
            state[name] = {key: getattr(_running_moments(layer), key) for key in _MOMENTS}
            if isinstance(layer, NormalizeReward):
                state[name]["return"] = layer.discounted_reward
        return copy.deepcopy(state)

    def restore(self, state: Mapping[str, Tree]) -> None:
        """Give the layers a saved `state()`. Layers that the state lacks stay as they are."""
        state = copy.deepcopy(state)
        for name in self._offering.keys() & state.keys():
            self._offering[name].restore_checkpoint_state(state[name])
        for name in self._normalizers.keys() & state.keys():
            layer = self._normalizers[name]
            vars(_running_moments(layer)).update({key: state[name][key] for key in _MOMENTS})
            if "return" in state[name]:
                layer.discounted_reward = state[name]["return"]

    def freeze_at(self, statistics: Statistics) -> list[str]:
        """Give the normalizers those statistics for good. The result names the statistics that found no normalizer."""
        self.restore(statistics)
        for name in self._normalizers.keys() & statistics.keys():
            self._normalizers[name].update_running_mean = False
        return [name.split()[1] for name in statistics if name not in self._normalizers]


def statistics_in(state: Mapping[str, Tree]) -> Statistics:
    """The normalizers' part of an instance's state."""
    return {name: {key: own[key] for key in _MOMENTS} for name, own in state.items() if name.startswith("normalizer ")}


def pooled(by_slot: Sequence[Statistics]) -> Statistics:
    """Merge the normalizer statistics of several instances into the mean, variance and count of all they have seen."""
    together = {}
    for name in by_slot[0]:
        means, variances, counts = (np.array([own[name][key] for own in by_slot], float) for key in _MOMENTS)
        mean = np.average(means, axis=0, weights=counts)
        variance = np.average(variances + np.square(means - mean), axis=0, weights=counts)
        together[name] = {"mean": np.asarray(mean), "var": np.asarray(variance), "count": float(counts.sum())}
    return together


def _running_moments(layer: Any) -> Any:
    return layer.obs_rms if isinstance(layer, NormalizeObservation) else layer.return_rms


def _require_text_keys(state: Any) -> None:
    """Other keys would come back from a file as text."""
    if isinstance(state, Mapping) and not all(isinstance(key, str) for key in state):
        raise TypeError("the keys of a dict must be text")
    for item in state.values() if isinstance(state, Mapping) else state if isinstance(state, list | tuple) else ():
        _require_text_keys(item)
