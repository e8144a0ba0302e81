import jax
import numpy as np
from pytest import approx

from oarlock.core import seeds
from oarlock.maths.held_noise import HeldNoise

ROWS = 20_000


def noises(*firsts):
    """The noise [step, row] of steps at which episodes begin or do not, when it is held for up to 3."""
    held, steps, advance = HeldNoise.none(ROWS, 1), [], jax.jit(HeldNoise.advance, static_argnums=3)
    for step, first in enumerate(firsts):
        held = advance(held, seeds.as_keys(seeds.key_data(0, "test", step, np.arange(ROWS))), np.full(ROWS, first), 3)
        steps.append(held.noise[:, 0])
    return np.array(steps)


def test_noise_lasts_k_steps_with_a_probability_proportional_to_1_over_k_squared():
    noise = noises(True, False, False, False)
    lengths = np.sum(noise == noise[0], axis=0)
    assert np.bincount(lengths) / ROWS == approx([0, 36 / 49, 9 / 49, 4 / 49], abs=0.01)


def test_each_steps_noise_is_standard_normal():
    last = noises(True, False, False)[-1]
    assert (last.mean(), last.std()) == approx((0, 1), abs=0.02)


def test_a_new_episode_gets_new_noise():
    before, after = noises(True, True)
    assert not np.any(before == after)
