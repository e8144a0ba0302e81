import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from oarlock.maths.categorical import Support

SUPPORT = Support(-2, 2, 5)


def test_a_return_is_shared_between_its_neighbours_or_kept_at_an_end():
    returns = np.array([[0.25, 1.0, 1.0], [-7.0, 2.0, 9.0]])
    projected = SUPPORT.project(returns, np.array([[0.4, 0.5, 0.1], [0.2, 0.3, 0.5]]))
    np.testing.assert_allclose(projected, [[0, 0, 0.3, 0.7, 0], [0.2, 0, 0, 0, 0.8]], atol=1e-6)


@given(st.lists(st.tuples(st.floats(-3, 3), st.floats(0.01, 1)), min_size=4, max_size=4))
def test_projection_keeps_the_probability_and_the_mean_of_what_is_in_range(pairs):
    returns, weights = np.array(pairs).T[:, None]
    probs = weights / weights.sum()
    projected = SUPPORT.project(returns, probs)
    assert projected.min() >= 0 and projected.sum() == approx(1, abs=1e-5)
    assert SUPPORT.mean(projected)[0] == approx(np.sum(probs * returns.clip(-2, 2)), abs=1e-5)
