"""The system/* columns: what the job uses of its nodes."""

import statistics
import time
from collections.abc import Sequence

import jax
import numpy as np
import psutil

from oarlock.core.protocols import Agent, Communicator
from oarlock.ranks.devices import query_gpus

_GPU_SECONDS = 10  # between two calls of nvidia-smi, which is slow


class Monitor:
    """Measures the job's use of CPUs, memory and GPUs, and its wait in collectives, for the `system/*` columns."""

    def __init__(self, agent: Agent, comm: Communicator, hosts: Sequence[str], on_gpu: bool) -> None:
        self._agent, self._comm, self._process = agent, comm, psutil.Process()
        host = hosts[comm.rank]
        # The first rank of each node speaks for it.
        self._node = list(dict.fromkeys(hosts)).index(host) if hosts.index(host) == comm.rank else None
        self._next_gpu_query = 0.0 if on_gpu else float("inf")
        self._model_bytes = sum(np.asarray(x).nbytes for x in jax.tree.leaves(agent.weights()))
        self.start()

    def start(self) -> None:
        self._began, self._waited = time.perf_counter(), self._comm.seconds
        psutil.cpu_percent()  # it measures from one call to the next

    def read(self) -> dict[str, float]:
        """The `system/*` columns for the period since `start`, which it calls again. It is a collective."""
        own = {
            "waiting": (self._comm.seconds - self._waited) / (time.perf_counter() - self._began),
            "memory": self._process.memory_info().rss,
            "replay": self._agent.replay_bytes,
            "node": {} if self._node is None else self._node_figures(),
        }
        self.start()
        ranks = self._comm.gather(own)
        figures = {
            "wait_share": round(statistics.fmean(rank["waiting"] for rank in ranks), 4),
            "rank_memory_bytes": max(rank["memory"] for rank in ranks),
            "model_bytes": self._model_bytes,
        }
        if replay := sum(rank["replay"] for rank in ranks):
            figures["replay_bytes"] = replay
        for rank in ranks:
            figures |= rank["node"]
        return {f"system/{name}": value for name, value in figures.items()}

    def _node_figures(self) -> dict[str, float]:
        memory = psutil.virtual_memory()
        figures = {"cpu_percent": psutil.cpu_percent(), "memory_bytes": memory.total - memory.available}
        if time.monotonic() >= self._next_gpu_query:
            self._next_gpu_query = time.monotonic() + _GPU_SECONDS
            # A GPU that is cut into instances has words in place of these numbers.
            if gpus := [gpu for gpu in query_gpus("utilization.gpu", "memory.used") if "".join(gpu).isdigit()]:
                figures["gpu_percent"] = statistics.fmean(int(load) for load, _ in gpus)
                figures["gpu_memory_bytes"] = sum(int(used) for _, used in gpus) * 2**20
        return {f"node{self._node}/{name}": value for name, value in figures.items()}
