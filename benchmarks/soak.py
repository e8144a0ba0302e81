"""Kills a random rank again and again, and checks that the resumed run ends as an undisturbed one does.

./run python benchmarks/soak.py [--kills 50] [--ranks 2] [KEY=VALUE...]
"""

import argparse
import json
import random
import shlex
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import psutil

from oarlock.logs.tables import read_rows

TRAIN = Path(__file__).parents[1] / "train.py"
SETTINGS = [
    *("agent=ddpg", "agent.noise_correlation=0.8", "agent.network.hidden=[32]", "agent.warmup_steps=320"),
    *("agent.buffer_size=8000", "log.every=500", "checkpoint.every=320", "eval.episodes=0", "threads=1"),
]
STEPS_PER_KILL = 2500  # more than a launch gets through before its kill


def wait_for(condition: Callable[[], bool], job: subprocess.Popen) -> None:
    deadline = time.monotonic() + 300
    while not condition():
        if job.poll() is not None or time.monotonic() > deadline:
            job.terminate()
            sys.exit(f"A launch ended or stalled before its kill:\n{job.communicate()[0]}")
        time.sleep(0.001)


def kill_once(command: list[str], run_dir: Path, moment: str, ranks: int, chance: random.Random) -> bool:
    """Whether the kill left a half-written checkpoint."""
    job = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    scratch, began = run_dir / "checkpoints/.partial", time.time()

    def family() -> list[psutil.Process]:
        return psutil.Process(job.pid).children(recursive=True)

    # Each rank has a sentinel as its child.
    wait_for(lambda: time.sleep(0.1) or len(family()) >= 2 * ranks, job)  # type: ignore[func-returns-value]
    if moment != "start-up":
        wait_for(
            lambda: any(index.stat().st_mtime > began for index in run_dir.glob("checkpoints/step_*/checkpoint.json")),
            job,
        )
    processes = [p for p in family() if p.pid != job.pid]
    victim = chance.choice([p for p in processes if p.cmdline()[1:2] == [str(TRAIN)]])
    time.sleep(chance.uniform(0, 2 if moment == "start-up" else 0.2))
    if moment == "saving":
        wait_for(scratch.exists, job)
        time.sleep(chance.uniform(0, 0.01))
    victim.kill()

    output = job.communicate(timeout=60)[0]
    _, left = psutil.wait_procs(processes, timeout=10)
    left = [process for process in left if process.status() != psutil.STATUS_ZOMBIE]
    if job.returncode == 0 or left or "Traceback" in output or "damaged" in output:
        sys.exit(f"After a kill while {moment}: exit status {job.returncode}, processes left: {left}\n{output}")
    return scratch.exists()


def outcome(run_dir: Path) -> tuple[bytes, list[dict[str, float]], str]:
    rows = read_rows(run_dir / "progress.csv")
    untimed = [
        {name: value for name, value in row.items() if not name.startswith(("time/", "system/", "SPS"))} for row in rows
    ]
    status = json.loads((run_dir / "run.json").read_text())["status"]
    return (run_dir / "models/final/weights.safetensors").read_bytes(), untimed, status


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--mpirun", default="mpirun", help="the launcher, with its options")
    options = parser.parse_args()
    chance, moments, torn = random.Random(0), Counter[str](), 0
    command = [*shlex.split(options.mpirun), "-n", str(options.ranks), sys.executable, str(TRAIN), *SETTINGS]
    command += [f"total_steps={STEPS_PER_KILL * (options.kills + 1)}", *options.settings, "resume=true"]

    with tempfile.TemporaryDirectory() as folder:
        calm, killed = Path(folder, "calm"), Path(folder, "killed")
        for kill in range(options.kills):
            moment = ("saving", "training", "saving", "start-up", "training")[kill % 5]
            torn += (
                kill_once([*command, f"run_dir={killed}"], killed, moment, options.ranks, chance)
                and moment != "start-up"
            )
            moments[moment] += 1
        for run_dir in (killed, calm):
            subprocess.run([*command, f"run_dir={run_dir}"], check=True, stdout=subprocess.DEVNULL)
        if outcome(killed) != outcome(calm):
            sys.exit("The killed run's weights or rows differ from the undisturbed run's.")
    print(f"{options.kills} kills ({dict(moments)}), {torn} of which tore a save: weights and rows are identical.")


if __name__ == "__main__":
    main()
