"""Action masks, which become one flat array in the observation, wherever the environment gives them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from oarlock.core.errors import OarlockError
from oarlock.core.types import MASK
from oarlock.envs.spaces.actions import Actions

Source = Literal["info", "observation"]


def find_source(space: spaces.Space, first_info: Mapping[str, Any]) -> Source | None:
    """Where an environment gives its action mask: in the "observation", in the "info", or None if in neither."""
    if isinstance(space, spaces.Dict) and MASK in space.spaces:
        return "observation"
    return "info" if MASK in first_info else None


def require_legal(masks: np.ndarray, choices: tuple[int, ...], giver: str) -> None:
    """Refuse action masks [..., sum(choices)] that leave any discrete choice without a legal value."""
    open_choices = np.logical_or.reduceat(masks != 0, np.cumsum((0, *choices[:-1])), axis=-1)
    if not open_choices.all():
        which = f" for choice {np.argwhere(~open_choices)[0, -1]}" if len(choices) > 1 else ""
        raise OarlockError(
            f"{giver} gave an {MASK} with no legal action{which}, in an episode that goes on. "
            "End the episode there, allow an action that does nothing, or set env.masks=false."
        )


@dataclass(frozen=True)
class Masks:
    """Moves an environment's action mask, from its observation or its info, into a flat `action_mask` entry."""

    source: Source
    actions: Actions
    giver: str  # for messages

    def space(self, raw: spaces.Space) -> spaces.Dict:
        parts = dict(raw.items()) if isinstance(raw, spaces.Dict) else {"observation": raw}
        return spaces.Dict([*(parts | {MASK: spaces.MultiBinary(sum(self.actions.shape.choices))}).items()])

    def attach(self, observation: Any, info: Mapping[str, Any], final: bool = False) -> dict[str, Any]:
        """Return the observation as a dict, with the checked, flat mask as its entry `action_mask`.

        Without a mask, all actions are legal. Nothing acts on a final observation, so its mask may be empty.
        """
        parts = observation if isinstance(observation, Mapping) else {"observation": observation}
        given, choices = (info if self.source == "info" else parts).get(MASK), self.actions.shape.choices
        mask = np.ones(sum(choices), bool) if given is None else _flat(given, self.actions.space) != 0
        if len(mask) != sum(choices):
            raise OarlockError(
                f"{self.giver} gave an {MASK} of {len(mask)} entries, where {self.actions.space} needs "
                f"{sum(choices)}: one for each value of each choice. env.masks=false ignores it."
            )
        if not final and not (mask.any() and len(choices) == 1):
            require_legal(mask, choices, self.giver)
        return {**parts, MASK: mask}


def _flat(mask: Any, space: Any) -> np.ndarray:
    """From a flat array, or from the nested form that a Gymnasium space's `sample` takes."""
    if isinstance(mask, Mapping) and isinstance(space, spaces.Dict):
        return np.concatenate([_flat(mask.get(key), part) for key, part in space.items()])
    if isinstance(mask, tuple | list) and any(x is None or not np.isscalar(x) for x in mask):
        parts = [*space] if isinstance(space, spaces.Tuple) and len(space) == len(mask) else [None] * len(mask)
        return np.concatenate([_flat(x, part) for x, part in zip(mask, parts, strict=True)])
    return np.ravel([] if mask is None else mask)
