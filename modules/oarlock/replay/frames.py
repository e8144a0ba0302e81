"""Stacks of frames, of which a replay buffer stores only the oldest frame for each step.

Within an episode, the other frames of a step's stack are the oldest frames of the steps that follow. Those that would
lie past the episode's end are in its final observation, which the buffer holds whole.
"""

import numpy as np

from oarlock.core.types import Rollout
from oarlock.envs.spaces.observations import Observations, is_stack


def possible_stacks(observations: Observations) -> dict[str, int]:
    """The channels of one frame, for each image whose shape says that it may be a stack of consecutive frames."""
    shapes = {leaf.part: leaf.space.shape for leaf in observations.leaves if leaf.columns is None}
    return {part: (*shape, 1)[3] for part, shape in shapes.items() if is_stack(shape) and shape[0] > 1}


def moves_on_by_one(rollout: Rollout, part: str, channels: int) -> bool:
    """Whether every step of a rollout drops this image's oldest frame, and keeps the others."""
    return np.array_equal(rollout.obs[part][..., channels:], rollout.next_obs[part][..., :-channels])


def stacked(frames: np.ndarray, past_end: np.ndarray, final: np.ndarray) -> np.ndarray:
    """Stacks [row, height, width, k * channels] from the stored `frames` [row, k, height, width, channels].

    `past_end` [row, k] counts a frame's steps from its episode's final observation, and is negative before that one.
    `final` has that observation for each row that reaches it.
    """
    _, k, height, width, channels = frames.shape
    near_end = past_end[past_end[:, -1] >= 0]
    row, place = (near_end >= 0).nonzero()
    frames[past_end >= 0] = final.reshape(-1, height, width, k, channels)[row, :, :, near_end[row, place]]
    stacks = np.empty((len(frames), height, width, k, channels), frames.dtype)
    for frame in range(k):  # several times quicker than one transposed copy
        stacks[..., frame, :] = frames[:, frame]
    return stacks.reshape(-1, height, width, k * channels)
