"""Training is saved before users' code can lose it, and a signal is answered by the save."""

import fcntl
import json
import os
import shutil
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import jobs
import oarlock
from jobs import QUIET, TINY_PPO, arm, rows, signalling, train, weights
from oarlock import OarlockError
from oarlock.core.slots import Slots
from oarlock.core.types import State
from oarlock.ranks.solo import Solo
from oarlock.stores import checkpoints, models
from oarlock.stores.run_folder import RunFolder

SHORT = (*TINY_PPO, "total_steps=384", "log.every=128")
FRAGILE = (*SHORT, "env=oddities:Fragile-v0", "env.identify=true", "eval.episodes=1", "video.enabled=false")


def saved(run):
    return sorted(path.name for path in Path(run, "checkpoints").iterdir())


def resume(run, *settings):
    return oarlock.train(f"run_dir={run}", "resume=true", *settings)


@pytest.mark.slow
@pytest.mark.parametrize(("settings", "step"), [((), 384), (("eval.every=128", "+env.kwargs.at=32"), 256)])
def test_a_failed_evaluation_loses_no_training_and_a_resume_makes_it(settings, step):
    whole = train("whole", *FRAGILE, *settings)
    arm()
    with pytest.raises(RuntimeError, match="evaluation broke"):
        train("run", *FRAGILE, *settings)
    assert saved("run") == [f"step_{step}"]
    Path("armed").unlink()
    assert resume("run").status == "finished" and f"Resuming from step {step}" in jobs.log("run")
    assert rows("run") == rows(whole) and saved("run") == saved(whole) == ["step_384"]
    np.testing.assert_array_equal(weights("run"), weights(whole))
    assert models.read_card(Path("run/checkpoints/step_384"))["scores"]["eval/reward_mean"] == 4


@pytest.mark.slow
def test_a_crash_in_the_last_video_loses_nothing_and_another_seed_cannot_take_the_folder():
    settings = (*SHORT, *QUIET, "env=oddities:Frames-v0", "+env.kwargs.form=segfault", "eval.episodes=1")
    jobs.launch("run_dir=run", *settings, ranks=2, fails=True)
    final, table = weights("run"), rows("run")
    with pytest.raises(OarlockError, match="cannot change seed"):
        resume("run", "seed=1")
    assert resume("run", "video.enabled=false").status == "finished" and rows("run") == table
    np.testing.assert_array_equal(weights("run"), final)


@pytest.mark.slow
def test_a_users_hook_that_fails_at_the_end_loses_no_training():
    Path("ending.py").write_text(
        "import os\n"
        "class Hook:\n"
        "    def __init__(self, run): self.state = 'a plain attribute'\n"
        "    def due(self, progress): return progress.done\n"
        "    def __call__(self, progress): assert not os.path.exists('armed')\n"
    )
    sys.path.append(str(Path.cwd()))
    settings = (*SHORT, "hooks=[{_target_:ending.Hook}]")
    whole = train("whole", *settings)
    arm()
    with pytest.raises(AssertionError):
        train("run", *settings)
    np.testing.assert_array_equal(weights(next(Path("run/checkpoints").iterdir())), weights(whole))
    Path("armed").unlink()
    resume("run")
    assert rows("run") == rows(whole) and saved("run") == saved(whole) == ["step_384"]


@pytest.mark.slow
def test_a_run_with_a_final_model_and_no_checkpoint_keeps_its_models_and_rows():
    run = train("run", *SHORT)
    shutil.rmtree(run / "checkpoints")
    (run / "run.json").write_text((run / "run.json").read_text().replace("finished", "failed"))
    with pytest.raises(OarlockError, match="has no checkpoint left. Start a new one with init_from"):
        resume("run")
    assert len(rows(run)) == 3 and (run / "models/final/policy.json").exists()


@pytest.mark.slow
def test_a_start_afresh_keeps_the_best_model_and_refuses_other_settings():
    arm()
    with pytest.raises(RuntimeError):
        train("run", *FRAGILE, "eval.every=128", "+env.kwargs.at=48", "checkpoint.every=0", "total_steps=512")
    with pytest.raises(OarlockError, match="cannot change seed"):
        resume("run", "seed=1")
    assert resume("run", "max_minutes=1e-5", "eval.episodes=0").status == "stopped"
    assert models.read_card(Path("run/models/best"))["timesteps"] == 256


def test_after_a_signal_during_filming_the_save_comes_next():
    settings = ("env=oddities:Frames-v0", "+env.kwargs.form=signal", "eval.episodes=1", "video.every=128")
    run = train("run", *SHORT, *settings, "checkpoint.every=0")
    assert jobs.status(run) == "stopped" and saved(run) == ["step_128"] and len(list(run.glob("videos/*"))) == 1


@pytest.mark.parametrize("name", ["SIGTERM", "SIGUSR1", "SIGINT"])
def test_the_signal_that_stopped_a_run_keeps_the_next_from_starting(name, capsys):
    arm()
    runs = [oarlock.train(*SHORT, *QUIET, signalling(name), f"seed={seed}", f"run_dir={seed}") for seed in range(2)]
    assert [run.status for run in runs] == ["stopped"] * 2 and [run.dir.exists() for run in runs] == [True, False]
    assert f"{name} has stopped this program's training, so the run in 1 does not start" in capsys.readouterr().err


@pytest.mark.slow
def test_a_notebooks_next_cell_trains_after_an_interrupt():
    cell = f"import oarlock; run = oarlock.train(*{(*SHORT, *QUIET, signalling('SIGINT'))})"
    arm()
    first, second = {}, {}
    exec(compile(cell, "cell 1", "exec"), first)
    exec(compile(cell, "cell 2", "exec"), second)
    assert (first["run"].status, second["run"].status) == ("stopped", "finished")


def test_a_span_that_was_never_typed_grows_with_the_run():
    run = train("run", *SHORT, "agent.learning_rate=0.01", "total_steps=256")
    before = weights(run)
    resume(run, "total_steps=512")
    assert [row["train/learning_rate"] for row in rows(run)] == pytest.approx([0.01, 0.005, 0.005, 0.0025])
    assert "The schedules are stretched to 512 steps" in jobs.log(run) and (weights(run) != before).any()


def test_an_older_run_keeps_its_span_and_the_warning():
    run = train("run", *SHORT, "total_steps=128")
    record = json.loads((run / "run.json").read_text())
    del record["schedule_steps_typed"]
    (run / "run.json").write_text(json.dumps(record))
    resume(run, "total_steps=256")
    assert rows(run)[-1]["train/learning_rate"] == 0 and "The learning rate is 0 from" in jobs.log(run)


def save(store, step, add_model=lambda folder: None):
    store.save(step, State({}, [{"step": step}]), 1, add_model)


def test_no_two_saves_have_the_same_scratch_folder():
    store, names = checkpoints.Checkpoints(Path("saved"), Solo(), Slots(1)), []
    for step in (1, 2):
        save(store, step, names.append)
    assert names[0] != names[1] and [path.name for path in Path("saved").iterdir()] == ["step_2"]


def test_a_shard_that_went_astray_is_noticed_before_the_last_checkpoint_is_pruned():
    store = checkpoints.Checkpoints(Path("saved"), Solo(), Slots(1))
    save(store, 1)
    with pytest.raises(OarlockError, match="belongs to step_1, and not to step_2"):
        save(store, 2, lambda scratch: shutil.copy("saved/step_1/slots_0.safetensors", scratch))
    assert store.load_newest().state.slots == [{"step": 1}]


def test_a_checkpoint_that_mixes_two_steps_is_damaged():
    run = train("run", *SHORT, "checkpoint.every=128")
    shutil.copy(run / "checkpoints/step_256/slots_0.safetensors", run / "checkpoints/step_384")
    resume(run)
    assert "belongs to step_256, and not to step_384" in jobs.log(run) and "Resuming from step 256" in jobs.log(run)


@pytest.mark.slow
def test_a_folder_is_locked_against_other_processes_in_fcntls_way():
    folder = RunFolder(Path("run"))
    Path("lock.py").write_text("import fcntl; fcntl.lockf(open('run/.lock', 'a'), fcntl.LOCK_EX | fcntl.LOCK_NB)")
    with pytest.raises(OarlockError, match="in use"):
        RunFolder(Path("run"))
    shutil.copytree("run", "backup")  # which opens and closes the lock's file
    assert "BlockingIOError" in jobs.launch(script="lock.py", fails=True).stderr
    folder.close()
    jobs.launch(script="lock.py")


@pytest.mark.slow
def test_a_folder_is_refused_while_another_hosts_heartbeat_is_fresh():
    run = train("run", *SHORT, "total_steps=128")
    record = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(record | {"status": "running", "hosts": ["node7"]}))
    with pytest.raises(OarlockError, match="in use by a job on node7"):
        resume(run)
    for name in ("heartbeat", ".lock"):
        os.utime(run / name, (time.time() - 61,) * 2)
    assert resume(run).status == "finished" and "The last launch ended without a report" in jobs.log(run)


@pytest.mark.slow
def test_a_job_of_an_earlier_release_still_keeps_its_folder():
    Path("run").mkdir()
    with Path("run/.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.raises(OarlockError, match="in use"):
            RunFolder(Path("run"))
