import json
from pathlib import Path

import imageio_ffmpeg
import numpy as np
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from oarlock.logs.tables import CsvTable, JsonLines, read_rows
from oarlock.logs.tensorboard import TensorBoard
from oarlock.logs.video import recording


def test_a_late_column_leaves_earlier_rows_aligned():
    written = [{"timesteps": 1, "train/z": 0.1}, {"timesteps": 2, "train/a": 0.0}, {"timesteps": 3, "train/z": 1e-30}]
    table = CsvTable(Path("p.csv"), 0)
    for row in written:
        table.write(row)
    assert read_rows(Path("p.csv")) == written
    assert Path("p.csv").read_text().splitlines()[1] == ",1,,,,,,,0.1"


def test_rows_past_the_checkpoint_and_a_torn_line_are_dropped():
    def sinks(timesteps):
        return (
            CsvTable(Path("p.csv"), timesteps),
            JsonLines(Path("p.jsonl"), timesteps),
            TensorBoard(Path("tb"), timesteps),
        )

    for sink in sinks(0):
        for step in (10, 20, 30, 40):
            sink.write({"timesteps": step, "reward": 1})
        sink.close()
    for name, torn in (("p.csv", ",5"), ("p.jsonl", '{"times')):
        Path(name).write_text(Path(name).read_text() + torn)
    for sink in sinks(20):
        sink.write({"timesteps": 30, "reward": 2})
        sink.close()

    expected = [{"timesteps": 10, "reward": 1}, {"timesteps": 20, "reward": 1}, {"timesteps": 30, "reward": 2}]
    assert read_rows(Path("p.csv")) == expected
    assert [json.loads(line) for line in Path("p.jsonl").read_text().splitlines()] == expected
    events = EventAccumulator("tb").Reload().Tensors("reward")
    assert [{"timesteps": e.step, "reward": e.tensor_proto.float_val[0]} for e in events] == expected


def test_frames_with_odd_sides_make_a_video():
    with recording(Path("-odd name.mp4"), 301, 33, 10) as video:
        for shade in (0, 100, 200):
            video.write(np.full((33, 301, 3), shade, np.uint8).tobytes())
    facts, *frames = imageio_ffmpeg.read_frames("./-odd name.mp4")
    assert (facts["size"], facts["fps"]) == ((302, 34), 10)
    np.testing.assert_allclose([np.median(np.frombuffer(f, np.uint8)) for f in frames], [0, 100, 200], atol=4)
