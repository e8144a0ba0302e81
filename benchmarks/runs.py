"""What the benchmarks share: starting a run, and recording a result with its machine."""

import argparse
import hashlib
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import psutil

from oarlock.analysis.runs import LoggedRun
from oarlock.analysis.tables import Cell, render
from oarlock.entry.config.loading import load_config
from oarlock.entry.run.provenance import git, processor, versions
from oarlock.logs.tables import read_rows

HERE = Path(__file__).parent
RESULTS = HERE / "results"
_SCORED = ("eval.episodes=100", "eval.every=0", "video.enabled=false", "threads=1", "resume=true")
# Every run that a benchmark starts can name the examples, and the environments among them.
_IMPORTABLE = [str(HERE.parent / "examples"), str(HERE.parent / "examples/envs"), os.environ.get("PYTHONPATH")]
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, _IMPORTABLE))
Rows = list[dict[str, float]]
Line = tuple[str, str, Sequence[str]]  # what was run, what was measured, and its values by seed


def on_cores(cores: int, command: Sequence[Any]) -> list[str]:
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    return ["taskset", "--cpu-list", ",".join(map(str, allowed)), *map(str, command)]


def train(
    run_dir: Path, settings: Sequence[str], ranks: int = 1, cores: int | None = None, launcher: Sequence[str] = ()
) -> Rows:
    """The rows of a run's progress.csv. A `launcher` is the start of the command, with its own number of ranks."""
    command = [sys.executable, str(HERE.parent / "train.py"), f"run_dir={run_dir}", *settings]
    command = ["mpirun", "-n", str(ranks), *command] if ranks > 1 else [*launcher, *command]
    subprocess.run(on_cores(cores, command) if cores else command, check=True, stdout=subprocess.DEVNULL)
    return rows_of(run_dir)


def rows_of(run_dir: Path) -> Rows:
    return read_rows(run_dir / "progress.csv")


def untimed_rows_of(run_dir: Path) -> Rows:
    """Without the columns that differ between two launches of the same run."""
    timed = "time/", "system/", "SPS"
    return [{name: x for name, x in row.items() if not name.startswith(timed)} for row in rows_of(run_dir)]


def folder_for(settings: Sequence[str], seed: int, ranks: int = 1) -> Path:
    """Where a run is kept. Changed settings, typed or tuned, and another number of ranks get another folder."""
    config = load_config(settings, ranks)
    learning = [config[key] for key in ("agent", "env", "curriculum", "total_steps", "schedule_steps", "eval")]
    digest = hashlib.sha256(json.dumps([*learning, ranks]).encode()).hexdigest()[:6]
    return RESULTS / "runs" / slug(f"{config['agent']['name']}-{config['env']['id']}-{digest}") / f"seed_{seed}"


def finished(settings: Sequence[str], seed: int, ranks: int = 1) -> Path:
    """The folder of a run, which is trained to its end if need be."""
    settings = [*_SCORED, *settings]
    folder = folder_for(settings, seed, ranks)
    if LoggedRun(folder).status != "finished":
        train(folder, [*settings, f"seed={seed}"], ranks)
    return folder


def slug(text: str) -> str:
    return re.sub(r"[^\w.-]+", "_", text)


def export(commit: str, folder: Path) -> None:
    """Write the files of an earlier commit into a folder."""
    tree = subprocess.run(["git", "archive", commit], check=True, stdout=subprocess.PIPE, cwd=HERE.parent)
    subprocess.run(["tar", "-x", "-C", folder], input=tree.stdout, check=True)


def seconds_per_step(
    settings: Sequence[str], ranks: int = 1, cores: int | None = None, launcher: Sequence[str] = ()
) -> dict[str, float]:
    """By activity, between a throwaway run's first and last rows."""
    settings = [*settings, "eval.episodes=0", "checkpoint.every=0"]
    with tempfile.TemporaryDirectory(dir=Path.cwd() if launcher else None) as folder:  # all nodes must see it
        first, *_, last = train(Path(folder), settings, ranks, cores, launcher)
    steps = last["timesteps"] - first["timesteps"]
    return {name[5:]: (last[name] - first[name]) / steps for name in last if name.startswith("time/")}


def advised(settings: Sequence[str], ranks: Sequence[int], *options: str) -> list[dict[str, Any]]:
    """The rows of `oarlock advise`, timed on one core."""
    command = ["oarlock", "advise", *settings, f"--ranks={','.join(map(str, ranks))}", "--json", *options]
    printed = subprocess.run(on_cores(1, command), check=True, stdout=subprocess.PIPE).stdout
    return list(map(json.loads, printed.splitlines()))


def spread(values: Sequence[float], digits: int = 0) -> str:
    return f"{statistics.median(values):,.{digits}f} ({min(values):,.{digits}f} to {max(values):,.{digits}f})"


def report(name: str, header: Sequence[str], rows: Sequence[Sequence[Cell]], **facts: Any) -> None:
    """Print a Markdown table, and save it in results/ with the raw figures, versions and hardware."""
    table = render(header, rows, "markdown")
    facts |= {
        "command": sys.argv,
        "commit": git("rev-parse", "HEAD").decode().strip(),
        "versions": versions(),
        "processor": processor(),
        "cores": len(os.sched_getaffinity(0)),
        "memory_bytes": psutil.virtual_memory().total,
    }
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{name}.md").write_text(table)
    (RESULTS / f"{name}.json").write_text(json.dumps(facts, indent=2))
    print(table, flush=True)


def parse_choices(
    usage: str | None, kind: str, names: Collection[str], default: Sequence[str] = (), **options: Any
) -> argparse.Namespace:
    """Parse a command line that chooses among `names`, into `chosen`. `options` are its others, with their defaults."""
    parser = argparse.ArgumentParser(description=usage, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("chosen", nargs="*", default=default or [*names], metavar=kind.upper(), help=", ".join(names))
    for name, value in options.items():
        parser.add_argument(f"--{name}", type=type(value), default=value)
    parsed = parser.parse_args()
    if unknown := set(parsed.chosen) - set(names):
        parser.error(f"unknown {kind}s {sorted(unknown)}: choose from {', '.join(names)}")
    return parsed


def run_checks(usage: str | None, title: str, checks: Sequence[Callable[[range], Iterator[Line]]]) -> None:
    """A command that reports the chosen checks, each over some seeds."""
    by_name = {check.__name__: check for check in checks}
    options = parse_choices(usage, "check", by_name, seeds=3)
    for name in options.chosen:
        rows = [[run, measure, "; ".join(values)] for run, measure, values in by_name[name](range(options.seeds))]
        report(f"{title}-{name}", ["run", "measure", "by seed"], rows)
