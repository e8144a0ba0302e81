"""Joining the ranks' devices, so that JAX's own collectives can sum between them: NCCL's, or Gloo's on CPUs."""

import os
import socket
from typing import Any, Literal

from oarlock.core.errors import OarlockError
from oarlock.core.launcher import launched
from oarlock.core.protocols import Communicator

Allreduce = Literal["auto", "host", "device"]

_NEVER = 10**6  # seconds; the sentinels, and not JAX, decide that a rank has failed


def join_devices(wanted: Allreduce, comm: Any, own_gpu: str | None) -> None:
    """A collective of several MPI ranks, before JAX starts, which sets `comm.sums_on_devices`."""
    comm.sums_on_devices = False
    gpus = comm.gather(own_gpu)
    if wanted == "host" or (wanted == "auto" and not all(gpus)):
        return
    import jax

    obstacle = None
    if all(gpus) and len(set(gpus)) < len(gpus):
        obstacle = "some ranks share a GPU, which NCCL cannot do"
    elif comm.size < launched()[0]:
        obstacle = "this job has only some of the launcher's ranks"
    elif not jax.distributed.is_initialized() and any(comm.gather(_jax_has_started())):
        obstacle = "JAX has already started in this program"
    if obstacle and wanted == "device":
        raise OarlockError(f"allreduce=device is not possible, since {obstacle}. Use allreduce=host.")
    if not obstacle and not jax.distributed.is_initialized():
        _connect(comm, bool(own_gpu))
    comm.sums_on_devices = not obstacle


def _connect(comm: Communicator, has_gpu: bool) -> None:
    """Start JAX's coordinator on rank 0, and tell the others through MPI where it listens."""
    import jax

    hosts = comm.gather(socket.gethostname())
    is_one_node = len(set(hosts)) == 1
    with socket.socket() as trial:
        trial.bind(("127.0.0.1" if is_one_node else "", 0))
        port = comm.gather(trial.getsockname()[1])[0]
    host = "127.0.0.1" if is_one_node else hosts[0]
    address = f"{host}:{port}"
    if os.environ.keys() & {"grpc_proxy", "https_proxy", "http_proxy"}:  # the ranks would wait for it for minutes
        direct = os.environ.get("no_grpc_proxy") or os.environ.get("no_proxy")  # noqa: SIM112
        os.environ["no_grpc_proxy"] = ",".join(filter(None, [direct, host]))  # noqa: SIM112
    jax.config.update("jax_enable_preemption_service", False)  # which would take SIGTERM from us
    if jax.__version_info__ < (0, 12):  # whose default partitioner cannot take Philox's random numbers
        jax.config.update("jax_use_shardy_partitioner", False)
    if has_gpu:  # the ranks' programs differ if their shares do, so each must tune its own kernels
        os.environ["XLA_FLAGS"] = f"--xla_gpu_shard_autotuning=false {os.environ.get('XLA_FLAGS', '')}".strip()
    jax.distributed.initialize(
        address,
        num_processes=comm.size,
        process_id=comm.rank,
        cluster_detection_method="deactivate",
        coordinator_bind_address=address if is_one_node else None,
        heartbeat_timeout_seconds=_NEVER,
    )


def _jax_has_started() -> bool:
    """JAX has no public test for this, but refuses to change its number of devices once it has."""
    import jax

    before = jax.config.jax_num_cpu_devices  # type: ignore[attr-defined]
    try:
        jax.config.update("jax_num_cpu_devices", abs(before) + 1)
    except RuntimeError:
        return True
    jax.config.update("jax_num_cpu_devices", before)
    return False
