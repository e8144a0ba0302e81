import jax.numpy as jnp
import numpy as np
import optax
from pytest import approx

from oarlock.networks.optimizer import Adam, mean_gradients, scheduled
from oarlock.ranks.solo import Solo


def test_schedules():
    assert [scheduled(2, kind, 0.25) for kind in ("constant", "linear", "cosine")] == approx([2, 1.5, 1.707107])


def test_padding_counts_for_nothing():
    x = jnp.array([1.0, 3.0, 1000.0])
    gradients, statistics = mean_gradients(Solo(), lambda p: (p["w"] * x, {"x": x}), {"w": 1.0}, x < 10)
    assert (gradients["w"].item(), statistics["x"].item()) == (2, 2)


def test_the_flat_step_is_clipped_adamw_that_spares_biases():
    ours = theirs = {"bias": jnp.array([1.0]), "kernel": jnp.array([[2.0, -3.0]])}
    adam = Adam(1e-5, max_grad_norm=1.0, weight_decay=0.1)
    reference = optax.chain(
        optax.clip_by_global_norm(1.0),
        optax.adamw(0.1, eps=1e-5, weight_decay=0.1, mask={"bias": False, "kernel": True}),
    )
    state, reference_state = adam.init(ours), reference.init(theirs)
    for gradient in jnp.array([[3, 0, 4], [0.1, 0.2, -0.1]]):
        ours, state, norm = adam.step(ours, state, gradient, 0.1)
        update, reference_state = reference.update(
            {"bias": gradient[:1], "kernel": gradient[None, 1:]}, reference_state, theirs
        )
        theirs = optax.apply_updates(theirs, update)
        assert norm == approx(np.linalg.norm(gradient))
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-5)
