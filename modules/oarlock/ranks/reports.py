"""One report for a job's failure, whichever of its processes makes it.

When a rank dies the launcher kills the others, so every rank's sentinel sees a death. Only the first is the cause.
Whoever is first to make a marker file has the word: there is one in the run folder, which all nodes share, and one on
each node, for the time before there is a folder.
"""

import contextlib
import os
import sys
import time
from dataclasses import dataclass
from pathlib import Path

MARKER = ".reported"  # in the run folder
_GIVING_WAY_SECONDS = 10


@dataclass
class Reporter:
    """Reports a job's failure once, however many of its processes notice it.

    Its paths are text, since they travel to the sentinel as JSON.
    """

    node_marker: str | None = None  # a job of one process needs none
    folder_marker: str | None = None
    log: str | None = None

    def publish(self, report: str) -> None:
        """Show a report and write it to the run's log, unless another process has reported already."""
        first_in_run, first_on_node = _claim(self.folder_marker), _claim(self.node_marker)
        if first_in_run and first_on_node:
            self._append(report)
            with contextlib.suppress(OSError):
                print(f"Error: {report}", file=sys.stderr, flush=True)
        elif first_in_run and self.folder_marker:
            self._append("This run was ended by the failure of another job of its sweep.")

    def give_way(self) -> None:
        """Wait for the report of a rank on this node that ended earlier, though not for ever."""
        deadline = time.monotonic() + _GIVING_WAY_SECONDS
        while self.node_marker and not Path(self.node_marker).exists() and time.monotonic() < deadline:
            time.sleep(0.02)

    def record(self, report: str) -> None:
        """Take a report that the ranks show themselves. It goes to the log once the run has begun to write there."""
        if self.folder_marker and _claim(self.folder_marker):
            self._append(report)
        _claim(self.node_marker)

    def _append(self, report: str) -> None:
        if self.log:
            with contextlib.suppress(OSError), Path(self.log).open("a", encoding="utf-8", errors="replace") as log:
                log.write(f"{time.strftime('%F %T')} ERROR {report}\n")


def _claim(marker: str | None) -> bool:
    """Whether this process is the first. If the marker cannot be made, two reports are better than none."""
    try:
        if marker:
            os.close(os.open(marker, os.O_CREAT | os.O_EXCL, 0o644))
    except OSError as error:
        return not isinstance(error, FileExistsError)
    return True
