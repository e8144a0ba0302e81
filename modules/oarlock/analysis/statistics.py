"""Summaries over seeds, with 95% intervals. The bootstrap and what it serves follow Agarwal et al. 2021."""

import functools
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import stdtrit

Band = Literal["bootstrap", "t", "std", "range", "none"]
Strata = Sequence[Sequence[float]]  # the scores of each task's runs, which are resampled on their own

RESAMPLES = 50_000
_FEWER_RESAMPLES = 2000  # for profiles and probabilities, as in the paper
_AT_ONCE = 1000
_POINTS_AT_ONCE = 100
_PERCENTILES = (2.5, 97.5)


class Estimate(NamedTuple):
    """A statistic with the ends of its band, which are NaN where there is none. All are arrays of one shape."""

    centre: np.ndarray
    low: np.ndarray
    high: np.ndarray


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """The mean along the last axis, without the lowest and the highest quarter of the scores, each rounded down."""
    return np.asarray(_middle_half(scores).mean(axis=-1))


def summarize(values: np.ndarray, band: Band) -> Estimate:
    """A statistic and its band at each point, over the runs that have a value there. `values` is [run, point].

    The statistic is the interquartile mean for the bands `bootstrap` and `none`, and the mean for the others.
    """
    estimate = np.full((3, values.shape[1]), np.nan)
    counts, ordered = np.isfinite(values).sum(axis=0), np.sort(values, axis=0)  # with NaN last
    for count in np.unique(counts[counts > 0]).tolist():
        points = np.flatnonzero(counts == count)
        for some in np.split(points, range(_POINTS_AT_ONCE, len(points), _POINTS_AT_ONCE)):
            scores = ordered[:count, some]
            estimate[0, some] = interquartile_mean(scores.T) if band in ("bootstrap", "none") else scores.mean(axis=0)
            if count > 1 and band != "none":
                estimate[1:, some] = _band(scores, band)
    return Estimate(*estimate)


def _band(scores: np.ndarray, band: Band) -> np.ndarray:
    """The low and the high end [2, point] for scores [run, point] that are in ascending order."""
    if band == "bootstrap":
        resampled = scores.T @ _resampling_weights(len(scores)).T
        return np.asarray(np.percentile(resampled, _PERCENTILES, axis=1).clip(scores[0], scores[-1]))
    if band == "range":
        return scores[[0, -1]]
    mean, margin = mean_and_margin(scores) if band == "t" else (scores.mean(axis=0), scores.std(axis=0, ddof=1))
    return np.array([mean - margin, mean + margin])


@functools.lru_cache(maxsize=4)
def _resampling_weights(runs: int) -> np.ndarray:
    """For each resample, the weight [resample, run] that its interquartile mean gives to each of the sorted scores.

    These are the same at every point of a curve, so one matrix product resamples them all.
    """
    kept = _middle_half(np.random.default_rng(0).integers(runs, size=(RESAMPLES, runs)))
    cells = kept + runs * np.arange(RESAMPLES)[:, None]
    return np.bincount(cells.ravel(), minlength=RESAMPLES * runs).reshape(RESAMPLES, runs) / kept.shape[1]


def _middle_half(scores: np.ndarray) -> np.ndarray:
    cut = scores.shape[-1] // 4
    return np.sort(scores)[..., cut : scores.shape[-1] - cut]


def bootstrap_interval(strata: Strata) -> tuple[float, float]:
    """The 95% stratified bootstrap interval of the interquartile mean of all tasks' scores."""
    random = np.random.default_rng(0)

    def resample() -> np.ndarray:
        return np.concatenate([random.choice(np.sort(runs), (_AT_ONCE, len(runs))) for runs in strata], axis=1)

    low, high = np.percentile([interquartile_mean(resample()) for _ in range(RESAMPLES // _AT_ONCE)], _PERCENTILES)
    return float(low), float(high)


def mean_and_margin(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean along the first axis, ignoring NaNs, and half of its 95% Student's t interval (NaN for one value)."""
    count = np.isfinite(values).sum(axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = np.nansum(values, axis=0) / count
        variance = np.nansum(np.square(values - mean), axis=0) / (count - 1)
        return mean, stdtrit(count - 1.0, 0.975) * np.sqrt(variance / count)


def performance_profile(strata: Strata, thresholds: np.ndarray) -> Estimate:
    """The share of a task's runs that score above each threshold, as the mean over the tasks."""
    random = np.random.default_rng(0)
    above = [np.sort(scores)[:, None] > thresholds for scores in strata]
    resampled = sum(_shares(random, len(runs)) @ runs for runs in above) / len(strata)
    exact = np.mean([runs.mean(axis=0) for runs in above], axis=0)
    return _with_interval(exact, np.asarray(resampled), strata)


def probability_of_improvement(ours: Strata, theirs: Strata) -> Estimate:
    """The chance that one of our runs beats one of theirs on the same task, as the mean over the tasks.

    A tie counts half.
    """
    random = np.random.default_rng(0)
    wins = [(1 + np.sign(np.subtract.outer(np.sort(a), np.sort(b)))) / 2 for a, b in zip(ours, theirs, strict=True)]
    resampled = [((_shares(random, len(won)) @ won) * _shares(random, len(won.T))).sum(axis=1) for won in wins]
    return _with_interval(np.mean([won.mean() for won in wins]), np.mean(resampled, axis=0), [*ours, *theirs])


def _shares(random: np.random.Generator, runs: int) -> np.ndarray:
    """The share [resample, run] that each run has in each resample."""
    return random.multinomial(runs, np.full(runs, 1 / runs), _FEWER_RESAMPLES) / runs


def _with_interval(share: np.ndarray | np.floating, resampled: np.ndarray, strata: Strata) -> Estimate:
    ends = np.percentile(resampled, _PERCENTILES, axis=0).clip(0, 1)
    return Estimate(np.asarray(share), *(ends if max(map(len, strata)) > 1 else np.full_like(ends, np.nan)))
