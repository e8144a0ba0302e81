"""Stacks of frames, of which a replay buffer stores only the oldest frame for each step.

Within an episode, the other frames of a step's stack are the oldest frames of the steps that follow. Those that would
lie past the episode's end are in its final observation, which the buffer holds whole.
"""

import numpy as np


def stacked(frames: np.ndarray, past_end: np.ndarray, final: np.ndarray) -> np.ndarray:
    """Stacks [row, height, width, k * channels] from the stored `frames` [row, k, height, width, channels].

    `past_end` [row, k] counts a frame's steps from its episode's final observation, and is negative before that one.
    `final` has that observation for each row that reaches it.
    """
    _, k, height, width, channels = frames.shape
    of_final = past_end[past_end[:, -1] >= 0]
    row, place = (of_final >= 0).nonzero()
    frames[past_end >= 0] = final.reshape(-1, height, width, k, channels)[row, :, :, of_final[row, place]]
    stacks = np.empty((len(frames), height, width, k, channels), frames.dtype)
    for frame in range(k):  # several times quicker than one transposed copy
        stacks[..., frame, :] = frames[:, frame]
    return stacks.reshape(-1, height, width, k * channels)
