"""Summaries over seeds, with 95% intervals."""

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

RESAMPLES = 50_000
_AT_ONCE = 1000


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """The mean along the last axis, without the lowest and the highest quarter of the scores, each rounded down."""
    cut = scores.shape[-1] // 4
    return np.asarray(np.sort(scores)[..., cut : scores.shape[-1] - cut].mean(axis=-1))


def bootstrap_interval(strata: Sequence[Sequence[float]]) -> tuple[float, float]:
    """The 95% stratified bootstrap interval of the interquartile mean (Agarwal et al. 2021).

    `strata` has the scores of each task's runs, which are resampled on their own.
    """
    random = np.random.default_rng(0)

    def resample() -> np.ndarray:
        return np.concatenate([random.choice(np.sort(runs), (_AT_ONCE, len(runs))) for runs in strata], axis=1)

    low, high = np.percentile([interquartile_mean(resample()) for _ in range(RESAMPLES // _AT_ONCE)], [2.5, 97.5])
    return float(low), float(high)


def mean_and_margin(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean along the first axis, ignoring NaNs, and half of its 95% Student's t interval (NaN for one value)."""
    count = np.isfinite(values).sum(axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = np.nansum(values, axis=0) / count
        variance = np.nansum(np.square(values - mean), axis=0) / (count - 1)
        return mean, stdtrit(count - 1.0, 0.975) * np.sqrt(variance / count)
