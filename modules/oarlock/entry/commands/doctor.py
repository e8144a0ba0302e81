"""oarlock doctor: whether this machine, or this allocation, is ready to train."""

import importlib.util
import logging
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

from oarlock.core.errors import OarlockError
from oarlock.entry.run.provenance import versions
from oarlock.envs.rendering import rendering
from oarlock.envs.settings import EnvSettings
from oarlock.envs.task import Task
from oarlock.logs.video import recording
from oarlock.native.loading import MISSING, all_have_helper
from oarlock.ranks.devices import claim_device, describe_device
from oarlock.ranks.launch import World
from oarlock.ranks.placement import Placement, free_memory, limiting_threads, locate_ranks

log = logging.getLogger(__name__)


def examine(world: World) -> None:
    """Report on versions, MPI, hosts, the device, the native helper, an allreduce and videos. It is a collective."""
    placement = locate_ranks(world)
    with limiting_threads(placement.threads):
        _report(world, placement)


def _report(world: World, placement: Placement) -> None:
    device = claim_device("auto", world, placement.local_rank)
    reports = world.gather({"cores": placement.threads, "memory": free_memory(), "versions": versions()})
    log.info(f"versions   {', '.join(f'{name} {version}' for name, version in versions().items())}")
    if odd := [rank for rank, report in enumerate(reports) if report["versions"] != reports[0]["versions"]]:
        raise OarlockError(f"Rank {odd[0]} has other versions than rank 0: {reports[odd[0]]['versions']}.")
    alone = "not checked: start this under mpirun, as in mpirun -n 2 oarlock doctor"
    log.info(f"MPI        {f'{world.library}, {world.size} ranks' if world.size > 1 else alone}")
    for host, ranks in Counter(placement.hosts).items():
        report = reports[placement.hosts.index(host)]
        log.info(
            f"host       {host}: ranks {ranks}, threads each {report['cores']}, {report['memory'] / 2**30:.1f} GiB free"
        )
    log.info(f"device     {device}")
    for rank, name in enumerate(world.gather(describe_device()) if device != "cpu" else ()):
        log.info(f"           rank {rank} on {placement.hosts[rank]}: {name}")
    log.info(f"helper     {'works' if all_have_helper(world) else MISSING}")
    for floats in (10_000, 150_000) if world.size > 1 else ():
        log.info(f"allreduce  {floats:,} floats in {_time_allreduce(world, floats) * 1e6:,.0f} microseconds")
    if world.rank == 0:
        for env_id in ("Pendulum-v1", *(["InvertedPendulum-v5"] if importlib.util.find_spec("mujoco") else [])):
            log.info(f"video      {env_id}: {_try_filming(env_id)}")
    world.gather(None)


def _time_allreduce(world: World, floats: int) -> float:
    """The median seconds of one sum inside compiled code, as in training."""
    import jax

    rounds, seconds = 20, []
    averaging = jax.jit(lambda x: jax.lax.fori_loop(0, rounds, lambda _, x: world.sum(x) / world.size, x))
    for _ in range(7):
        began = time.perf_counter()
        mean = np.asarray(averaging(np.full(floats, world.rank, np.float32)))
        seconds.append((time.perf_counter() - began) / rounds)
    if not np.allclose(mean, (world.size - 1) / 2, rtol=1e-3):
        raise OarlockError(f"The allreduce is wrong: the mean of the ranks' numbers came out as {mean[0]}.")
    return statistics.median(seconds)


def _try_filming(env_id: str) -> str:
    try:
        task = Task(EnvSettings(env_id, 1, "sync", {}, []))
        with rendering(task) as env, tempfile.TemporaryDirectory() as folder:
            env.reset(seed=0)
            frame = env.render()
            with recording(Path(folder, "trial.mp4"), frame.shape[1], frame.shape[0], 30) as video:
                video.write(frame.tobytes())
    except Exception as error:
        return f"training works, but without videos. {error}"
    return "works"
