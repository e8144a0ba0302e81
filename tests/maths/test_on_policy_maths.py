from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from oarlock.core.slots import Slots
from oarlock.learners.on_policy.minibatches import MinibatchSampler
from oarlock.learners.on_policy.prioritized import PrioritizedSampler
from oarlock.learners.on_policy.teachers import annealing
from oarlock.maths import learning_progress, priorities, returns
from oarlock.maths.distributions import Categoricals, Gaussian, Mixed
from oarlock.networks.memory import Recurrent, RNNState

NEVER = np.zeros(3, bool)
STEPS = np.array([1.0, 0, 2]), np.array([0.5, 1, 1.5]), np.array([1, 1.5, 2])


@pytest.mark.parametrize(
    ("ratio", "rho_clip", "expected"), [([2, 0.5, 1], 1, [2.12216, 1.003, 2.3]), ([2, 1, 1], 2, [4.24432, 2.006, 2.3])]
)
def test_vtrace(ratio, rho_clip, expected):
    steps = *STEPS, NEVER, NEVER, 0.9, 0.8
    corrected = returns.vtrace(*returns.td_terms(*steps), returns.gae(*steps), np.array(ratio), rho_clip, 1)
    assert corrected.tolist() == approx(expected)


@given(st.integers(0, 999), st.sampled_from([2, 6]))
def test_vtrace_is_gae_on_the_policys_own_data_even_in_segments(seed, length):
    random = np.random.default_rng(seed)
    steps = *random.normal(size=(3, 6)), *(random.random((2, 6)) < 0.2), 0.9, 0.8
    segments = jax.tree.map(
        lambda x: x.reshape(-1, length).T, (*jax.jit(returns.td_terms)(*steps), jax.jit(returns.gae)(*steps))
    )
    corrected = jax.jit(returns.vtrace)(*segments, np.ones((length, 6 // length)), 1, 1)
    np.testing.assert_allclose(corrected.T.ravel(), jax.jit(returns.gae)(*steps), atol=1e-5)


def test_priorities():
    probabilities = priorities.probabilities(np.array([1.0, 3]), 1)
    assert probabilities == approx([0.25, 0.75], 1e-5)
    assert priorities.importance_weights(probabilities, 0.5) == approx([1.41421, 0.81650], 1e-4)
    assert priorities.annealed_correction(0.2, 0.8, 0.5) == approx(0.52)
    uniform = priorities.probabilities(np.array([0.0, 1, 5, 90]), 0)
    assert uniform == approx([0.25] * 4) and priorities.importance_weights(uniform, 0.6) == approx([1] * 4)


def sizes(steps, minibatch, epochs):
    return SimpleNamespace(
        rollout_steps=steps, minibatch_size=minibatch, epochs=epochs, gradient_accumulation=1, priority_exponent=1
    )


def test_segments_are_drawn_by_their_advantages_within_each_slot():
    batches = PrioritizedSampler(sizes(steps=4, minibatch=4, epochs=1000), Slots(2), seed=0, length=2)
    advantage = np.array([[1, 0], [0, -2], [-1, 2], [2, 0]]).ravel()
    rows, weights = batches.choose(batches.draw(0), advantage, np.ones(8, bool), 0.5)
    assert np.bincount(rows.ravel()) / 2000 == approx([0.25, 0.5, 0.25, 0.5, 0.75, 0.5, 0.75, 0.5], abs=0.03)
    assert [weights[rows == row].mean() for row in (2, 4, 1)] == approx([1.41421, 0.81650, 1], 1e-4)


@pytest.mark.parametrize(("size", "adjusted"), [(100, 128), (10, 64), (5000, 1024)])
def test_without_priorities_an_epoch_has_each_whole_segment_once(size, adjusted):
    batches = MinibatchSampler(
        sizes(steps=128, minibatch=size, epochs=1), Slots(4, agents_per_env=2), seed=0, length=64
    )
    (rows,), weights = batches.choose(batches.draw(0), None, None, 0.6)
    assert rows.shape[1] == adjusted and (weights == 1).all() and sorted(rows.ravel()) == list(range(1024))
    assert (np.diff(rows.reshape(len(rows), 64, -1), axis=1) == 8).all()


def test_kickstarting():
    teacher, student = (Categoricals(np.log([[p]])) for p in ([0.75, 0.25], [0.6, 0.4]))
    assert teacher.cross_entropy(student).item() == approx(0.612192)
    narrow, wide = Gaussian(np.ones((1, 1)), np.zeros(1)), Gaussian(np.zeros((1, 1)), np.log([2.0]))
    assert narrow.cross_entropy(wide).item() == approx(np.log(2 * (2 * np.pi) ** 0.5) + 2 / 8)
    assert Mixed(teacher, narrow).cross_entropy(Mixed(student, narrow)).item() == approx(0.612192 + 1.418939)
    assert [annealing(step, 1000, 0.2) for step in (0, 800, 900, 1000, 2000)] == [1, 1, 0.5, 0, 0]
    assert [annealing(step, 1000, 0) for step in (999, 1000)] == [1, 0]


def test_a_mask_takes_away_values_of_each_choice():
    masked = Categoricals.from_logits(jnp.zeros((1, 6)), (2, 3), np.array([[0, 1, 1, 0, 1]]))
    np.testing.assert_allclose(np.exp(masked.log_probs), [[[0, 1, 0], [0.5, 0, 0.5]]])
    assert masked.entropy().item() == approx(np.log(2))


def test_learning_progress():
    progress = learning_progress.progress(np.array([0.2, 0.5, 0.8]), np.array([0.1, 0.5, 0.9]), 0.05)
    assert progress == approx([0.147516, 0, 0.007173], abs=1e-6)
    assert learning_progress.probabilities(progress, np.full(3, 1 / 3), 0.25) == approx(
        [0.494995, 0.246523, 0.258482], 1e-5
    )
    assert learning_progress.follow(0, 0, 1, 0.1) == approx((0.1, 0.01))


@given(st.lists(st.floats(0, 1), min_size=1, max_size=30))
def test_no_task_starves(progress):
    n = len(progress)
    probabilities = learning_progress.probabilities(np.array(progress), np.full(n, 1 / n), 0.25)
    assert probabilities.sum() == approx(1) and probabilities.min() >= 0.25 / n


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_a_sequence_gives_what_its_steps_do_and_forgets_at_a_first_step(kind):
    cell, random = Recurrent(kind, 3), np.random.default_rng(0)
    x, first = random.normal(size=(4, 2, 5)).astype("f4"), np.array([[0, 0], [0, 0], [1, 0], [0, 0]], bool)
    carry = start = random.normal(size=cell.initial_carry(2).shape).astype("f4")
    params, apply = jax.jit(cell.init)(jax.random.key(0), x[0], RNNState(start, first[0])), jax.jit(cell.apply)
    whole, blank = (
        apply(params, x.reshape(8, 5), RNNState(c, first.ravel())).reshape(4, 2, -1) for c in (start, 0 * start)
    )
    for t in range(4):
        carry = apply(params, x[t], RNNState(carry, first[t]))
        np.testing.assert_allclose(carry, whole[t], atol=1e-6)
    assert (whole == blank).all(axis=-1).tolist() == [[0, 0], [0, 0], [1, 0], [1, 0]]
