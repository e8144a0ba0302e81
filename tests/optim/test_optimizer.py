from dataclasses import fields

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree
from pytest import approx

from oarlock.core.progress import Progress
from oarlock.core.settings import build
from oarlock.core.types import Loss
from oarlock.entry.config.loading import load_config
from oarlock.optim.adam import Adam
from oarlock.optim.gradients import accumulated_gradients, mean_gradients, pooled_moments
from oarlock.optim.optimizer import Optimizer, penalty
from oarlock.optim.settings import OptimizerSettings
from oarlock.ranks.solo import Solo


@pytest.mark.parametrize(("schedule", "rate"), [("constant", 2), ("linear", 1.5), ("cosine", 1.707107)])
def test_a_schedule_after_a_quarter_of_the_run(schedule, rate):
    assert optimization(learning_rate=2, schedule=schedule).rate(Progress(100, 100, 25)) == approx(rate)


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


def optimization(**changes):
    agent = load_config(["tuned=none"], 1)["agent"]
    return build(
        {field.name: agent[field.name] for field in fields(OptimizerSettings)} | changes, "agent", OptimizerSettings
    )


def test_floors_warm_up_and_restarts():
    def rates(steps, **changes):
        return [optimization(learning_rate=1e-3, **changes).rate(Progress(100, 100, step)) for step in steps]

    assert rates([0, 50, 100, 200], schedule="cosine", rate_floor=0.1) == approx([1e-3, 5.5e-4, 1e-4, 1e-4])
    assert rates([0, 5, 10], schedule="constant", rate_warmup_steps=10) == approx([1e-6, 5.005e-4, 1e-3])
    assert rates([5, 10, 15], schedule="cosine", restart_steps=10) == approx([5e-4, 1e-3, 5e-4])
    assert rates([10, 20, 30, 50, 70], restart_steps=10, restart_growth=2) == approx([1e-3, 5e-4, 1e-3, 5e-4, 1e-3])


def test_gradient_statistics_and_penalties():
    params = {"bias": jnp.array([5.0, 5]), "kernel": jnp.array([1.0, 2])}
    plain = Optimizer(optimization(), params, "agent", detailed=True)
    statistics = plain.step(params, plain.init(params), jnp.array([1.0, 2, 3, 6]), 0.1)[2]
    assert statistics == approx({"grad_mean": 3, "grad_variance": 4.666667, "grad_norm": 7.071068}, 1e-5)

    settings = optimization(optimizer="sgd", l2_to_initial=0.1, max_grad_norm=None, initial_refresh_steps=10)
    pulled = Optimizer(settings, params, "agent")
    state = pulled.init({"bias": jnp.zeros(2), "kernel": jnp.array([0.0, 1])})
    moved, state, statistics = pulled.step(params, state, jnp.zeros(4), 1.0)
    assert (statistics["penalty_loss"], *moved["kernel"], *moved["bias"]) == approx((0.2, 0.8, 1.8, 5, 5))
    assert pulled.refreshed(params, state, Progress(99, 99).after(9)) is state
    assert pulled.refreshed(params, state, Progress(99, 99).after(10))["initial"]["kernel"].tolist() == approx(
        [0.1, 1.1]
    )
    assert penalty(params, params, 0.1, 0) == approx(0.5)


@pytest.mark.parametrize("name", ["adamw", "sgd", "rmsprop", "lamb", "lion", "muon", "nadam"])
def test_optaxs_optimizers_go_downhill(name):
    params = {"bias": jnp.ones(2), "kernel": jnp.eye(2)}
    optimizer = Optimizer(optimization(optimizer=name), params, "agent")
    moved = jax.jit(optimizer.step)(params, optimizer.init(params), jnp.array([1.0, 1, 1, 0, 0, 1]), 0.01)[0]
    assert (moved["bias"] < 1).all() and (jnp.diag(moved["kernel"]) < 1).all()


@pytest.mark.parametrize("name", ["muon", "lamb"])
def test_each_member_of_an_ensemble_is_stepped_as_if_it_were_alone(name):
    def stepped(params, gradient):
        optimizer = Optimizer(optimization(optimizer=name, max_grad_norm=None), params, "agent")
        return jax.jit(optimizer.step)(params, optimizer.init(params), ravel_pytree(gradient)[0], 0.1)[0]

    draw = np.random.default_rng(0).normal
    both = [{"bias": jnp.float32(draw(size=(2, 3))), "kernel": jnp.float32(draw(size=(2, 4, 3)))} for _ in range(2)]
    together, alone = stepped(*both), stepped(*jax.tree.map(lambda x: x[1], both))
    for weight in ("bias", "kernel"):
        np.testing.assert_allclose(together[weight][1], alone[weight], atol=1e-5)


def test_accumulated_pieces_give_the_whole_gradient():
    x, params = jnp.arange(6.0), {"w": 2.0}
    whole = mean_gradients(Solo(), lambda p: ((p["w"] * x) ** 2, {"x": x}), params, x != 4)
    pieces = x.reshape(3, 2)
    split = accumulated_gradients(Solo(), lambda p, x: Loss((p["w"] * x) ** 2, {"x": x}), params, pieces, pieces != 4)
    assert whole[0]["w"].item() == split[0]["w"].item() == approx(4 * 39 / 5) and whole[1] == split[1]


def test_advantages_far_from_0_are_standardized_to_a_deviation_of_1():
    advantage = (100 + 0.01 * np.random.default_rng(0).standard_normal(256)).astype(np.float32)
    _, mean, variance = pooled_moments(Solo(), advantage, np.ones(256, bool))
    assert np.std((advantage - mean) / (np.sqrt(variance) + 1e-8)) == pytest.approx(1, abs=1e-3)


def test_rows_can_count_by_their_weights():
    def loss(params):
        losses = params["w"] * np.float32([1, 10, 100])
        return losses, {"loss": losses}

    gradients, statistics = mean_gradients(Solo(), loss, {"w": np.float32(1)}, np.float32([0.3, 0.1, 0]))
    assert gradients["w"][0] == statistics["loss"] == pytest.approx(3.25)


def test_projection_gives_each_hidden_unit_of_each_critic_weights_of_length_1():
    layer = {"kernel": jnp.array([[[3.0, 0.0], [4.0, 2.0]], [[1.0, 0.0], [1.0, 0.0]]]), "bias": jnp.full((2, 2), 7.0)}
    params = {"critic": {"torso": {"Dense_0": layer}, "head": layer}}
    optimizer = Optimizer(optimization(project_weights=True), params, "agent")
    stepped = optimizer.step(params, optimizer.init(params), jnp.zeros(24), 0.1)[0]["critic"]
    hidden = stepped["torso"]["Dense_0"]
    np.testing.assert_allclose(hidden["kernel"], [[[0.6, 0], [0.8, 1]], [[0.5**0.5, 0], [0.5**0.5, 0]]], rtol=1e-6)
    np.testing.assert_equal(jax.device_get((hidden["bias"], stepped["head"])), jax.device_get((layer["bias"], layer)))
