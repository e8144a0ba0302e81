"""The oarlock command, and train.py."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from oarlock.core.errors import OarlockError
from oarlock.entry.stopping import listening

_TRAIN_HELP = """\
Train an agent. Start it under mpirun for more than one rank:

  mpirun -n 8 oarlock train agent=ppo env=CartPole-v1 total_steps=1e5
"""


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="oarlock")
    commands = parser.add_subparsers(dest="command", required=True)
    train = commands.add_parser(
        "train", help="train an agent", description=_TRAIN_HELP, formatter_class=argparse.RawTextHelpFormatter
    )
    train.add_argument("settings", nargs="*", metavar="KEY=VALUE", help="changes to the config")
    train.add_argument("--cfg", nargs="?", const="job", choices=["job"], help="print the config, and do not train")
    commands.add_parser("doctor", help="check MPI, placement, devices and rendering; time an allreduce")
    # What train leaves over is refused as a setting, which happens once however many ranks there are.
    options, leftover = parser.parse_known_args(arguments)
    try:
        if options.command == "doctor":
            parser.parse_args(arguments)
            _doctor()
        else:
            _train(options.settings + leftover, only_show=bool(options.cfg))
    except OarlockError as error:
        sys.exit(f"Error: {error}")


def _train(words: list[str], only_show: bool) -> None:
    program = ["python", sys.argv[0]] if Path(sys.argv[0]).suffix == ".py" else ["oarlock", "train"]
    with listening(until_exit=True) as stop:
        from oarlock.entry.failures import whole_job

        with whole_job(report=True) as (world, messages):
            from oarlock.entry.job import run_job, show_config

            if only_show:
                show_config(world, words)
            else:
                run_job(world, messages, stop, words, program)


def _doctor() -> None:
    from oarlock.entry.failures import whole_job

    with whole_job(report=True) as (world, _):
        from oarlock.entry.doctor import examine

        examine(world)
