import gzip
import json

import pytest

from jobs import TINY_PPO, train


@pytest.mark.slow
def test_the_profile_shows_three_iterations_of_python_and_of_compiled_code():
    run = train("run", *TINY_PPO, "total_steps=768", "profile=true")
    (trace,) = run.glob("tensorboard/plugins/profile/*/*.trace.json.gz")
    events = json.loads(gzip.decompress(trace.read_bytes()))["traceEvents"]
    assert sum(event.get("name", "").endswith(" collect") for event in events) == 3
    assert any("hlo_op" in event.get("args", {}) for event in events) and list(trace.parent.glob("*.xplane.pb"))
