"""The one place where what an environment returns is accepted or refused.

Every instance that Oarlock makes is wrapped in `Checked`. The back ends that step whole batches use the same rules,
through `require_batch`. Numbers are tested for NaN a batch at a time, by `require_finite`, which is far quicker.
"""

import math
import re
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, NoReturn

import gymnasium
import numpy as np
from gymnasium import spaces

from oarlock.core.errors import OarlockError
from oarlock.core.frames import as_rgb
from oarlock.core.types import MASK, Array
from oarlock.envs.infos import success_of
from oarlock.envs.spaces.masks import Masks
from oarlock.envs.spaces.nested import leaf_at
from oarlock.envs.spaces.observations import Leaf, Observations, is_image

Role = Literal["train", "eval", "suite", "video", "hindsight", "probe"]

# Stands in the rollout for an info value of the wrong form, for an agent that may never read it.
MISFIT = np.finfo(np.float32).min

_HEARTBEAT_SECONDS = 0.05
_BRIGHTEST_UNIT_PIXEL = 8  # in an image from 0 to 1, where noise and the counts of some grid worlds are clipped
_PLAIN_NUMBERS = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.bool_})
_NEW_API = (
    "Gymnasium's reset(seed=None, options=None) returns (observation, info), and its step returns "
    "(observation, reward, terminated, truncated, info)"
)


class Place(NamedTuple):
    """The role and slot of an environment instance. No two instances that a job has open have the same place."""

    role: Role
    slot: int

    def __str__(self) -> str:
        return {
            "train": f"slot {self.slot}",
            "eval": f"evaluation slot {self.slot}",
            "suite": f"slot {self.slot} of a suite's evaluation",
            "video": "the slot that is filmed",
            "hindsight": "the trial of its goals",
            "probe": "the trial before its first use",
        }[self.role]


class ObservationCheck:
    """Accepts one agent's observations, in the shapes of their space and with their action mask, or refuses them."""

    def __init__(self, space: spaces.Space, giver: str, masks: Masks | None = None, any_mask: bool = False) -> None:
        """`giver` is named in messages. With `any_mask`, an action mask in the observation may have any form."""
        self.space, self.masks, self._giver = space, masks, giver
        self._skipped = (MASK,) if any_mask or masks else None
        self._accept = self._acceptor(space, ())

    def __call__(self, observation: Any, info: Mapping[str, Any], final: bool = False) -> Any:
        observation = self._accept(observation)
        return self.masks.attach(observation, info, final) if self.masks else observation

    def _acceptor(self, space: Any, path: tuple[Any, ...]) -> Callable[[Any], Any]:
        name = _field_name(path)
        if not isinstance(space, spaces.Dict | spaces.Tuple):
            return _leaf_acceptor(space, name, self._giver)
        children: dict[Any, Any] = dict(space.items() if isinstance(space, spaces.Dict) else enumerate(space))
        parts = {key: self._acceptor(x, (*path, key)) for key, x in children.items() if (*path, key) != self._skipped}
        empty = {key for key, x in children.items() if isinstance(x, spaces.Dict | spaces.Tuple) and not len(x)}

        def accept(value: Any) -> Any:
            accepted = {}
            for key, accept_part in parts.items():
                try:
                    part = () if key in empty else value[key]
                except (LookupError, TypeError):
                    raise OarlockError(f"{self._giver} gave no {name}[{key!r}], which {space} needs.") from None
                accepted[key] = accept_part(part)
            if isinstance(space, spaces.Tuple):
                return tuple(accepted.values())
            return accepted | {MASK: value[MASK]} if len(parts) < len(children) and MASK in value else accepted

        return accept


class Checked(gymnasium.Wrapper):
    """A wrapper that converts an environment's results to Gymnasium's form, or refuses them, naming slot and field."""

    def __init__(self, env: gymnasium.Env, giver: str, place: Place, check: ObservationCheck | None) -> None:
        """An environment of many agents checks their observations itself, and has no `check`."""
        super().__init__(env)
        self._giver, self._place, self._check = giver, place, check
        if check and check.masks:
            self.observation_space = check.masks.space(check.space)
        # An array of the shape and type of the last one accepted needs no second look, if its values can be any.
        box = check.space if check and not check.masks and isinstance(check.space, spaces.Box) else None
        self._plain_shape, self._image = box.shape if box else None, is_image(box)
        self._plain_dtype: np.dtype | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        try:
            outcome = self.env.reset(seed=seed) if options is None else self.env.reset(seed=seed, options=options)
            observation, info = require_reset(outcome, self._giver)
            return self._check(observation, info) if self._check else observation, info
        except Exception as error:
            self.explain(error)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        try:
            outcome = self.env.step(action)
        except Exception as error:
            self.explain(error)
        return self.accept(outcome)

    def accept(self, outcome: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        """Check what the inner environment's `step` returned, and return it in Gymnasium's form."""
        try:
            observation, reward, terminated, truncated, info = outcome
            if (
                observation.shape == self._plain_shape
                and observation.dtype is self._plain_dtype
                and type(reward) in _PLAIN_NUMBERS
                and type(info) is dict
                and not (terminated or truncated)
            ):
                return outcome
        except (AttributeError, TypeError, ValueError):
            pass
        try:
            return self._converted(outcome)
        except OarlockError as error:
            self.explain(error)

    @property
    def gives_float32_vectors(self) -> bool:
        """Whether its observations are float32 vectors, any of which is valid."""
        space = self.observation_space
        return self._plain_shape is not None and len(self._plain_shape) == 1 and space.dtype == np.float32

    def render(self) -> Any:
        """The frame as RGB bytes, [height, width, 3]."""
        return as_rgb(self.env.render(), self._giver)

    def success(self, info: Mapping[str, Any]) -> float | None:
        """What the last info of an episode says of its success."""
        try:
            return success_of(info, self._giver)
        except OarlockError as error:
            self.explain(error)

    def _converted(self, outcome: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        giver = self._giver
        observation, reward, terminated, truncated, info = require_step(outcome, giver)
        reward, info = as_number(reward, "reward", giver), as_info(info, giver)
        terminated, truncated = as_flag(terminated, "terminated", giver), as_flag(truncated, "truncated", giver)
        if terminated or truncated:
            success = success_of(info, giver)
            info = info if success is None else {**info, "is_success" if "is_success" in info else "success": success}
        if self._check:
            given, observation = observation, self._check(observation, info, terminated or truncated)
            if (
                observation is given
                and self._plain_shape
                and (not self._image or _are_surely_pixels(self._check.space, given))
            ):
                self._plain_dtype = given.dtype
        return observation, reward, terminated, truncated, info

    def explain(self, error: Exception) -> NoReturn:
        """Raise an error that came out of the environment again, with its place."""
        if isinstance(error, OarlockError):
            raise OarlockError(f"In {self._place}, {error}") from error
        if _comes_from_old_api(error):
            raise OarlockError(f"{self._giver} has the API of old Gym ({error}). {_NEW_API}.") from error
        error.add_note(f"That was {self._giver}, in {self._place}.")
        raise error


# One of the instances that `step_all` steps: its position, itself, the `step` of the environment inside it, and a
# memoryview of where its observation goes, if a usual step needs nothing else done. A plain tuple unpacks the fastest.
Lane = tuple[int, Checked, Callable[[Any], Any], Any]


def step_all(
    lanes: Sequence[Lane],
    actions: Sequence[Any],
    rewards: np.ndarray,
    keep: Callable[[int, tuple], None],
    heartbeat: Callable[[], None],
) -> None:
    """Step each instance. A usual outcome is written into its row and into `rewards`, and any other goes to `keep`.

    A simple environment steps in a few microseconds, so every call here shows in the speed. Copying into a memoryview
    is itself the check: unlike copying into an array, it fails for any other length or type.
    """
    reward_cells, clock = rewards.data, time.monotonic
    next_heartbeat = clock() + _HEARTBEAT_SECONDS
    for position, env, step, row in lanes:
        try:
            outcome = step(actions[position])
        except Exception as error:
            env.explain(error)
        usual = False
        if row is not None:
            try:
                row[:], reward_cells[position], terminated, truncated, info = outcome
                usual = type(info) is dict and not (terminated or truncated)
            except (TypeError, ValueError, NotImplementedError):
                pass
        if not usual:
            keep(position, env.accept(outcome))
        if clock() > next_heartbeat:
            next_heartbeat = clock() + _HEARTBEAT_SECONDS
            heartbeat()


def _comes_from_old_api(error: Exception) -> bool:
    """Whether a wrapper has stumbled over the environment inside it, before the result could reach the checks."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    # A user's wrapper may unpack other things, so only Gymnasium's own code and ours give a sure sign.
    in_wrapper = frame.f_globals.get("__name__", "").startswith(("gymnasium.core", "gymnasium.wrappers", __name__))
    signs = {
        "reset": r"reset\(\) got an unexpected keyword argument '(seed|options)'|values to unpack \(expected 2",
        "step": r"values to unpack \(expected 5, got 4",
    }
    sign = signs.get(frame.f_code.co_name)
    return bool(in_wrapper and sign and re.search(sign, str(error)))


def require_reset(outcome: Any, giver: str) -> tuple[Any, dict[str, Any]]:
    """Return the observation and the info from the result of `reset`, or refuse a result of another form."""
    if not (isinstance(outcome, tuple | list) and len(outcome) == 2 and isinstance(outcome[1], Mapping | None)):
        raise OarlockError(f"{giver} gave no info from reset, as in the API of old Gym. {_NEW_API}.")
    return outcome[0], as_info(outcome[1], giver)


def require_step(outcome: Any, giver: str) -> tuple[Any, ...]:
    """Return the five values in the result of `step`, or refuse a result with more or fewer."""
    count = len(outcome) if isinstance(outcome, tuple | list) else 1
    if count != 5:
        old = ", as in the API of old Gym" * (count == 4)
        raise OarlockError(f"{giver} gave {count} values from step{old}. {_NEW_API}.")
    return tuple(outcome)


def as_number(value: Any, name: str, giver: str) -> float:
    """Convert any number, or an array of one, to a float. Refuse anything else, as the field `name` from `giver`."""
    if type(value) in _PLAIN_NUMBERS:
        return float(value)
    try:
        if value is not None:
            return float(np.asarray(value, float).item())
    except (TypeError, ValueError):
        pass
    raise OarlockError(f"{giver} gave the {name} {_brief(value)}, which is not one number.")


def require_single(shape: tuple[int, ...], name: str, giver: str) -> None:
    """Refuse a reward or a flag of more than one number in compiled code, where only its shape is known."""
    if not _fits(shape, ()):
        raise OarlockError(f"{giver} gave a {name} of shape {shape}, which is not one number.")


def as_flag(value: Any, name: str, giver: str) -> bool:
    """Convert a `terminated` or `truncated` value to a bool. Refuse text, and arrays that do not hold one value."""
    if type(value) in _PLAIN_NUMBERS:
        return bool(value)
    if isinstance(value, str) or np.size(value) != 1:
        raise OarlockError(f"{giver} gave {name}={_brief(value)}, which is neither True nor False.")
    return bool(np.ravel(value)[0])


def as_info(value: Any, giver: str) -> Any:
    """Return an environment's info if it is a mapping, or an empty dict for None. Refuse anything else."""
    if not isinstance(value, Mapping | None):
        raise OarlockError(f"{giver} gave the info {_brief(value)}, which is not a dict.")
    return {} if value is None else value


def info_field(info: Mapping[str, Any], name: str, shape: tuple[int, ...], where: str | None) -> Any:
    """A numeric field of the info, or 0 if there is none.

    A value of another form is refused, as given `where`. With no `where`, it becomes MISFIT.
    """
    value = info.get(name, 0)
    if (not shape and type(value) in _PLAIN_NUMBERS) or name not in info:
        return value
    try:
        array = np.asarray(value, np.float32)
        if _fits(array.shape, shape) and (where or value is not None):
            return array.reshape(shape)
    except (TypeError, ValueError):
        pass
    if where is None:
        return MISFIT
    raise OarlockError(
        f"{where} gave info[{name!r}] as {_brief(value)}, where the agent needs numbers of shape {shape}."
    )


def require_info_shape(name: str, given: tuple[int, ...], shape: tuple[int, ...], giver: str) -> None:
    """Refuse a field of a JAX environment's info that has another shape than the agent needs."""
    if not _fits(given, shape):
        raise OarlockError(f"{giver} gave info[{name!r}] of shape {given}, where the agent needs the shape {shape}.")


def require_batch(observations: Observations, batch: Any, slots: np.ndarray, giver: str, values: bool = True) -> None:
    """Refuse raw observations [slot, ...] that do not fit their space. In compiled code there are no `values` yet."""
    for leaf in observations.leaves:
        array, name = leaf_at(batch, leaf.path), _field_name(leaf.path)
        if not _fits(array.shape[1:], leaf.space.shape):
            raise OarlockError(f"In slot {slots[0]}, {_wrong_shape(giver, name, array.shape[1:], leaf.space)}")
        if values and (sample := telltale(leaf, array, np)) is not None:
            require_values(leaf, sample, slots, giver)


def telltale(leaf: Leaf, array: Any, xp: Any) -> Any:
    """What `require_values` must see of one part of raw observations [slot, ...], or None if any values will do.

    That is a discrete part's values, and an image's lowest and highest. `xp` is numpy or jax.numpy.
    """
    if isinstance(leaf.space, spaces.Discrete | spaces.MultiDiscrete):
        return array.reshape(-1, *leaf.space.shape or ()).astype("float32")
    if leaf.columns is None and not _are_surely_pixels(leaf.space, array):
        pixels = array.reshape(len(array), -1).astype("float32")
        return xp.stack([pixels.min(axis=1), pixels.max(axis=1)], axis=1)
    return None


def require_values(leaf: Leaf, sample: np.ndarray, slots: np.ndarray, giver: str) -> None:
    """Refuse values outside a part's space, from their `telltale` [slot, ...]."""
    name = _field_name(leaf.path)
    if leaf.columns is None:
        for row in {int(sample[:, 0].argmin()), int(sample[:, 1].argmax())}:
            _require_pixels(leaf.space, sample[row, 0], sample[row, 1], name, f"In slot {slots[row]}, {giver}")
        return
    for row in np.flatnonzero(_outside(leaf.space, sample).reshape(len(slots), -1).any(axis=1))[:1]:
        raise OarlockError(f"In slot {slots[row]}, {_not_in(giver, name, sample[row], leaf.space)}")


def seems_finite(array: Array) -> bool:
    """Whether an array has no NaN or infinity: a quick test before `require_finite`, false for huge numbers too."""
    return array.dtype.kind != "f" or math.isfinite(array.__array_namespace__().vdot(array, array))


def require_finite(fields: Mapping[str, Array], place_of: Callable[[int], object], step: int) -> None:
    """Refuse a NaN or an infinity in rewards or in the parts of observations, each [column, ...]."""
    for name, array in fields.items():
        if not np.isfinite(array).all():
            where = np.argwhere(~np.isfinite(array))[0]
            field = "observation" if name == "vector" else name
            raise OarlockError(
                f"The environment in {place_of(where[0])} gave {array[tuple(where)]} in its {field} at its step {step}."
            )


def _leaf_acceptor(space: Any, name: str, giver: str) -> Callable[[Any], np.ndarray]:
    discrete, image = isinstance(space, spaces.Discrete | spaces.MultiDiscrete), is_image(space)

    def accept(value: Any) -> np.ndarray:
        try:
            array = np.asarray(value)
            if value is None:
                raise TypeError
            if array.dtype.kind not in "biuf":
                array = array.astype(float)
        except (TypeError, ValueError):
            raise OarlockError(_not_in(giver, name, value, space)) from None
        if array.shape != space.shape:
            if not _fits(array.shape, space.shape):
                raise OarlockError(_wrong_shape(giver, name, array.shape, space))
            array = array.reshape(space.shape)
        if discrete and _outside(space, array).any():
            raise OarlockError(_not_in(giver, name, array, space))
        if image and not _are_surely_pixels(space, array):
            _require_pixels(space, array.min(), array.max(), name, giver)
        return array.astype(space.dtype) if discrete and array.dtype.kind != "i" else array

    return accept


def _are_surely_pixels(space: Any, array: np.ndarray) -> bool:
    """Whether an image's type alone keeps its values within the bounds of its space."""
    return array.dtype == bool or (array.dtype == np.uint8 and space.high.flat[0] == 255)


def _require_pixels(space: spaces.Box, low: float, high: float, name: str, giver: str) -> None:
    """Judge an image by its extremes. It is kept as bytes, which would hide a NaN or a wrong scale."""
    if space.high.max() == 1:
        fits = low >= -1 and high <= _BRIGHTEST_UNIT_PIXEL
    else:
        fits = low >= 0 and high < 256 and not 0 < high < 1
    if not fits:
        raise OarlockError(f"{giver} gave its {name} values from {low:g} to {high:g}, but its space is {space}.")


def _outside(space: Any, array: np.ndarray) -> np.ndarray:
    counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
    outside = (array < space.start) | (array >= space.start + counts)
    return np.asarray(outside | (array % 1 != 0) if array.dtype.kind == "f" else outside)


def _fits(shape: tuple[int, ...], wanted: tuple[int, ...]) -> bool:
    """Whether two shapes differ only by axes of length 1, so that no number would be repeated or moved."""
    return [n for n in shape if n != 1] == [n for n in wanted if n != 1]


def _field_name(path: tuple[Any, ...]) -> str:
    return "observation" + "".join(f"[{key!r}]" for key in path)


def _wrong_shape(giver: str, name: str, shape: tuple[int, ...], space: Any) -> str:
    return f"{giver} gave an {name} of shape {shape}, but its space has shape {space.shape}."


def _not_in(giver: str, name: str, value: Any, space: Any) -> str:
    if getattr(value, "dtype", None) == np.float32 and np.all(value % 1 == 0):
        value = value.astype(int)
    return f"{giver} gave the {name} {_brief(value)}, which is not in {space}."


def _brief(value: Any) -> str:
    text = " ".join(repr(value.tolist() if isinstance(value, np.ndarray | np.generic) else value).split())
    return text if len(text) <= 80 else f"{text[:77]}..."
