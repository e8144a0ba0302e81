"""Progress in a Jupyter notebook. IPython is imported only where it is running already."""

import sys
import time
from datetime import timedelta

from oarlock.core.progress import Progress

_SECONDS_BETWEEN_DRAWINGS = 0.5


def is_running() -> bool:
    """Whether this process is a Jupyter kernel."""
    return "ipykernel" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


class ProgressBar:
    """The hook that draws a progress bar below a notebook's cell. It is plain HTML, and so needs no widgets."""

    def __init__(self, progress: Progress) -> None:
        from IPython.display import DisplayHandle

        self._first_step, self._progress = progress.timesteps, progress
        self._began = self._drawn = time.monotonic()
        self._handle = DisplayHandle()
        self._handle.display(self._bar(""), raw=True)

    def due(self, progress: Progress) -> bool:
        return True

    def __call__(self, progress: Progress) -> None:
        self._progress, now = progress, time.monotonic()
        if now > self._drawn + _SECONDS_BETWEEN_DRAWINGS:
            self._drawn = now
            seconds_per_step = (now - self._began) / max(1, progress.timesteps - self._first_step)
            left = timedelta(seconds=round(max(0, progress.total_steps - progress.timesteps) * seconds_per_step))
            self._handle.update(self._bar(f", {left} left"), raw=True)

    def close(self) -> None:
        self._handle.update(self._bar(""), raw=True)

    def _bar(self, remark: str) -> dict[str, str]:
        steps, total = self._progress.timesteps, max(self._progress.total_steps, self._progress.timesteps)
        text = f"{steps:,} of {total:,} steps{remark}"
        return {"text/html": f'<progress value="{steps}" max="{total}"></progress> {text}', "text/plain": text}
