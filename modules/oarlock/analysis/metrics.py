"""What is known of a log column from its name: what to call it, and which values it can have."""

import math
import re

import numpy as np

from oarlock.analysis.statistics import Estimate

_NAMES = {
    "reward": "Evaluation return",
    "success_rate": "Success rate",
    "eval/reward_mean": "Evaluation return",
    "eval/success_rate_mean": "Success rate",
    "eval/length_mean": "Evaluation episode length",
    "train/reward_mean": "Training return",
    "train/success_rate_mean": "Training success rate",
    "train/length_mean": "Training episode length",
    "SPS": "Steps per second",
    "timesteps": "Environment steps",
    "time/total": "Wall time (s)",
}
_RANGES = (
    (r"success|_share$|_fraction$|probability", (0.0, 1.0)),
    (r"_percent$", (0.0, 100.0)),
    (r"length|_std$|_norm$|_bytes$|^SPS$|^time/|^episodes$|/kl$|/alpha$", (0.0, math.inf)),
)


def readable_metric(column: str) -> str:
    """The column's name for an axis or a table."""
    words = column.removeprefix("env/").removeprefix("train/").replace("/", " ").replace("_", " ")
    return _NAMES.get(column, words[:1].upper() + words[1:])


def range_of(column: str, values: np.ndarray) -> tuple[float, float]:
    """The lowest and the highest value that the column can have. Its `values` must bear out what its name suggests."""
    for pattern, (low, high) in _RANGES:
        if re.search(pattern, column) and not ((values < low) | (values > high)).any():
            return low, high
    return -math.inf, math.inf


def within_range(estimate: Estimate, column: str, values: np.ndarray) -> Estimate:
    """The estimate from these values of a column, with its band cut off where the column's range ends."""
    ends = range_of(column, values)
    return Estimate(estimate.centre, estimate.low.clip(*ends), estimate.high.clip(*ends))
