"""The kernels for shards give XLA's results up to rounding, and a row's bits do not depend on the others."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from oarlock.native import invariant
from oarlock.native.invariant import invariant_kernels
from oarlock.networks.convolution import conv

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not invariant.are_available(), reason="They need AVX2.")]


def whole_numbers(*shapes):
    """Their sums are exact in any order."""
    random = np.random.default_rng(0)
    return [random.integers(-3, 4, shape).astype("f4") for shape in shapes]


def assert_as_in_xla(function, *arguments):
    def with_gradients(*arguments):
        result, pull_back = jax.vjp(function, *arguments)
        return result, pull_back(jnp.arange(result.size, dtype="f4").reshape(result.shape) % 3)

    expected = jax.jit(with_gradients)(*arguments)
    with invariant_kernels():
        lowered = jax.jit(with_gradients).lower(*arguments)
        assert not any(f"stablehlo.{name}" in lowered.as_text() for name in ("dot", "convolution", "reduce"))
        jax.tree.map(np.testing.assert_array_equal, lowered.compile()(*arguments), expected)


@pytest.mark.parametrize(
    ("formula", "left", "right"),
    [
        ("ik,kj->ij", (271, 300), (300, 77)),  # past a block in each direction, and with every kind of remainder
        ("ik,kj->ij", (5, 3), (3, 1)),
        ("ik,kj->ij", (7, 1), (1, 9)),
        ("bik,bjk->bij", (3, 150, 130), (3, 170, 130)),  # enough for two threads
        ("akbl,lcka->abc", (2, 3, 4, 5), (5, 6, 3, 2)),
        ("bk,bk->b", (3, 21), (3, 21)),
    ],
)
def test_products_and_their_gradients(formula, left, right):
    assert_as_in_xla(lambda x, y: jnp.einsum(formula, x, y), *whole_numbers(left, right))


@pytest.mark.parametrize("axes", [0, 1, 2, (0, 2), None])
def test_sums(axes):
    assert_as_in_xla(lambda x: x.sum(axes), *whole_numbers((19, 3, 35)))


@pytest.mark.parametrize(
    ("layer", "image"),
    [
        (conv(4, 3, stride=2, pad=1), (8, 7, 2)),
        (nn.Conv(4, (2, 3), kernel_dilation=2, feature_group_count=2), (6, 7, 2)),
        (nn.ConvTranspose(3, (3,), strides=(2,)), (5, 2)),
    ],
)
def test_convolutions_with_weights_for_each_shard(layer, image):
    weights = jax.eval_shape(layer.init, jax.random.key(0), np.zeros((1, *image), "f4"))["params"]
    x, kernel, bias = whole_numbers((2, 3, *image), (2, *weights["kernel"].shape), (2, *weights["bias"].shape))
    assert_as_in_xla(jax.vmap(layer.apply), {"params": {"kernel": kernel, "bias": bias}}, x)


def test_a_long_sum_keeps_its_small_terms():
    with invariant_kernels():
        assert jax.jit(jnp.sum)(np.full(2_000_003, 0.1, "f4")) == pytest.approx(200_000.3, rel=1e-5)


def test_a_rows_bits_do_not_depend_on_the_batch():
    network = nn.Sequential([conv(8, 3), lambda x: x.reshape(len(x), -1), nn.Dense(256), nn.LayerNorm(), nn.Dense(6)])
    x = np.random.default_rng(0).normal(size=(300, 8, 8, 3)).astype("f4")
    weights, apply = jax.jit(network.init)(jax.random.key(0), x), jax.jit(network.apply)
    with invariant_kernels():
        whole = np.asarray(apply(weights, x))
        for rows in (slice(2), slice(100, 133)):
            np.testing.assert_array_equal(apply(weights, x[rows]), whole[rows])


def test_no_product_is_fused_with_a_sum_and_no_width_has_its_own_exp():
    x, y, z = np.random.default_rng(0).uniform(0.1, 3, (3, 105)).astype("f4")
    optimized = {"xla_backend_optimization_level": 3}
    with invariant_kernels():
        terms = jax.jit(lambda x, y, z: (x * y + z, x**2 - z + y**0, jnp.square(y) + z), compiler_options=optimized)(
            x, y, z
        )
        np.testing.assert_array_equal(terms, [x * y + z, x * x - z + 1, y * y + z])
        curves = jax.jit(lambda x: (jnp.exp(x), jnp.log(x)), compiler_options=optimized)
        np.testing.assert_array_equal(np.hstack([curves(piece) for piece in x.reshape(-1, 3)]), curves(x))
        np.testing.assert_allclose(curves(x), [np.exp(x), np.log(x)], rtol=1e-6)


def test_jax_is_left_as_it_was():
    square, x = jax.jit(lambda x: x @ x), np.ones((9, 9), "f4")
    with invariant_kernels():
        assert "oarlock_multiply" in square.lower(x).as_text()
        assert "oarlock" not in square.lower(x.astype(int)).as_text()
    assert "oarlock" not in square.lower(x).as_text()
