"""Rollouts that stay on the device, as they do on a GPU."""

import re

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jobs
from jobs import TINY_PPO, train
from oarlock.core import device_seeds, seeds
from oarlock.rollout import backends

COUNTER = ("env=jax_toys:Counter", "env.backend=jax", "+env.kwargs.max_episode_steps=7", *TINY_PPO, "total_steps=512")


@given(st.integers(0, 2**63), st.integers(0, 2**40))
def test_the_device_draws_the_very_numbers_of_the_host(seed, step):
    arguments = seed, "a purpose", step + np.arange(3)[:, None], np.arange(5)
    np.testing.assert_array_equal(device_seeds.key_data(*arguments), seeds.key_data(*arguments), strict=True)
    np.testing.assert_array_equal(device_seeds.order(*arguments), seeds.order(*arguments))


@pytest.mark.slow
@pytest.mark.parametrize("more", [(), ("agent.memory=gru", "agent.segment_steps=4", "agent.reward_clip=0.5")])
def test_a_run_on_the_device_is_the_same_and_resumes_exactly(monkeypatch, more):
    on_host = train("host", *COUNTER, *more)
    monkeypatch.setattr(backends, "_device_has_own_memory", lambda: True)
    on_device = train("device", *COUNTER, *more, "checkpoint.every=256")
    np.testing.assert_allclose(jobs.weights(on_device), jobs.weights(on_host), rtol=1e-6, atol=1e-6)
    assert jobs.rows(on_device)[-1] == pytest.approx(jobs.rows(on_host)[-1], rel=1e-4, abs=1e-6)
    jobs.assert_resumes_exactly(on_device, 256)


@pytest.mark.slow
@pytest.mark.parametrize(("more", "stays"), [((), True), (("agent.rollouts_on_host=true",), False)])
def test_nothing_as_large_as_a_rollout_is_sent_to_the_device(monkeypatch, capfd, more, stays):
    """The iteration has 23 steps of 11 environments."""
    monkeypatch.setattr(backends, "_device_has_own_memory", lambda: True)
    sizes = "agent.rollout_steps=23", "env.count=11", "agent.minibatch_size=253"
    with jax.transfer_guard_host_to_device("log_explicit"):
        train("run", *COUNTER, *sizes, *more)
    sent = re.findall(r"host-to-device transfer: aval=(\S+)", capfd.readouterr().err)
    assert sent and any("23,11" in line or "253" in line for line in sent) != stays
