"""TensorBoard event files."""

import time
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter

from oarlock.core.protocols import Row


class TensorBoard:
    """The sink that writes each log row as scalars to a new TensorBoard event file."""

    def __init__(self, folder: Path, timesteps: int) -> None:
        folder.mkdir(exist_ok=True)
        # TensorBoard reads a folder's files in the order of their names.
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)
        self._records = RecordWriter((folder / f"events.out.tfevents.{seconds}.{nanoseconds:09}").open("xb"))
        self._add(file_version="brain.Event:2")
        # Has readers forget what a killed job logged past this step. They ignore a run's first such marker, so a
        # fresh run writes one too.
        self._add(step=timesteps + 1, session_log=SessionLog(status=SessionLog.START))

    def write(self, row: Row) -> None:
        values = [{"tag": name, "simple_value": value} for name, value in row.items()]
        self._add(step=row["timesteps"], summary={"value": values})

    def close(self) -> None:
        self._records.close()

    def _add(self, **fields: Any) -> None:
        self._records.write(Event(wall_time=time.time(), **fields).SerializeToString())
        self._records.flush()
