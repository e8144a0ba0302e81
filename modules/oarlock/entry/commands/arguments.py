"""The oarlock command's arguments."""

import argparse
import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from oarlock.core.errors import OarlockError

_TRAIN = """\
Train an agent. Start it under mpirun for more than one rank:

  mpirun -n 8 oarlock train agent=ppo env=CartPole-v1 total_steps=1e5
  mpirun -n 8 oarlock train -m agent=ppo,sac seed=0,1,2 ranks_per_job=2
"""
_MODEL = "a model folder, a checkpoint, a run folder (its final model), or wandb://entity/project/name:version"
_RUN = "a run folder, or a folder with runs below it"


def make_parser() -> argparse.ArgumentParser:
    """Build the argument parser of the `oarlock` command and all its subcommands."""
    parser = argparse.ArgumentParser(prog="oarlock")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, does: str, **more: Any) -> Callable:
        more.setdefault("description", does.replace("%%", "%"))
        return commands.add_parser(name, help=does, allow_abbrev=False, **more).add_argument

    add = command("train", "train an agent", description=_TRAIN, formatter_class=argparse.RawTextHelpFormatter)
    add("settings", nargs="*", metavar="KEY=VALUE", help="changes to the config")
    add("-m", "--multirun", action="store_true", help="a sweep: one job for each combination of KEY=A,B")
    add("-cd", "--config-dir", metavar="DIR", help="a folder of your own configs, laid out as conf/ is")
    add("--cfg", nargs="?", const="job", metavar="job", help="print the config, and do not train")

    add = command("eval", "score saved policies; under mpirun the episodes are shared out")
    add("models", nargs="+", metavar="MODEL", help=_MODEL)
    add("--episodes", type=_whole(1, 1_000_000), metavar="N", help="for each task (default: the suite's, or 20)")
    add("--suite", metavar="NAME", help="a suite's file, or its name in a config directory")
    add("-cd", "--config-dir", metavar="DIR", help="a folder with suites in its suite/")
    add("--json", action="store_true", help="print one line for each model")
    add("--db", type=Path, metavar="FILE", help="the results database (default with --suite: the run's results.db)")
    add("--replays", type=Path, metavar="DIR", help="save each episode's seed and actions there")
    _add_playing(add)
    _add_picking(add, several=True)

    add = command("play", "show or film a policy, or a replay")
    add("model", metavar="MODEL", help=f"{_MODEL}; or a replay's file")
    add("--video", type=Path, metavar="FILE", help="an .mp4 or .gif to write, in place of a window")
    add("--episodes", type=_whole(1, 1000), default=1, metavar="N", help="(default: 1)")
    _add_playing(add)
    _add_picking(add, several=False)

    add = command("models", "list saved models with their steps, scores and parents")
    add("models", nargs="+", metavar="FOLDER", help=_RUN)
    _add_picking(add, several=True)
    _add_table(add)

    add = command("plot", "draw learning curves, with seeds grouped")
    add("runs", nargs="+", metavar="RUN", help=_RUN)
    add("-o", "--output", type=Path, required=True, metavar="FILE", help="a .png, .svg or .pdf")
    add("--metric", metavar="COLUMN", help="(default: reward, or train/reward_mean if there are under 3 evaluations)")
    add("--x", choices=["steps", "time"], default="steps", help="(default: steps)")
    add("--points", type=_whole(2, 10_000), default=100, metavar="N", help="the most in a curve (default: 100)")
    add("--smooth", type=_whole(1, 10_000), default=1, metavar="N", help="average each seed over N points")
    add("--seeds", action="store_true", help="add a thin line for each seed")
    add("--kind", choices=["curves", "profile", "improvement"], default="curves", help="(default: curves)")
    add("--size", choices=["screen", "column", "page"], default="screen", help="a paper's are 3.25 and 6.75 in wide")
    add("--title", metavar="TEXT")
    for axis in "xy":
        add(f"--{axis}label", metavar="TEXT")
        add(f"--{axis}lim", type=float, nargs=2, metavar=("LOW", "HIGH"))
    _add_grouping(add)

    add = command("compare", "tabulate final scores, with interquartile means and their 95%% intervals")
    add("runs", nargs="+", metavar="RUN", help=_RUN)
    add("--metric", default="reward", metavar="COLUMN", help="(default: reward)")
    add("--improvement", action="store_true", help="tabulate the probability that one group's run beats another's")
    _add_grouping(add)
    _add_table(add)

    add = command("export", "write the greedy policy, with all its pre- and post-processing")
    add("model", metavar="MODEL", help=_MODEL)
    add("--onnx", type=Path, required=True, metavar="FILE")
    _add_picking(add, several=False)
    _add_trust(add)

    add = command("dataset", "record a policy's episodes, or write those of a world model, in Minari's format")
    add("model", metavar="MODEL", help=f"{_MODEL}; without --episodes, a world model's checkpoint or run folder")
    add("-o", "--output", type=Path, required=True, metavar="DIR", help="a new folder")
    add("--episodes", type=_whole(1, 1_000_000), metavar="N", help="play and record this many")
    _add_playing(add)
    _add_picking(add, several=False)

    command("doctor", "check MPI, placement, devices and rendering; time an allreduce")

    add = command("advise", "estimate a job's time on each number of ranks, and say which sizes to raise")
    add("settings", nargs="*", metavar="KEY=VALUE", help="changes to the config, as for train")
    add("-cd", "--config-dir", metavar="DIR", help="a folder of your own configs, laid out as conf/ is")
    add("--ranks", type=_counts, metavar="N,N", help="those to time (default: powers of 2, up to env.count or 512)")
    add("--network", choices=["infiniband", "ethernet", "free"], default="infiniband", help="(default: infiniband)")
    add("--ranks-per-node", type=_whole(1, 4096), default=32, metavar="N", help="(default: 32)")
    add("--seconds", type=_whole(0, 3600), default=2, metavar="N", help="of timing for each row (default: 2)")
    add("--json", action="store_true", help="print one line for each number of ranks")
    return parser


def _add_playing(add: Callable) -> None:
    add("--sample", action="store_true", help="draw actions as in training, in place of the greedy ones")
    add("--search", type=_whole(0, 10_000), default=0, metavar="N", help="simulations of a tree search at each step")
    add("--seed", type=_whole(0, 2**63 - 1), metavar="N", help="of the episodes (default: the model's own)")
    add("--env", metavar="ID", help="another environment that fits: an id, or MODULE:CLASS")
    add("--env-kwargs", type=_mapping, default={}, metavar="MAP", help="for gymnasium.make, such as '{g: 5}'")
    add("--backend", choices=["sync", "envpool", "jax"], help="whose simulator to use (default: the model's own)")
    add("--max-steps", type=_whole(1, 10**9), metavar="N", help="cut episodes there (default: as in training)")
    _add_trust(add)


def _add_trust(add: Callable) -> None:
    add("--trust", action="store_true", help="import modules from the folder being opened, and call its env factory")


def _add_picking(add: Callable, several: bool) -> None:
    add(
        "--pick", choices=["latest", "best", "all"][: 2 + several], help="among the models in a run or a folder of runs"
    )
    add("--metric", default="reward", metavar="SCORE", help="what best means (default: reward)")
    if several:
        add("--top", type=_whole(1, 10_000), metavar="N", help="pick the N best, or with --pick latest the N latest")


def _add_grouping(add: Callable) -> None:
    bands = ["bootstrap", "t", "std", "range", "none"]
    add("--band", choices=bands, default="bootstrap", help="over the seeds (default: bootstrap, around the IQM)")
    renames = "rename a group or an environment, as in --label gamma=0.9 'Short horizon'; may be repeated"
    add("--label", nargs=2, action="append", default=[], dest="labels", metavar=("OLD", "NEW"), help=renames)
    add("--normalize", type=_mapping, metavar="MAP", help="the scores that count as 0 and 1: '{Hopper-v5: [20, 3500]}'")


def _add_table(add: Callable) -> None:
    add("--format", choices=["table", "markdown", "csv", "latex"], help="(default: by the ending of -o, or a table)")
    add("-o", "--output", type=Path, metavar="FILE", help="write there, in place of printing")


def _whole(lowest: int, highest: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        with contextlib.suppress(ValueError, OverflowError):
            number = int(text) if text.isdigit() else float(text)
            if number == int(number) and lowest <= number <= highest:
                return int(number)
        raise argparse.ArgumentTypeError(f"{text} is not a whole number from {lowest} to {highest:,}")

    return read


def _counts(text: str) -> list[int]:
    return list(map(_whole(1, 65_536), text.split(",")))


def _mapping(text: str) -> dict[str, Any]:
    from oarlock.entry.config.composing import parse

    with contextlib.suppress(OarlockError):
        if isinstance(value := parse(f"env.kwargs={text}").value(), dict):
            return value
    raise argparse.ArgumentTypeError(f"{text} is not a mapping, such as '{{name: value, other: [1, 2]}}'")
