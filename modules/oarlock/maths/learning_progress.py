"""Learning progress (Kanitscheider et al. 2021): tasks whose scores are moving get more episodes."""

import numpy as np


def follow(fast: np.ndarray, slow: np.ndarray, score: np.ndarray, rate: float) -> tuple[np.ndarray, np.ndarray]:
    """Update the fast and the slow moving average of each task's score with one more score, and return both."""
    fast = fast + rate * (score - fast)
    return fast, slow + rate * (fast - slow)


def progress(fast: np.ndarray, slow: np.ndarray, smoothing: float) -> np.ndarray:
    """Each task's learning progress: the gap between its two averages, on a scale that magnifies low scores.

    A falling score, which is forgetting, counts too.
    """

    def magnified(p: np.ndarray) -> np.ndarray:
        return p * (1 - smoothing) / (p + smoothing * (1 - 2 * p))

    return np.abs(magnified(fast) - magnified(slow))


def probabilities(progress: np.ndarray, weights: np.ndarray, uniform_share: float) -> np.ndarray:
    """The probability of sampling each task, which is higher for those with more learning progress.

    Each task keeps `uniform_share` of its share of the `weights`, which sum to 1.
    """
    standard = (progress - progress.mean()) / (progress.std() or 1.0)
    preferred = weights / (1 + np.exp(-standard))
    return (1 - uniform_share) * preferred / preferred.sum() + uniform_share * weights
