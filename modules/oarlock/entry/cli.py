"""The oarlock command, and train.py."""

import contextlib
import io
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path

from oarlock.core.errors import OarlockError
from oarlock.core.launcher import launched
from oarlock.entry.commands.arguments import make_parser
from oarlock.entry.stopping import listening

_ON_ALL_RANKS = ("eval", "doctor")  # under mpirun, rank 0 runs any other command alone


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the `oarlock` command with `arguments`, or by default with those of the command line."""
    sys.path.append(str(Path.cwd()))  # for the user's own modules, which come after all installed ones
    # What train and advise leave over is refused as a setting.
    parser = make_parser()
    with contextlib.ExitStack() as stack:
        if launched()[1] != 0:  # so that help and mistakes appear once
            stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
            stack.enter_context(contextlib.redirect_stderr(io.StringIO()))
            stack.enter_context(_leaving_the_status_to_rank_0())
        options, leftover = parser.parse_known_args(arguments)
        if options.command == "advise":
            options.settings += leftover
        elif options.command != "train":
            parser.parse_args(arguments)
    try:
        if options.command == "train":
            _train(options, leftover)
        else:
            _other(options)
    except OarlockError as error:
        sys.exit(f"Error: {error}")


@contextlib.contextmanager
def _leaving_the_status_to_rank_0() -> Iterator[None]:
    """A failure here would have the launcher end rank 0 before it has explained."""
    try:
        yield
    except SystemExit:
        sys.exit(0)


def _train(options: Namespace, leftover: list[str]) -> None:
    program = ["python", sys.argv[0]] if Path(sys.argv[0]).suffix == ".py" else ["oarlock", "train"]
    swallowed = [] if options.cfg in (None, "job") else [options.cfg]  # --cfg may stand before a setting
    overrides = [
        *swallowed,
        *options.settings,
        *leftover,
        *([f"config_dir={options.config_dir}"] if options.config_dir else []),
    ]
    with listening(until_exit=True) as stop:
        from oarlock.entry.failures import whole_job

        with whole_job(report=True) as launch:
            from oarlock.entry.config.loading import distrusting_unless_typed
            from oarlock.entry.run.job import run_job, show_config
            from oarlock.entry.sweep.plan import resumes_a_sweep
            from oarlock.entry.sweep.runner import Sweep, show_configs

            with distrusting_unless_typed(overrides):
                is_sweep = options.multirun or launch.world.gather(resumes_a_sweep(overrides))[0]
                if options.cfg:
                    (show_configs if is_sweep else show_config)(launch.world, overrides)
                elif is_sweep:
                    Sweep(launch, stop, overrides, program).run()
                else:
                    run_job(launch, stop, overrides, program)


def _other(options: Namespace) -> None:
    from oarlock.core.trust import distrusting
    from oarlock.entry.failures import whole_job
    from oarlock.ranks.devices import share_gpu_memory

    share_gpu_memory()
    trust = vars(options).get(
        "trust", options.command == "advise"
    )  # which reads trust from its settings, as train does
    with whole_job(report=True) as launch, distrusting(trust, "add --trust"):
        from oarlock.entry.commands import dispatch

        if launch.world.rank == 0 or options.command in _ON_ALL_RANKS:
            dispatch.COMMANDS[options.command](launch, options)
