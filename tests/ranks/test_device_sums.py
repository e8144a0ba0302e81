"""Sums by JAX's own collectives. Gloo makes them here, as NCCL does between GPUs."""

import re
import socket
from types import SimpleNamespace

import numpy as np
import pytest

import jobs
from jobs import QUIET, TINY_OFF_POLICY, TINY_PPO
from oarlock import OarlockError
from oarlock.ranks import device_group

PPO = (*TINY_PPO, "total_steps=512", "allreduce=device")


@pytest.fixture
def unreachable_proxy(monkeypatch):
    """As on a site whose web proxy cannot reach the compute nodes."""
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("grpc_proxy", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        yield


@pytest.mark.slow
def test_two_and_three_ranks_make_the_updates_of_one():
    early_stop = "agent.target_kl=1e-5", "agent.recompute_advantages=true", "agent.epochs=3", "checkpoint.every=256"
    sac = "agent=sac", *TINY_OFF_POLICY, "agent.policy_delay=2", "agent.priority_exponent=0.6", "total_steps=200"
    jobs.assert_same_on_any_ranks([*PPO, *early_stop], [*sac, "allreduce=device"])
    assert all("sums between the devices" in jobs.log(run) for run in ("on_2/0", "on_3/0", "on_3/1"))


@pytest.mark.slow
@pytest.mark.parametrize("rank", [0, 1])
def test_a_rank_that_dies_in_the_middle_of_an_update_gets_the_one_report(rank):
    method = f"agent.method={{_target_:methods.Dying,rank:{rank}}}"
    result = jobs.launch(*PPO, *QUIET, method, "run_dir=run", ranks=2, fails=True)
    for text in (result.stderr, jobs.log("run")):
        (report,) = re.findall(r"Rank \d on .*", text)
        assert report.startswith(f"Rank {rank} on") and "killed" in report.lower()
    assert jobs.marked_as_failed("run") and not jobs.left_behind()


@pytest.mark.slow
def test_a_signal_still_saves_and_the_resume_is_exact(unreachable_proxy):
    whole = jobs.train("whole", *PPO, jobs.signalling("SIGTERM", at=20), ranks=2)
    jobs.arm()
    parts = jobs.train("parts", *PPO, jobs.signalling("SIGTERM", at=20), ranks=2)
    assert jobs.status(parts) == "stopped"
    jobs.launch("run_dir=parts", "resume=true", ranks=2)
    np.testing.assert_array_equal(jobs.weights(parts), jobs.weights(whole))


@pytest.mark.parametrize(
    ("gpus", "launched", "has_started", "obstacle"),
    [
        (["a", "b"], 2, False, None),
        (["a", "a"], 2, False, "share a GPU"),
        (["a", "b"], 4, False, "only some of the launcher's ranks"),
        (["a", "b"], 2, True, "JAX has already started"),
    ],
)
def test_the_devices_sum_only_where_they_can(monkeypatch, gpus, launched, has_started, obstacle):
    connected = []
    monkeypatch.setattr(device_group, "_connect", lambda *_: connected.append(True))
    monkeypatch.setattr(device_group, "_jax_has_started", lambda: has_started)
    monkeypatch.setattr(device_group, "launched", lambda: (launched, 0))
    comm = SimpleNamespace(size=2, gather=lambda own: gpus if own == "a" else [own, own])
    device_group.join_devices("auto", comm, None)
    assert not comm.sums_on_devices
    device_group.join_devices("auto", comm, "a")
    assert comm.sums_on_devices == bool(connected) == (not obstacle)
    if obstacle:
        with pytest.raises(OarlockError, match=obstacle):
            device_group.join_devices("device", comm, "a")
