"""Prioritized sampling (Schaul et al. 2016), along the last axis."""

from oarlock.core.types import Array


def probabilities(priorities: Array, exponent: float) -> Array:
    """The probability of drawing each item: its priority to the `exponent`, as a share of all (eq. 1)."""
    mass = priorities**exponent + 1e-6
    return mass / mass.sum(axis=-1, keepdims=True)


def importance_weights(probabilities: Array, correction: Array | float) -> Array:
    """The weights (n * probability) ** -correction of drawn items. With a correction of 1, they undo the bias."""
    return (probabilities.shape[-1] * probabilities) ** -correction


def annealed_correction(first: float, exponent: float, fraction: float) -> float:
    """The importance weights' exponent once a `fraction` of the run is over. It rises from `first`."""
    return first + (1 - first) * exponent * fraction
