"""Progress for people: plain lines, and a bar where someone is watching."""

import logging
import os
import sys
from datetime import timedelta

import psutil
import rich.console
import rich.progress

from oarlock.core.progress import Progress
from oarlock.core.protocols import Row

log = logging.getLogger(__name__)

_LAUNCHERS = ("mpirun", "mpiexec", "orterun", "prterun", "hydra_pmi_proxy")
_SHOWN = {
    "train/reward_mean": "train reward",
    "train/success_rate_mean": "train success",
    "reward": "eval reward",
    "success_rate": "eval success",
}


def terminal_width() -> int | None:
    """The width in columns of the terminal that shows our output, or None if there is none.

    Under mpirun, only the launcher's own output can tell.
    """
    try:
        launcher = None
        for parent in psutil.Process().parents():
            if parent.name().startswith(_LAUNCHERS):
                launcher = parent
        if launcher is None:
            return os.get_terminal_size(sys.stdout.fileno()).columns or 80
        device = os.path.realpath(f"/proc/{launcher.pid}/fd/1")
        if not device.startswith(("/dev/pts/", "/dev/tty")):
            return None
        descriptor = os.open(device, os.O_WRONLY | os.O_NOCTTY)
        try:
            return os.get_terminal_size(descriptor).columns or 80
        finally:
            os.close(descriptor)
    except (OSError, ValueError, psutil.Error):
        return None


class Lines:
    """The sink that sums up each log row in one line, for train.log and, with `on_console`, for the console."""

    def __init__(self, total_steps: int, on_console: bool) -> None:
        self._total = total_steps
        self._level = logging.INFO if on_console else logging.DEBUG

    def write(self, row: Row) -> None:
        parts = [f"step {row['timesteps']:>{len(f'{self._total:,}')},}"]
        if "SPS" in row:
            left = timedelta(seconds=round(max(0, self._total - row["timesteps"]) / row["SPS"]))
            parts += [f"{row['SPS']:>7,.0f} steps/s", f"{left} left"]
        parts += [f"{label} {row[name]:,.2f}" for name, label in _SHOWN.items() if name in row]
        log.log(self._level, " | ".join(parts))

    def close(self) -> None:
        pass


class ProgressBar:
    """The hook that draws a progress bar. It draws from the loop itself, so that no thread competes with training."""

    def __init__(self, progress: Progress, width: int) -> None:
        console = rich.console.Console(force_terminal=True, width=width, soft_wrap=True)
        self._bar = rich.progress.Progress(
            rich.progress.BarColumn(),
            rich.progress.TextColumn("{task.percentage:>3.0f}%  {task.completed:,} steps"),
            rich.progress.TimeRemainingColumn(),
            "left",
            console=console,
            auto_refresh=False,
            transient=True,
        )
        self._task = self._bar.add_task("", total=progress.total_steps, completed=progress.timesteps)
        self._drawn = 0.0
        self._bar.start()
        console.show_cursor()  # an aborted job would leave it hidden

    def due(self, progress: Progress) -> bool:
        return self._bar.get_time() > self._drawn + 0.25

    def __call__(self, progress: Progress) -> None:
        self._drawn = self._bar.get_time()
        self._bar.update(self._task, completed=progress.timesteps, refresh=True)

    def close(self) -> None:
        self._bar.stop()
