"""What each release stored still opens, acts alike and resumes, and the programs written for it still run."""

import json
import runpy
import shutil
import sqlite3
import sys
from pathlib import Path

import numpy as np
import pytest

import jobs
import oarlock
from jobs import cli
from oarlock.core.settings import leaves
from oarlock.entry.config.loading import load_config

HERE = Path(__file__).parent
RELEASE = HERE / "2eebe0d"
EXPECTED = json.loads((RELEASE / "expected.json").read_text())
STORE = runpy.run_path(str(HERE / "store.py"))
# The updates of these have been corrected since, so they go on to other weights.
CORRECTED = ("ppo_search", "diamond")


@pytest.fixture(autouse=True)
def in_the_study():
    shutil.copytree(RELEASE, ".", dirs_exist_ok=True)
    sys.path.append(str(Path.cwd()))


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPECTED)
def test_a_stored_model_acts_alike(name):
    np.testing.assert_allclose(STORE["actions_of"](Path("runs", name)), EXPECTED[name]["actions"], atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPECTED)
def test_a_stored_run_resumes_as_it_did_in_its_release(name):
    moved = ["config_dir=conf"] * (name == "own")  # the run remembers where its study's configs were
    run = oarlock.train(f"run_dir=runs/{name}", "resume=true", "total_steps=64", *moved)
    assert run.status == "finished" and "Resuming from step 32" in jobs.log(run.dir)
    assert "restart" not in jobs.log(run.dir)
    ours, theirs = STORE["outcome_of"](run.dir), EXPECTED[name]
    assert ours["weights"].keys() == theirs["weights"].keys()
    for row, old in zip(ours["rows"], theirs["rows"], strict=True):
        kept = ("timesteps", "grad_steps") if name in CORRECTED and row["timesteps"] > 32 else old
        assert {key: row[key] for key in kept} == pytest.approx({key: old[key] for key in kept}, rel=1e-2, abs=1e-3)
    if name not in CORRECTED:
        for path, summary in theirs["weights"].items():
            assert ours["weights"][path] == pytest.approx(summary, rel=1e-4, abs=1e-3), path


@pytest.mark.slow
def test_a_stored_sweep_skips_its_finished_jobs_and_takes_another():
    said = cli("train", "run_dir=sweep", "resume=true", "seed=0,1,2")
    assert said.count("is skipped") == 2 and jobs.status("sweep/seed-2") == "finished"


def test_a_stored_replay_plays():
    (replay,) = Path("replays").glob("*/*.json")
    assert "in 6 steps, as recorded" in cli("play", replay, "--video", "replay.mp4")


def test_a_stored_database_keeps_its_rows_and_takes_more():
    cli("eval", "runs/own", "--suite", "dots", "-cd", "conf")
    counts = "SELECT training, count(*) FROM results GROUP BY training"
    assert sqlite3.connect("runs/own/results.db").execute(counts).fetchall() == [(0, 4), (1, 4)]


@pytest.mark.slow
def test_a_stored_dataset_trains():
    settings = [word for word in STORE["DIAMOND"] if "env" not in word.partition("=")[0]]
    run = jobs.train("run", *settings, "env=none", "env.dataset=dataset", "total_steps=1", "video.enabled=false")
    assert jobs.rows(run)[-1]["train/denoiser_loss"] > 0


def test_every_released_config_key_keeps_its_default():
    for agent, released in json.loads((RELEASE / "configs.json").read_text()).items():
        today = dict(leaves(load_config([agent], 1)))
        assert {key: today[key] for key, _ in leaves(released)} == dict(leaves(released))


@pytest.mark.slow
@pytest.mark.parametrize("part", ["python_interface", "own_parts", "commands"])
def test_the_releases_program_runs(part):
    jobs.launch(part, script="program.py")
