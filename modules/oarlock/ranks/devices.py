"""The processor or GPU that a rank computes on."""

import importlib.util
import os
import subprocess
from typing import Literal

from oarlock.core.errors import OarlockError
from oarlock.core.protocols import Communicator
from oarlock.core.types import Tree
from oarlock.ranks.device_group import Allreduce, join_devices

Device = Literal["auto", "cpu", "gpu"]


def query_gpus(*fields: str) -> list[list[str]]:
    """The values of these nvidia-smi `fields` for each of this node's GPUs. There are none if nvidia-smi fails."""
    query = ["nvidia-smi", f"--query-gpu={','.join(fields)}", "--format=csv,noheader,nounits"]
    try:
        lines = subprocess.run(query, capture_output=True, text=True, check=True, timeout=60).stdout.splitlines()
    except (OSError, subprocess.SubprocessError):
        return []
    return [line.split(", ") for line in lines if line]


def bind_gpu(local_rank: int) -> None:
    """Show CUDA, before it starts, only this rank's GPU. A second call changes nothing."""
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        gpus = [name.strip() for name in os.environ["CUDA_VISIBLE_DEVICES"].split(",") if name.strip()]
    else:
        gpus = [uuid for (uuid,) in query_gpus("uuid")]
    if gpus:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpus[local_rank % len(gpus)]


def share_gpu_memory() -> None:
    """Keep JAX, if it is still to start, from claiming most of a GPU's memory, which others may be using."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def claim_device(
    wanted: Device, comm: Communicator, local_rank: int, deterministic: bool = True, allreduce: Allreduce = "host"
) -> str:
    """A collective that starts JAX, sets where sums are made, and gives the kind of device that all ranks use."""
    if wanted != "cpu":
        bind_gpu(local_rank)
        share_gpu_memory()
        flags = os.environ.get("XLA_FLAGS", "")
        if deterministic and os.environ.get("CUDA_VISIBLE_DEVICES") and "xla_gpu_deterministic_ops" not in flags:
            os.environ["XLA_FLAGS"] = f"--xla_gpu_deterministic_ops=true {flags}".strip()
    import jax

    jax.config.update("jax_cpu_enable_async_dispatch", False)  # we wait for every result at once
    platforms = jax.config.jax_platforms  # type: ignore[attr-defined]
    if wanted == "cpu":
        jax.config.update("jax_platforms", "cpu")
    elif platforms and "cpu" not in platforms.split(","):  # which calls back into Python need
        jax.config.update("jax_platforms", f"{platforms},cpu")
    if comm.size > 1:
        may_use_gpu = allreduce != "host" and wanted != "cpu" and platforms != "cpu"
        join_devices(allreduce, comm, _bound_gpu() if may_use_gpu else None)
    kinds = comm.gather(jax.default_backend())
    if wanted == "gpu" and "cpu" in kinds:
        raise OarlockError(
            f"device=gpu, but JAX finds no GPU on rank {kinds.index('cpu')}. Check nvidia-smi and "
            "CUDA_VISIBLE_DEVICES, and pip install '.[cuda]'; or use device=cpu."
        )
    if len(set(kinds)) > 1:
        raise OarlockError(f"Rank {kinds.index('cpu')} has no GPU while others have. Use device=cpu, or like nodes.")
    if wanted == "cpu" and kinds[0] != "cpu":
        raise OarlockError("device=cpu, but JAX has already started on a GPU in this process. Set JAX_PLATFORMS=cpu.")
    if kinds[0] == "gpu" and comm.size > 1 and jax.local_device_count() > 1:
        raise OarlockError(
            f"Rank {comm.rank} sees {jax.local_device_count()} GPUs, since CUDA started before it was given one, so "
            "all ranks would use the first. Set CUDA_VISIBLE_DEVICES for each rank, as srun --gpus-per-task=1 does, or "
            "import MPI and start JAX only after oarlock.train has."
        )
    return str(kinds[0])


def _bound_gpu() -> str | None:
    """The UUID of this rank's GPU, if JAX can use one. Under Slurm, every rank may know its own as number 0."""
    name = os.environ.get("CUDA_VISIBLE_DEVICES")
    if not name or not importlib.util.find_spec("jax_plugins"):
        return None
    uuids = (uuid for index, uuid in query_gpus("index", "uuid") if index == name)
    return next(uuids, None) if name.isdigit() else name


def describe_device() -> str:
    """The device that this rank computes on, once JAX has started."""
    import jax

    device = jax.local_devices()[0]
    if device.platform != "gpu":
        return str(device.platform)
    return f"{device.device_kind}, GPU {os.environ.get('CUDA_VISIBLE_DEVICES', device.id)}"


def on_device(tree: Tree) -> Tree:
    """The arrays, committed to this rank's device. Put there whatever a compiled function takes and gives back.

    A function with an allreduce in it gives committed arrays, and JAX would compile it again for those.
    """
    import jax

    return jax.device_put(tree, jax.local_devices()[0])
