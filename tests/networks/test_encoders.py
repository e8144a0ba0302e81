import flax.linen as nn
import jax
import numpy as np
import pytest

import jobs
import oarlock
from jobs import TINY_PPO, rows, train, weights
from oarlock import OarlockError
from oarlock.networks.convolution import conv
from oarlock.networks.encoders import Encoder, max_pool
from toys import Spot

SPOT = ("env=toys:Spot-v0", "eval.episodes=40", "eval.every=0", "video.enabled=false", "agent.network.hidden=[32]")


@pytest.mark.parametrize(
    ("kind", "shape", "size"),
    [
        ("auto", (84, 84, 4), 8224 + 32832 + 36928 + 3136 * 512 + 512),
        ("impala", (64, 64, 3), 448 + 4 * 2320 + 4640 + 9 * 9248 + 2048 * 256 + 256),
        ("auto", (10, 10, 4), 592 + 1024 * 128 + 128),
    ],
)
def test_encoders_have_their_papers_sizes(kind, shape, size):
    params = jax.eval_shape(Encoder(kind).init, jax.random.key(0), {"image": np.zeros((1, *shape), np.uint8)})
    assert sum(x.size for x in jax.tree.leaves(params)) == size


@pytest.mark.slow
@pytest.mark.parametrize(
    "agent",
    [
        (*TINY_PPO, "agent.epochs=4", "total_steps=4096"),
        ("agent=sac", "agent.warmup_steps=200", "agent.batch_size=32", "agent.temperature=0.1", "total_steps=1000"),
    ],
)
def test_learns_from_a_picture_and_a_number_together(agent):
    run = jobs.learn("run", *agent, *SPOT, "agent.learning_rate=3e-3")
    assert rows(run)[-1]["reward"] > 0.9  # either alone gives 0.5
    env, policy = Spot(), oarlock.load_policy(run)
    assert sum(env.step(policy.act(env.reset(seed=seed)[0]))[1] for seed in range(20)) >= 17


@pytest.mark.parametrize(("size", "stride", "pad"), [(3, 1, 1), (4, 3, 0)])
def test_a_convolutions_gradients_agree_with_flaxs(size, stride, pad):
    x = np.random.default_rng(0).normal(size=(2, 9, 11, 3)).astype("f4")
    ours, theirs = conv(5, size, stride, pad), nn.Conv(5, (size, size), stride, pad)
    params = jax.jit(theirs.init)(jax.random.key(0), x)

    def gradients(layer):
        return jax.jit(jax.grad(lambda params, x: jax.numpy.sin(layer.apply(params, x)).sum(), (0, 1)))(params, x)

    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), gradients(ours), gradients(theirs))


def test_pooling_agrees_with_flax_on_odd_and_even_sides():
    x = np.random.default_rng(0).normal(size=(2, 5, 6, 3)).astype("f4") - 2
    np.testing.assert_array_equal(jax.jit(max_pool)(x), nn.max_pool(x, (3, 3), (2, 2), "SAME"))


@pytest.mark.slow
def test_rollouts_in_host_memory_give_the_same_updates():
    settings = (*TINY_PPO, "total_steps=256", "agent.recompute_advantages=true")
    np.testing.assert_allclose(
        weights(train("host", *settings, "agent.rollouts_on_host=true")), weights(train("device", *settings)), atol=1e-5
    )


@pytest.mark.slow
def test_atari_works_with_no_settings_and_resumes_in_mid_episode():
    tiny = ("env.count=1", "agent.rollout_steps=8", "agent.epochs=1", "total_steps=8", "eval.max_steps=5")
    run = train("run", "env=ALE/Pong-v5", *tiny, "eval.episodes=1")
    assert "encoder 1,684,128" in jobs.log(run) and (run / "videos/step_8.mp4").exists()
    oarlock.train("run_dir=run", "resume=true", "total_steps=16", "eval.episodes=0")
    assert "restart" not in jobs.log(run)


def test_an_encoder_that_does_not_fit_is_refused():
    with pytest.raises(OarlockError, match="at least 36 pixels a side, and image.picture has 6 by 6"):
        train("run", *SPOT, "agent.encoder=nature")
    with pytest.raises(OarlockError, match="needs an image"):
        train("run", "agent.encoder=impala")
