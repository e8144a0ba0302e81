import jax
import jax.numpy as jnp
import numpy as np
import pytest

from oarlock.networks import compiling
from oarlock.networks.compiling import compiled


@pytest.mark.parametrize("has_long_sums", [False, True])
def test_what_is_behind_a_barrier_is_computed_once(has_long_sums):
    def twice_used(x):
        y = jax.lax.optimization_barrier(x * x + 1)
        return jnp.tanh(y), jnp.abs(y)

    program = compiled(twice_used, has_long_sums).lower(np.ones(64, "f4")).compile()
    assert program.as_text().count(" multiply(") == 1
    assert program(np.full(64, 2, "f4"))[1].tolist() == [5] * 64


def test_a_loss_may_recompute_its_activations():
    """`jax.checkpoint` puts barriers around whole trees, here inside a loop."""

    def descend(layer, w):
        def step(_, w):
            return w - 0.1 * jax.grad(lambda w: layer(w, layer(w, w[0])).sum())(w)

        return jax.lax.fori_loop(0, 3, step, w)

    def layer(w, x):
        return jnp.tanh(w @ x)

    w = np.random.default_rng(0).standard_normal((5, 5), "f4")
    recomputed = compiled(lambda w: descend(jax.checkpoint(layer), w))(w)
    np.testing.assert_allclose(recomputed, descend(layer, w), atol=1e-5)


def test_a_newer_jax_does_without_the_options_that_it_has_dropped(monkeypatch):
    monkeypatch.setattr(jax, "__version_info__", (9, 0, 0))
    monkeypatch.setattr(compiling, "_KEEP_BARRIERS", {"xla_an_option_of_the_past": "1"})
    assert compiling.compiled(lambda x: x + 1)(1) == 2
