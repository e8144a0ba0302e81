import numpy as np

from oarlock.core import seeds


def test_neighbouring_seeds_slots_and_purposes_share_nothing():
    grid = np.arange(100)[:, None], np.arange(100)
    drawn = [seeds.bits(seed, purpose, *grid) for seed in (0, 1) for purpose in ("act", "shuffle")]
    assert len(np.unique(drawn)) == 40_000


def test_uniform_numbers_are_even_and_uncorrelated():
    u = seeds.uniform(0, "test", np.arange(200)[:, None], np.arange(500))
    assert np.abs(np.histogram(u, 10, (0, 1))[0] - 10_000).max() < 400
    assert abs(np.corrcoef(u[1:].ravel(), u[:-1].ravel())[0, 1]) < 0.015
    assert abs(np.corrcoef(u[:, 1:].ravel(), u[:, :-1].ravel())[0, 1]) < 0.015
