"""The processor or GPU that a rank computes on."""

import os
import subprocess
from typing import Literal

from oarlock.core.errors import OarlockError
from oarlock.core.protocols import Communicator
from oarlock.core.types import Tree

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
    """Show JAX, before it starts, only this rank's GPU. Ranks may share one, so none claims all its memory."""
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        gpus = [name.strip() for name in os.environ["CUDA_VISIBLE_DEVICES"].split(",") if name.strip()]
    else:
        gpus = [uuid for (uuid,) in query_gpus("uuid")]
    if gpus:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpus[local_rank % len(gpus)]
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        if "xla_gpu_deterministic_ops" not in (flags := os.environ.get("XLA_FLAGS", "")):
            os.environ["XLA_FLAGS"] = f"--xla_gpu_deterministic_ops=true {flags}".strip()


def claim_device(wanted: Device, comm: Communicator, local_rank: int) -> str:
    """A collective that starts JAX, and gives the kind of device that all ranks use."""
    if wanted != "cpu":
        bind_gpu(local_rank)
    import jax

    jax.config.update("jax_cpu_enable_async_dispatch", False)  # we wait for every result at once
    if wanted == "cpu":
        jax.config.update("jax_platforms", "cpu")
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
    return str(kinds[0])


def on_device(tree: Tree) -> Tree:
    """The arrays, committed to this rank's device. Put there whatever a compiled function takes and gives back.

    A function with an allreduce in it gives committed arrays, and JAX would compile it again for those.
    """
    import jax

    return jax.device_put(tree, jax.devices()[0])
