"""Summaries of numbers that all ranks have gathered."""

import math
from collections.abc import Sequence


def mean_and_std(values: Sequence[float]) -> tuple[float, float]:
    """The mean and standard deviation, by exact sums, so that they do not depend on which rank held which value."""
    mean = math.fsum(values) / len(values)
    return mean, math.sqrt(math.fsum((value - mean) ** 2 for value in values) / len(values))


def extremes(name: str, values: Sequence[float]) -> dict[str, float]:
    """The log columns NAME_min and NAME_max for some values, or none if there are no values."""
    return {f"{name}_min": float(min(values)), f"{name}_max": float(max(values))} if values else {}
