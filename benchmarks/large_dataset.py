"""DIAMOND on a dataset that is larger than the memory that it may use, and its loader's speed from disk.

    ./run python benchmarks/large_dataset.py

It writes 5 GB of frames twice, as a dataset and as the run's scratch file, under benchmarks/results. It needs Linux.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from gymnasium import spaces

from gpu import COMPONENTS, SMALL_DIAMOND
from lone_agent import lone_agent
from oarlock.envs.datasets import Recording, write_dataset
from runs import HERE, RESULTS, report, rows_of

FRAME, EPISODES, STEPS = (64, 64, 3), 410, 1000
LIMIT = 2 * 10**9  # bytes
BATCHES = 300


def write_noise(folder: Path) -> None:
    """Random frames, which no file system can compress."""
    random = np.random.default_rng(0)

    def episode(_: int) -> Recording:
        frames = random.integers(0, 256, (STEPS + 1, *FRAME), np.uint8)
        return Recording(frames, random.integers(0, 4, STEPS), 1.0 * (random.random(STEPS) < 0.02), True)

    write_dataset(
        folder, spaces.Box(0, 255, FRAME, np.uint8), spaces.Discrete(4), map(episode, range(EPISODES)), "noise"
    )


def train_within_the_limit(run: Path, settings: list[str]) -> int:
    """Train small networks in a process that the kernel refuses more than `LIMIT`. Return its peak resident bytes."""
    short = [f"agent.{name}.first_updates=20" for name in COMPONENTS]
    short += ["total_steps=500", "agent.test_every=0", "agent.cache_gib=0.05"]
    command = [sys.executable, str(HERE.parent / "train.py"), f"run_dir={run}", *settings, *SMALL_DIAMOND, *short]
    # It compiles everything anew. glibc would keep what the compiler frees in an arena for each of its threads.
    env = os.environ | {"OARLOCK_CACHE_DIR": str(run.with_name("cache")), "MALLOC_ARENA_MAX": "1"}
    subprocess.run(["prlimit", f"--data={LIMIT}", *command], check=True, env=env)
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024


def batches_per_second(settings: list[str]) -> dict[str, float]:
    """By network, at the Atari config's sizes, with no frame in Oarlock's cache, nor at first in the kernel's."""
    (agent, _), speeds = lone_agent(settings, LIMIT), {}
    scratch = agent._collection._store._file.fileno()
    os.fsync(scratch)
    for name, trainer in agent._trainers.items():
        os.posix_fadvise(scratch, 0, 0, os.POSIX_FADV_DONTNEED)
        start = time.perf_counter()
        batches = sum(1 for _ in trainer.minibatches(agent._collection, BATCHES))
        speeds[name] = batches / (time.perf_counter() - start)
    return speeds


def main() -> None:
    RESULTS.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=RESULTS) as name:
        folder = Path(name).absolute()
        write_noise(folder / "data")
        size = sum(file.stat().st_size for file in (folder / "data").rglob("*"))
        settings = ["agent=diamond", "env=none", f"env.dataset={folder / 'data'}", f"agent.scratch_dir={folder}"]
        peak = train_within_the_limit(folder / "run", settings)
        updates = rows_of(folder / "run")[-1]["grad_steps"]
        speeds = batches_per_second([*settings, "agent.cache_gib=0"])
    rows = [
        ["the dataset, GB", f"{size / 1e9:.2f}"],
        [f"peak memory of {updates:.0f} updates, GB", f"{peak / 1e9:.2f}"],
    ]
    rows += [[f"the {name}'s batches per second", f"{speed:,.0f}"] for name, speed in speeds.items()]
    report("large-dataset", ["measure", "figure"], rows)


if __name__ == "__main__":
    main()
