"""The speed of compiled rollouts and of plotting, and memory. Run it on an idle Linux machine.

./run python benchmarks/footprint.py [jax] [plot] [memory]
"""

import math
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from runs import Rows, report, spread, train

REPEATS = 3
MB = 1e6
Lines = Iterator[list[str]]


def run(*settings: str) -> Rows:
    with tempfile.TemporaryDirectory() as folder:
        return train(Path(folder), ["video.enabled=false", *settings], cores=1)


def jax() -> Lines:
    runs = [run("env=CartPole-v1", "env.backend=jax", f"seed={seed}") for seed in range(REPEATS)]
    # The first period has the compilation in it, and the last the evaluation.
    speeds = [median(row["SPS"] for row in rows[1:-1]) for rows in runs]
    scores = ", ".join(f"{rows[-1]['reward']:.0f}" for rows in runs)
    yield ["PPO on CartPole, env.backend=jax, one core", f"{spread(speeds)} steps/s; scores {scores}"]


def plot() -> Lines:
    """Of a real run's row, with all its columns, repeated."""
    with tempfile.TemporaryDirectory() as folder:
        real = Path(folder, "real")
        row = train(real, ["total_steps=1", "eval.episodes=1", "video.enabled=false"])[-1]
        rows = (row | {"timesteps": n * 1000, "reward": math.sin(n)} for n in range(10_000))
        table = "".join(f"{','.join(map(str, cells))}\n" for cells in (row, *(each.values() for each in rows)))
        for number in range(100):
            copy = Path(folder, "runs", str(number))
            shutil.copytree(real, copy, ignore=shutil.ignore_patterns("models", "checkpoints", "tensorboard"))
            (copy / "progress.csv").write_text(table)
        seconds = []
        for _ in range(REPEATS):
            began = time.perf_counter()
            subprocess.run(["oarlock", "plot", "runs", "-o", "curves.png"], cwd=folder, check=True, capture_output=True)
            seconds.append(time.perf_counter() - began)
    yield [f"oarlock plot, 100 runs of 10,000 rows and {len(row)} columns", f"{spread(seconds, 1)} s"]


def memory() -> Lines:
    """Each run has ten times its tuned length. SAC's replay is full after the first tenth."""
    sac = ("agent=sac", "total_steps=2e5", "agent.buffer_size=2e4")
    for name, settings in (("PPO on CartPole", ("env=CartPole-v1", "total_steps=983040")), ("SAC on Pendulum", sac)):
        rows = run(*settings, "log.every=10000", "eval.every=10000", "eval.episodes=2", "checkpoint.every=20000")
        used = [(row["system/rank_memory_bytes"] - row.get("system/replay_bytes", 0)) / MB for row in rows]
        tenth, half = used[len(used) // 10], used[len(used) // 2]
        yield [f"{name}: besides replay, after a tenth, half and all", f"{tenth:.0f}, {half:.0f}, {used[-1]:.0f} MB"]
    raw = 20_000 * (3 * 4 + 4 + 4 + 1)  # an observation, an action, a reward and a flag for each step
    yield ["SAC on Pendulum: replay over its raw data", f"{rows[-1]['system/replay_bytes'] / raw:.2f}"]


if __name__ == "__main__":
    parts = {part.__name__: part for part in (jax, plot, memory)}
    names = sys.argv[1:] or list(parts)
    if not set(names) <= parts.keys():
        sys.exit(__doc__)
    report(
        "-".join(["footprint", *sys.argv[1:]]), ["measure", "result"], [row for name in names for row in parts[name]()]
    )
