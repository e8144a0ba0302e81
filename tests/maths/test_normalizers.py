from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from jobs import on_ranks
from oarlock.core.slots import Slots
from oarlock.maths.normalizers import BoundedReturnScaler, merge, no_moments, normalize
from oarlock.ranks.solo import Solo


def test_ranks_merge_their_data_and_count_nothing_twice():
    on_ranks(
        2,
        """
        import numpy as np
        from oarlock.core.slots import Slots
        from oarlock.maths.normalizers import merge, no_moments
        slots = Slots(2, world.rank, 2)
        merged = merge(world, slots, {"x": no_moments(())}, {"x": [np.array([[0.0, 0], [10.0] * 4][world.rank])]})
        for x in merged["x"], merge(world, slots, merged, {"x": [np.zeros(0)]})["x"]:
            np.testing.assert_allclose([x["count"], x["mean"], x["variance"]], [6, 6.6667, 22.222], rtol=1e-4)
        """,
    )


@given(st.lists(st.lists(st.floats(-100, 100), max_size=5), max_size=4))
def test_merging_in_pieces_equals_one_pass(pieces):
    pieces, moments = [np.array(piece) + 1e4 for piece in ([1.0], *pieces)], {"x": no_moments(())}
    for piece in pieces:
        moments = merge(Solo(), Slots(1), moments, {"x": [piece]})
    assert moments["x"]["mean"] == approx(np.concatenate(pieces).mean())
    assert moments["x"]["variance"] == approx(np.concatenate(pieces).var(), abs=1e-6)


def test_standardizing_clips_and_survives_a_constant_feature():
    data = np.array([[1, 7], [2, 7], [3, 7], [10, 7], [20, 7]])
    moments = merge(Solo(), Slots(1), {"vector": no_moments((2,))}, {"vector": [data]})
    scaled = normalize(moments, {"vector": np.array([[10, 7], [100, 7]])}, 5)["vector"]
    np.testing.assert_allclose(scaled, [[0.392232, 0], [5, 0]], atol=1e-5)


@pytest.mark.parametrize(
    ("rewards", "scale"),
    [
        ([0, 0, 0, 0], 1),
        ([4, 0, -4, 0], 10**0.5),  # the returns are 4, 2, and in a new episode -4, -2
        ([-8, -4, -8, -4], 8 / 5),  # they are all -8
    ],
)
def test_the_reward_scale_is_the_returns_deviation_or_a_fifth_of_the_largest(rewards, scale):
    scaler = BoundedReturnScaler(Solo(), Slots(1), gamma=0.5)
    for step, reward in enumerate(rewards):
        flag = np.ones((1, 1), bool)
        scaler.observe(SimpleNamespace(reward=reward * flag, first=flag & (step % 2 == 0), valid=flag))
    assert scaler.scale == approx(scale)
