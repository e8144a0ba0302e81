"""What the benchmarks share: starting a run, and recording a result with its machine."""

import json
import os
import platform
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from oarlock.entry.provenance import git, versions
from oarlock.logs.tables import read_rows

HERE = Path(__file__).parent
RESULTS = HERE / "results"


def on_cores(cores: int, command: Sequence[Any]) -> list[str]:
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    return ["taskset", "--cpu-list", ",".join(map(str, allowed)), *map(str, command)]


def train(run_dir: Path, settings: Sequence[str], ranks: int = 1, cores: int | None = None) -> list[dict[str, float]]:
    """The rows of a run's progress.csv."""
    command = [sys.executable, str(HERE.parent / "train.py"), f"run_dir={run_dir}", *settings]
    command = ["mpirun", "-n", str(ranks), *command] if ranks > 1 else command
    subprocess.run(on_cores(cores, command) if cores else command, check=True, stdout=subprocess.DEVNULL)
    return read_rows(run_dir / "progress.csv")


def report(name: str, header: Sequence[str], rows: Sequence[Sequence[str]], **facts: Any) -> None:
    """Print a Markdown table, and save it in results/ with the raw figures, versions and hardware."""
    table = "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    facts |= {
        "command": sys.argv,
        "commit": git("rev-parse", "HEAD").decode().strip(),
        "versions": versions(),
        "processor": processor[1] if processor else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
    }
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{name}.md").write_text(table)
    (RESULTS / f"{name}.json").write_text(json.dumps(facts, indent=2))
    print(table)
