import os
from pathlib import Path

import hypothesis
import pytest

hypothesis.settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("quick")

# Child processes find the toy environments too. Two tests run at a time, so each gets one thread.
os.environ["PYTHONPATH"] = str(Path(__file__).parent)
os.environ["PJRT_NPROC"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
pytest.register_assert_rewrite("jobs")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
