import os

import pytest

import jobs
from oarlock.ranks.devices import bind_gpu


@pytest.mark.parametrize(("local_rank", "gpu"), [(0, "4"), (1, "GPU-7f"), (2, "4")])
def test_ranks_take_turns_at_the_visible_gpus(monkeypatch, local_rank, gpu):
    monkeypatch.setattr(os, "environ", {"CUDA_VISIBLE_DEVICES": "4, GPU-7f"})
    bind_gpu(local_rank)
    assert (os.environ["CUDA_VISIBLE_DEVICES"], os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"]) == (gpu, "false")


def test_asking_for_a_gpu_that_is_not_there_is_an_error():
    result = jobs.launch("device=gpu", env={"CUDA_VISIBLE_DEVICES": "99"}, fails=True)
    assert "device=gpu, but JAX finds no GPU" in result.stderr


@pytest.mark.slow
def test_the_doctor_times_an_allreduce_and_films():
    report = jobs.launch("doctor", script=jobs.OARLOCK, ranks=2).stdout
    assert "2 ranks" in report and report.count("allreduce") == 2 and "Pendulum-v1: works" in report
    assert "helper     works" in report
