import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import jobs
from oarlock import OarlockError
from oarlock.ranks.devices import bind_gpu, claim_device
from oarlock.ranks.solo import Solo


@pytest.mark.parametrize(("local_rank", "gpu"), [(0, "4"), (1, "GPU-7f"), (2, "4")])
def test_ranks_take_turns_at_the_visible_gpus(monkeypatch, local_rank, gpu):
    monkeypatch.setattr(os, "environ", {"CUDA_VISIBLE_DEVICES": "4, GPU-7f"})
    bind_gpu(local_rank)
    bind_gpu(local_rank)
    assert os.environ["CUDA_VISIBLE_DEVICES"] == gpu


@pytest.mark.slow
@pytest.mark.parametrize("mpirun", [jobs.MPICH, jobs.OPEN_MPI])
def test_each_rank_has_its_gpu_before_mpi_starts(monkeypatch, mpirun):
    Path("joining.py").write_text(
        "import os, sys\n"
        "from oarlock.ranks.launch import join\n"
        "seen = []\n"
        "def watch(event, arguments):\n"
        "    if event == 'import' and arguments[0].startswith('mpi4py'):\n"
        "        seen.append(os.environ['CUDA_VISIBLE_DEVICES'])\n"
        "sys.addaudithook(watch)\n"
        "world = join()\n"
        "print(world.gather(seen[0]))\n"
    )
    monkeypatch.setattr(jobs, "MPIRUN", mpirun)
    result = jobs.launch(script="joining.py", ranks=3, env={"CUDA_VISIBLE_DEVICES": "4,7", "SLURM_LOCALID": "0"})
    assert result.stdout.count("['4', '7', '4']") == 3


@pytest.mark.parametrize("deterministic", [True, False])
def test_jax_starts_with_a_cpu_beside_the_gpu_and_without_claiming_its_memory(monkeypatch, deterministic):
    asked, variables = {}, {"CUDA_VISIBLE_DEVICES": "0,1"}
    config = SimpleNamespace(jax_platforms="cuda", update=asked.__setitem__)
    gpu = SimpleNamespace(config=config, default_backend=lambda: "gpu", local_device_count=lambda: 2)
    monkeypatch.setitem(sys.modules, "jax", gpu)
    monkeypatch.setattr(os, "environ", variables)
    assert claim_device("auto", Solo(), 0, deterministic) == "gpu" and asked["jax_platforms"] == "cuda,cpu"
    assert (variables["XLA_PYTHON_CLIENT_PREALLOCATE"], "XLA_FLAGS" in variables) == ("false", deterministic)
    pair = SimpleNamespace(rank=1, size=2, gather=lambda own: [own, own])
    with pytest.raises(OarlockError, match="Rank 1 sees 2 GPUs"):
        claim_device("auto", pair, 1)


def test_asking_for_a_gpu_that_is_not_there_is_an_error():
    result = jobs.launch("device=gpu", env={"CUDA_VISIBLE_DEVICES": "99"}, fails=True)
    assert "device=gpu, but JAX finds no GPU" in result.stderr


@pytest.mark.slow
def test_the_doctor_times_an_allreduce_and_films():
    report = jobs.launch("doctor", script=jobs.OARLOCK, ranks=2).stdout
    assert "2 ranks" in report and report.count("allreduce") == 2 and "Pendulum-v1: works" in report
    assert "helper     works" in report
