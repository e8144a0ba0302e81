"""Kills a random rank again and again, and checks that the resumed run ends as an undisturbed one does.

./run python benchmarks/soak.py [ppo] [sac] [--kills 100] [--ranks 2] [--shards N]

Each agent's run is killed that many times, at each of the MOMENTS in turn. SAC uses hindsight replay. Every death must
be reported once, under the right rank, and must leave no process behind. With --shards, each launch has a random
number of ranks up to that.
"""

import argparse
import json
import os
import random
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from oarlock.stores.checkpoints import SCRATCH, saved_in
from runs import untimed_rows_of

HERE = Path(__file__).resolve().parent
TRAIN = HERE.parent / "train.py"
WORLDS = HERE.parent / "examples/envs"
MOMENTS = ("training", "last save", "evaluation", "start-up", "filming", "saving", "last evaluation")
PERIOD = 480  # of checkpoints and videos. A run that ends at a multiple of it can be extended without a trace.
COMMON = ["env=worlds:Beacon-v0", "env.identify=true", "env.count=5", "threads=1", "schedule_steps=1e6"]
COMMON += [f"checkpoint.every={PERIOD}", f"video.every={PERIOD}", f"eval.every={PERIOD // 2}", "eval.episodes=4"]
COMMON += [f"log.every={PERIOD // 3}", "agent.network.hidden=[16]", "resume=true"]
AGENTS = {
    "ppo": ["agent=ppo", "agent.rollout_steps=16", "agent.minibatch_size=40", "agent.epochs=2"],
    "sac": ["agent=sac", "agent.rollout_steps=8", "agent.warmup_steps=80", "agent.buffer_size=2000"],
}
AGENTS["sac"] += ["agent.batch_size=32", "agent.updates_per_step=0.25"]


@dataclass
class Soak:
    """One agent's run, in a folder that is also the jobs' working directory."""

    launcher: list[str]
    settings: list[str]
    folder: Path
    rank_counts: Sequence[int]  # of which each launch takes one
    chance: random.Random
    counts: Counter[str] = field(default_factory=Counter)
    _began: float = 0.0  # the present launch

    @property
    def run_dir(self) -> Path:
        return self.folder / "killed"

    @property
    def next_end(self) -> int:
        """The first multiple of the period after the newest checkpoint."""
        saved = saved_in(self.run_dir / "checkpoints")
        return (int(saved[0].name.split("_")[1]) // PERIOD + 1) * PERIOD if saved else PERIOD

    def start(self, run_dir: Path, total_steps: int, ranks: int) -> subprocess.Popen:
        command = [*self.launcher, "-n", str(ranks), sys.executable, str(TRAIN), *self.settings]
        return subprocess.Popen(
            [*command, f"run_dir={run_dir}", f"total_steps={total_steps}"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            cwd=self.folder,
            env=os.environ | {"PYTHONPATH": os.pathsep.join([str(WORLDS), *sys.path])},
        )

    def finish(self, run_dir: Path, total_steps: int) -> None:
        job = self.start(run_dir, total_steps, self.chance.choice(self.rank_counts))
        output = job.communicate()[0]
        if job.returncode or not (run_dir / f"videos/step_{total_steps}.mp4").exists():
            sys.exit(f"A launch that nothing disturbed did not finish:\n{output}")

    def kill_once(self, moment: str) -> None:
        total_steps = self.next_end + 1000 * PERIOD * (not moment.startswith("last"))
        log = self.run_dir / "train.log"
        logged, self._began = len(log.read_text()) if log.exists() else 0, time.time()
        ranks = self.chance.choice(self.rank_counts)
        job, rank = self.start(self.run_dir, total_steps, ranks), self.chance.randrange(ranks)
        _wait_for(lambda: self._watched_rank(rank) is not None, job, pause=0.02)
        victim = self._watched_rank(rank)
        assert victim
        self._wait_for_moment(moment, job, total_steps)
        victim.kill()

        output = job.communicate(timeout=60)[0]
        _, left = psutil.wait_procs(self._processes(), timeout=10)
        left = [process for process in left if process.status() != psutil.STATUS_ZOMBIE]
        reports = [output] if moment == "start-up" else [output, log.read_text()[logged:]]
        named = [re.findall(r"Rank (\d+) on \S+ (?:died of signal 9|was killed)", text) for text in reports]
        if (
            job.returncode == 0
            or left
            or named != [[str(rank)]] * len(reports)
            or re.search("Traceback|damaged", output)
        ):
            sys.exit(
                f"Rank {rank} was killed in {moment}: status {job.returncode}, named {named}, left {left}\n{output}"
            )
        self.counts.update([moment, f"on {ranks} ranks"])
        self.counts["tore a save"] += moment != "start-up" and self._is_saving()
        if moment.startswith("last") and self.chance.random() < 0.5:
            self.finish(self.run_dir, total_steps)

    def _wait_for_moment(self, moment: str, job: subprocess.Popen, total_steps: int) -> None:
        longest = 0.15  # that the kill comes after the moment's sign
        if moment == "start-up":
            longest = 3.0
        elif moment == "training":
            _wait_for(lambda: self._is_new("train"), job)
            _wait_for(lambda: self._is_new("killed/checkpoints"), job)
            longest = 1.5
        elif moment in ("saving", "last save"):
            if moment == "last save":
                _wait_for(lambda: self._row_before(total_steps) and self._is_new("train"), job)
            _wait_for(self._is_saving, job)
            longest = 0.02
        elif moment == "last evaluation":
            _wait_for(lambda: self._is_new(f"killed/checkpoints/step_{total_steps}"), job)
        else:
            _wait_for(lambda: self._is_new({"evaluation": "eval", "filming": "video"}[moment]), job)
        time.sleep(self.chance.uniform(0, longest))

    def _row_before(self, total_steps: int) -> bool:
        """Whether this launch has logged the last row before the end, which comes after all earlier saves."""
        log = self.run_dir / "train.log"
        since_launch = log.read_text().rpartition("Oarlock: ")[2] if self._is_new("killed/train.log") else ""
        return re.search(rf"step +{total_steps - PERIOD // 3:,} \|", since_launch) is not None

    def _is_new(self, name: str) -> bool:
        return _changed_since(self.folder / name, self._began)

    def _is_saving(self) -> bool:
        return any(_changed_since(path, self._began) for path in self.run_dir.glob(f"checkpoints/{SCRATCH}*"))

    def _processes(self) -> list[psutil.Process]:
        """All that the launches have started, since all of them work in this folder."""
        return [process for process in psutil.process_iter(["cwd"]) if process.info["cwd"] == str(self.folder)]

    def _watched_rank(self, rank: int) -> psutil.Process | None:
        """The rank's process, once it has its sentinel. That is a fraction of a second after its start."""
        for process in self._processes():
            try:
                words = process.cmdline()
                if "oarlock.ranks.sentinel" in words and words[words.index("oarlock.ranks.sentinel") + 1] == str(rank):
                    return process.parent()
            except psutil.Error:
                continue
        return None


def _changed_since(path: Path, moment: float) -> bool:
    try:
        return path.stat().st_mtime > moment
    except FileNotFoundError:
        return False


def _wait_for(condition: Callable[[], bool], job: subprocess.Popen, pause: float = 0.002) -> None:
    deadline = time.monotonic() + 300
    while not condition():
        if job.poll() is not None or time.monotonic() > deadline:
            job.terminate()
            sys.exit(f"A launch ended or stalled before its kill:\n{job.communicate()[0]}")
        time.sleep(pause)


def outcome(run_dir: Path) -> dict[str, Any]:
    return {
        "rows": untimed_rows_of(run_dir),
        "weights": [(run_dir / f"models/{name}/weights.safetensors").read_bytes() for name in ("final", "best")],
        "videos": sorted(path.name for path in (run_dir / "videos").iterdir()),
        "status": json.loads((run_dir / "run.json").read_text())["status"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("agents", nargs="*", default=list(AGENTS), metavar="AGENT", help=", ".join(AGENTS))
    parser.add_argument("--kills", type=int, default=100, help="for each agent")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--shards", type=int)
    parser.add_argument("--mpirun", default="mpirun", help="the launcher, with its options")
    options = parser.parse_args()
    if unknown := set(options.agents) - AGENTS.keys():
        parser.error(f"unknown agents {sorted(unknown)}: choose from {', '.join(AGENTS)}")
    rank_counts = range(1, options.shards + 1) if options.shards else [options.ranks]
    sharding = [f"shards={options.shards}", f"env.count={options.shards}"] if options.shards else []
    sharding += ["agent.rollout_steps=5"] * bool(options.shards)  # so that with 8 or 16, iterations divide the periods
    launcher = shlex.split(options.mpirun)

    for agent in options.agents:
        with tempfile.TemporaryDirectory() as folder:
            settings = [*COMMON, *AGENTS[agent], *sharding]
            soak = Soak(launcher, settings, Path(folder).resolve(), rank_counts, random.Random(0))
            for kill in range(options.kills):
                soak.kill_once(MOMENTS[kill % len(MOMENTS)])
            total_steps, calm = soak.next_end, soak.folder / "calm"
            for run_dir in (soak.run_dir, calm):
                soak.finish(run_dir, total_steps)
            ours, theirs = outcome(soak.run_dir), outcome(calm)
            if unlike := [name for name in ours if ours[name] != theirs[name]]:
                sys.exit(f"The killed {agent} run's {' and '.join(unlike)} differ from the undisturbed run's.")
        print(
            f"{agent}: {options.kills} kills in {total_steps:,} steps ({dict(soak.counts)}). Each had one report, and "
            "weights, rows and videos are identical.",
            flush=True,
        )


if __name__ == "__main__":
    main()
