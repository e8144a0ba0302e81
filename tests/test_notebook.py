"""The tutorial notebook, in a real Jupyter kernel."""

import base64
import re
from pathlib import Path

import imageio_ffmpeg
import nbclient
import nbformat
import pytest

import jobs

CHECKS = """
assert abs(positions[values.argmax()]) < 0.2 and actions[10] > 0.3 and actions[-10] < -0.3
assert run.history["timesteps"][-1] == 8192 and run.metrics["reward"] > -4
assert tuned.status == "finished" and tuned.metrics["timesteps"] < 20_000
"""
INTERRUPTED = """
import os, signal

def interrupt(run, progress):  # as the button does
    if progress.timesteps == 1024:
        os.kill(os.getpid(), signal.SIGINT)

stopped = oarlock.train(env=Reach, total_steps=2048, hooks=[interrupt], run_dir="stopped", **settings)
assert stopped.status == "stopped" and oarlock.load_policy(stopped).value([0.0]) < 0
assert "stopped at step 1,024" in stopped._repr_html_()
"""
GOING_ON = 'assert oarlock.open_run("stopped").resume().metrics["timesteps"] == 2048'


@pytest.mark.slow
def test_the_tutorial_runs_shows_its_run_and_survives_an_interrupt(monkeypatch):
    for name in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(Path("jupyter").absolute()))
    notebook = nbformat.read(jobs.ROOT / "docs/tutorial.ipynb", as_version=4)
    notebook.cells += map(nbformat.v4.new_code_cell, (CHECKS, INTERRUPTED, GOING_ON))
    nbclient.NotebookClient(notebook, timeout=240).execute()

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    shown = "".join(output.get("data", {}).get("text/html", "") for output in outputs)
    assert '<progress value="6144" max="6144">' in shown and 'src="data:image/png' in shown
    Path("shown.mp4").write_bytes(base64.b64decode(re.search('data:video/mp4;base64,([^"]+)', shown)[1]))
    assert imageio_ffmpeg.count_frames_and_secs("shown.mp4")[0] == 31
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 3 and Path("reach.pdf").exists()
