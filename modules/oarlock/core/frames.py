"""Frames for videos, from the forms in which environments and agents give them."""

from typing import Any

import numpy as np

from oarlock.core.errors import OarlockError


def as_rgb(frame: Any, giver: str) -> np.ndarray:
    """Convert a frame to RGB bytes [height, width, 3]. `giver` names its source in error messages.

    The frame may be grey, RGB or RGBA, with the channels first or last, and with values up to 255 or up to 1.
    """
    try:
        array = np.asarray(frame)
    except ValueError:
        array = np.asarray(None)
    if array.dtype.kind not in "biuf":
        raise OarlockError(f"{giver} gave {'None' if frame is None else type(frame).__name__} in place of a frame.")
    shape = array.shape
    if array.ndim == 2:
        array = array[..., None]
    if array.ndim == 3 and array.shape[-1] > 4 and array.shape[0] in (1, 3, 4):
        array = array.transpose(1, 2, 0)
    if array.ndim != 3 or array.shape[-1] not in (1, 3, 4) or not array.size:
        raise OarlockError(f"{giver} gave a frame of shape {shape}, which is not (height, width, 3).")
    array = array.repeat(3, axis=-1) if array.shape[-1] == 1 else array[..., :3]
    if array.dtype == np.uint8:
        return array
    low, high = array.min(), array.max()
    if not (low > -1 and high < 256):
        raise OarlockError(f"{giver} gave a frame with values from {low:g} to {high:g}, which is not 0 to 255.")
    return np.rint(array * 255.0 if high < 2 else array).clip(0, 255).astype(np.uint8)  # rounding may overshoot 1


def resized(frame: np.ndarray, height: int, width: int) -> np.ndarray:
    """The frame at another size, by its nearest pixels."""
    if frame.shape[:2] == (height, width):
        return frame
    return frame[np.arange(height) * frame.shape[0] // height][:, np.arange(width) * frame.shape[1] // width]
