import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from oarlock.core import seeds
from oarlock.maths.distributions import Categoricals, Gaussian, normal, normal_for_reuse
from oarlock.maths.returns import gae

NEVER, MIDDLE = np.zeros(3, bool), np.array([False, True, False])


@pytest.mark.parametrize(
    ("terminated", "truncated", "expected"),
    [(NEVER, NEVER, [2.84432, 2.006, 2.3]), (MIDDLE, NEVER, [0.68, -1, 2.3]), (NEVER, MIDDLE, [1.652, 0.35, 2.3])],
)
def test_gae(terminated, truncated, expected):
    reward, value, next_value = np.array([[1, 0, 2], [0.5, 1, 1.5], [1, 1.5, 2]])
    assert gae(reward, value, next_value, terminated, truncated, 0.9, 0.8).tolist() == approx(expected, abs=1e-5)


@pytest.mark.parametrize(("terminated", "truncated", "target"), [(False, True, 10), (True, False, 1), (True, True, 1)])
def test_a_time_limit_is_bootstrapped(terminated, truncated, target):
    one = np.ones(1)
    assert gae(one, 0 * one, 10 * one, np.array([terminated]), np.array([truncated]), 0.9, 0.9)[0] == approx(target)


@given(st.lists(st.floats(-5, 5), min_size=7, max_size=7))
def test_with_lambda_1_advantage_plus_value_is_the_discounted_return(numbers):
    reward, values = np.array(numbers[:3]), np.array(numbers[3:])
    advantage = gae(reward, values[:-1], values[1:], NEVER, NEVER, 0.5, 1.0)
    assert advantage[0] + values[0] == approx(reward @ [1, 0.5, 0.25] + values[3] / 8, abs=1e-4)


def test_gaussian():
    gaussian = Gaussian(np.ones((4000, 2)), np.log([1.0, 2.0]))
    assert gaussian.log_prob(np.array([1.0, 3.0]))[0] == approx(-3.031024)
    assert gaussian.entropy()[0] == approx(3.531024)
    drawn = np.asarray(gaussian.sample(seeds.as_keys(seeds.key_data(0, "test", np.arange(4000)))))
    np.testing.assert_allclose(np.cov(drawn.T), [[1, 0], [0, 4]], atol=0.2)


def test_choices_of_unequal_size():
    choices = Categoricals.from_logits(np.tile(np.log([1, 3, 99, 1, 1, 2]), (4000, 1)), (2, 3))
    assert choices.log_prob(np.array([1, 2]))[0] == approx(np.log(0.75 * 0.5))
    assert choices.entropy()[0] == approx(0.562335 + 1.039721)
    drawn = np.asarray(choices.sample(seeds.as_keys(seeds.key_data(0, "test", np.arange(4000)))))
    assert (np.bincount(drawn[:, 0]) / 4000).tolist() == approx([0.25, 0.75], abs=0.03)


def test_noise_for_reuse_is_the_usual_noise():
    keys = jax.random.split(jax.random.key(0), 500)
    np.testing.assert_array_equal(jax.jit(normal_for_reuse, static_argnums=1)(keys, 6), normal(keys, 6))
