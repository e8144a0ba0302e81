import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from oarlock.agents.diamond.experience import Shelf, Stored, cut, episode_probabilities, job_wide_probabilities
from oarlock.maths import diffusion
from oarlock.maths.confusion import class_scores
from oarlock.maths.returns import lambda_returns


def test_preconditioning():
    assert diffusion.precondition(0.4, 0.3) == approx((1.414214, 0.5, 0.353553, -0.173287), 1e-5)


@given(st.floats(0.002, 20), st.floats(0, 1))
def test_the_network_gets_and_must_give_unit_variance(sigma, offset):
    c, noise = diffusion.precondition(sigma, offset), sigma**2 + offset**2
    assert c.input**2 * (0.25 + noise) == approx(1, 1e-3)
    assert ((1 - c.skip) ** 2 * 0.25 + c.skip**2 * noise) / c.out**2 == approx(1, 1e-3)


def test_noise_levels():
    assert diffusion.noise_levels(3, 0.002, 5) == approx([5, 0.283082, 0.002, 0], 1e-5)
    assert diffusion.noise_levels(1, 0.002, 5) == approx([5, 0])
    assert diffusion.training_sigma(np.array([-9, 0, 1, 9]), -0.4).tolist() == approx([0.002, 0.670320, 2.225541, 20])


def test_the_samplers_steps():
    def halve(y, level):
        return y / 2

    assert [diffusion.descend(halve, 2.0, 2.0, 1.0, heun) for heun in (False, True)] == [1.5, 1.375]
    assert diffusion.descend(halve, 2.0, 2.0, jnp.float32(0), heun=True) == 1
    assert diffusion.churned(1.0, 4.0, 0.25, noise=2.0) == approx((1 + 2 * 3, 5))
    assert diffusion.quantize(np.array([-3, 0.005, 3])).tolist() == approx([-1, 1 / 255, 1], 1e-4)


@pytest.mark.parametrize(
    ("terminated", "truncated", "expected"),
    [(0, 0, [1.85175, 3.115, 2.7]), (1, 0, [0.9, 1, 2.7]), (0, 1, [1.71, 2.8, 2.7]), (1, 1, [0.9, 1, 2.7])],
)
def test_lambda_returns(terminated, truncated, expected):
    flags = np.array([[0, terminated, 0], [0, truncated, 0]], bool)
    assert lambda_returns(np.array([0.0, 1, 0]), np.array([1.0, 2, 3]), *flags, 0.9, 0.5).tolist() == approx(expected)


def test_class_scores():
    scores = class_scores(np.array([[4, 2, 0], [1, 3, 0], [0, 0, 0]]))
    assert [scores[name][1:] for name in scores] == [approx([x, 0]) for x in (0.6, 0.75, 2 / 3)]


def test_new_episodes_are_preferred():
    assert episode_probabilities(np.arange(1, 11), by_age=True) == approx([0.05] * 6 + [0.175] * 4)
    assert episode_probabilities(np.array([1, 3]), by_age=True) == approx([0.25, 0.75])


def test_windows_are_padded_beyond_their_episodes():
    episode = Stored(np.array([10, 11, 12], "u1"), np.array([1, 2]), np.array([0.0, 5]), True)
    window = cut([episode] * 2, [-1, 1], 3)
    assert window.frames.T.tolist() == [[0, 10, 11, 12], [11, 12, 0, 0]]
    assert window.valid.T.tolist() == [[0, 1, 1], [1, 0, 0]] and window.action.T.tolist() == [[0, 1, 2], [2, 0, 0]]
    assert window.terminated.T.tolist() == (window.reward.T == 5).tolist() == [[0, 0, 1], [1, 0, 0]]


def test_episodes_grow_across_iterations_and_checkpoints_with_their_true_last_frames():
    def iteration(shelf, frames, next_frames, ended):
        shelf.add(*np.array([frames, next_frames, frames, frames]), *np.array([ended, ended], bool))

    shelf, later = Shelf(slot=1, held_out_every=2), Shelf(slot=1, held_out_every=2)
    iteration(shelf, [0, 1, 10, 20], [1, 2, 11, 21], [0, 1, 1, 0])
    later.restore(shelf.state())
    iteration(later, [21, 30], [22, 31], [1, 0])
    assert [episode.frames.tolist() for episode in later.training] == [[0, 1, 2], [10, 11], [30, 31]]
    assert [(episode.frames.tolist(), episode.terminated) for episode in later.held_out] == [([20, 21, 22], True)]


def test_episodes_are_weighted_by_their_age_among_all_the_jobs():
    """Of ten slots, one has played 91 episodes. Alone, each of the others would give its one episode all its draws."""
    timelines = [[(start, 1) for start in range(91)], *[[(0, 91)]] * 9]
    busy, *others = job_wide_probabilities(timelines)
    assert busy[-25:] == approx([0.028] * 25) and np.ravel(others) == approx([0.004] * 9)


def test_a_timeline_leaves_out_the_held_out_episodes_but_counts_their_steps():
    shelf, frames = Shelf(0, held_out_every=2), np.zeros((9, 1))
    ended = np.isin(np.arange(9), [1, 4, 5])
    shelf.add(frames, frames, frames, np.zeros(9), ended, ended)
    assert shelf.timeline() == [(0, 2), (5, 1)]
