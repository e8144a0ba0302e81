import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

import jobs
import oarlock
from jobs import QUIET, TINY_OFF_POLICY, TINY_PPO, arm, rows, signalling, train, weights
from oarlock import OarlockError
from oarlock.core.slots import Slots
from oarlock.ranks.solo import Solo
from oarlock.stores import models
from oarlock.stores.checkpoints import Checkpoints
from oarlock.stores.trees import read_tree

AGENTS = {
    "ppo": (*TINY_PPO, "agent.minibatch_size=16"),
    "sac": ("agent=sac", *TINY_OFF_POLICY, "agent.buffer_size=120", "agent.n_step=2"),
    "ddpg": ("agent=ddpg", *TINY_OFF_POLICY, "agent.noise_correlation=0.8"),
}
SAVED = (*TINY_PPO, "total_steps=384", "checkpoint.every=128", "log.every=128")


def resume(run_dir, *settings):
    return oarlock.train(f"run_dir={run_dir}", "resume=true", *settings)


def files(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def assert_same(run, reference):
    np.testing.assert_array_equal(weights(run), weights(reference))
    assert rows(run) == rows(reference)


@pytest.mark.slow
@pytest.mark.parametrize("env", ["Pendulum-v1", "Hopper-v5", "FetchPush-v4"])
@pytest.mark.parametrize("agent", AGENTS)
def test_a_stop_in_mid_episode_leaves_no_trace(agent, env):
    settings = (*AGENTS[agent], f"env={env}", "env.count=2", "total_steps=280", "log.every=100", signalling(at=75))
    settings += ("+env.kwargs.max_episode_steps=50", "eval.episodes=1", "eval.every=200", "video.enabled=false")
    train("whole", *settings)
    arm()
    assert jobs.status(train("parts", *settings)) == "stopped"
    stopped = Checkpoints(Path("parts/checkpoints"), Solo(), Slots(2)).load_newest().state
    assert any(slot["envs"]["length"] for slot in stopped.slots) and stopped.shared["agent"]["grad_steps"] > 0
    assert resume("parts").status == "finished"
    assert_same("parts", "whole")
    assert "restart" not in jobs.log("parts")


@pytest.mark.slow
def test_a_run_saved_on_2_ranks_goes_on_under_3_and_under_1_with_its_whole_replay():
    settings = ("agent=sac", *TINY_OFF_POLICY, "total_steps=320", "log.every=240", signalling("SIGTERM", at=20, rank=1))
    whole = train("whole", *settings)
    arm()
    stopped = jobs.launch("run_dir=on_1", *QUIET, *settings, ranks=2)
    assert re.fullmatch(r"mpirun -n 2 python \S*train.py run_dir=on_1 resume=true", stopped.stdout.splitlines()[-1])
    before = Checkpoints(Path("on_1/checkpoints"), Solo(), Slots(8)).load_newest().state
    shutil.copytree("on_1", "on_3")
    resume("on_1")
    jobs.launch("run_dir=on_3", "resume=true", ranks=3)
    for run in ("on_1", "on_3"):
        np.testing.assert_allclose(weights(run), weights(whole), atol=1e-4)
        assert [row["grad_steps"] for row in rows(run)] == [row["grad_steps"] for row in rows(whole)]
        after = Checkpoints(Path(run, "checkpoints"), Solo(), Slots(8)).load_newest().state
        for old, new in zip(before.slots, after.slots, strict=True):
            old, new = (slot["agent"]["replay"]["steps"]["obs"]["vector"] for slot in (old, new))
            assert (len(old), len(new)) == (20, 40) and (new[:20] == old).all()


@pytest.mark.slow
def test_a_short_soak():
    soak = [sys.executable, jobs.ROOT / "benchmarks/soak.py", "sac", "--kills=3", f"--mpirun={' '.join(jobs.MPIRUN)}"]
    as_a_user = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    assert "identical" in subprocess.run(soak, check=True, stdout=subprocess.PIPE, text=True, env=as_a_user).stdout


@pytest.mark.slow
def test_a_larger_total_extends_a_run_without_a_jump_in_a_schedule_that_was_typed():
    whole = train("whole", *SAVED, "total_steps=640", "schedule_steps=384")
    resume(train("run", *SAVED, "schedule_steps=384"), "total_steps=640")
    assert_same("run", whole)
    assert "The learning rate is 0 from schedule_steps=384" in jobs.log("run")
    assert sorted(path.name for path in Path("run/checkpoints").iterdir()) == ["step_512", "step_640"]
    assert resume("run").metrics["timesteps"] == 640 and rows("run") == rows(whole)
    assert len(json.loads(Path("run/run.json").read_text())["earlier_launches"]) == 2


@pytest.mark.slow
def test_the_same_command_starts_and_resumes_and_max_minutes_stops_it():
    settings = (*SAVED, "resume=true", "+env.kwargs.g=9", "scale_with_ranks=true", "max_minutes=1e-4")
    settings += ("resume=yes", "checkpoint.every=${log.every}", "run_dir=ru${wandb.group}", "wandb.group=n")
    settings += (f"wandb.project={'long' * 99}",)
    assert [oarlock.train(*QUIET, *settings).status for _ in range(3)] == ["stopped", "stopped", "finished"]
    assert_same("run", train("whole", *SAVED, "+env.kwargs.g=9"))


@pytest.mark.slow
def test_a_saved_config_that_went_through_a_windows_editor_resumes():
    config = train("run", *SAVED, "max_minutes=1e-4") / "config.yaml"
    edited = (
        config.read_text().replace("max_minutes: 0.0001", "max_minutes: null").replace("steps: 384", "steps: 3.84e2")
    )
    config.write_text(edited, encoding="utf-8-sig", newline="\r\n")
    assert resume("run").status == "finished"


@pytest.mark.slow
@pytest.mark.parametrize("file", ["slots_0.safetensors", "shared.safetensors", "checkpoint.json"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(file):
    shutil.copytree(train("run", *SAVED), "whole")
    damaged = Path("run/checkpoints/step_384", file)
    damaged.write_bytes(damaged.read_bytes()[:-9] + b"123456789")
    resume("run")
    assert f"{file} is damaged" in jobs.log("run") and "Resuming from step 256" in jobs.log("run")
    assert_same("run", "whole")


@pytest.mark.slow
def test_what_cannot_be_resumed_is_refused_by_name_and_nothing_changes():
    arm()
    train("run", *SAVED, "total_steps=1000", signalling(at=20))
    before = files("run")
    refusals = {
        "agent=sac": "cannot change agent from ppo to sac",
        "env=CartPole-v1": "cannot change env from Pendulum-v1",
        "env.count=4": "cannot change env.count from 8 to 4",
        "agent.network.hidden=[8]": "cannot change agent.network.hidden",
        "agent.normalize_observations=false": "cannot change agent.normalize_observations",
        "seed=1": "cannot change seed",
        "total_steps=100": "already at step 256",
        "agent.gama=0.9": "Did you mean agent.gamma",
    }
    for setting, message in refusals.items():
        with pytest.raises(OarlockError, match=message):
            resume("run", setting)
    assert files("run") == before

    for index in Path("run/checkpoints").glob("*/checkpoint.json"):
        index.write_text("")
    with pytest.raises(OarlockError, match="No checkpoint is whole"):
        resume("run")
    index.write_text('{"format": 9}')
    with pytest.raises(OarlockError, match="format 9, newer"):
        resume("run")
    assert files("run")[Path("run/progress.csv")] == before[Path("run/progress.csv")]


def test_a_full_disk_leaves_the_earlier_checkpoints_whole():
    """A limit on file sizes makes real writes fail, on one rank, halfway through a file."""
    jobs.on_ranks(
        2,
        """
        import resource
        from pathlib import Path
        import numpy as np, pytest
        from oarlock import OarlockError
        from oarlock.core.slots import Slots
        from oarlock.core.types import State
        from oarlock.stores.checkpoints import Checkpoints

        store = Checkpoints(Path("checkpoints"), world, Slots(2, world.rank, 2))
        store.save(1, State({"n": 1}, [{"replay": np.ones(9999)}]), 1, lambda _: None)
        if world.rank == 1:
            resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
        with pytest.raises(OarlockError, match="Rank 1 could not write the checkpoint of step 2.*too large"):
            store.save(2, State({"n": 2}, [{"replay": np.ones(9999)}]), 1, lambda _: None)
        assert store.load_newest().state.shared == {"n": 1}
        """,
    )
    assert [path.name for path in Path("checkpoints").iterdir()] == ["step_1"]


@pytest.mark.slow
def test_an_environment_that_cannot_be_restored_restarts_and_says_so_once():
    train("run", *SAVED, "env=toys:Unseeded-v0", "max_minutes=1e-4")
    resume("run", "max_minutes=null")
    assert jobs.log("run").count("8 environments could not be brought back") == 1 and jobs.status("run") == "finished"


@pytest.mark.slow
def test_without_its_replay_a_run_refills_it_and_makes_no_burst_of_updates():
    run = train(
        "run",
        *AGENTS["ddpg"],
        "agent.updates_per_step=0.25",
        "checkpoint.replay=false",
        "total_steps=160",
        "log.every=1",
    )
    assert "replay" not in read_tree(run / "checkpoints/step_160/slots_0.safetensors")["0"]["agent"]
    resume("run", "total_steps=280")
    assert [row["grad_steps"] for row in rows(run)] == [0, 5, 15, 25, 25, 35, 45]


@pytest.mark.parametrize(
    ("fault", "message"),
    [("huge_reward", "_loss became (nan|inf) first"), ("inf_reward", "slot 0 gave inf in its reward")],
)
def test_divergence_keeps_the_last_good_checkpoint(fault, message):
    with pytest.raises(OarlockError, match=message):
        train("run", *SAVED, "env=toys:Faulty-v0", f"+env.kwargs.fault={fault}", "agent.scale_rewards=false")
    assert jobs.status("run") == "failed" and not Path("run/models/final").exists()
    (checkpoint,) = Path("run/checkpoints").iterdir()
    assert checkpoint.name == "step_128" and np.isfinite(weights(checkpoint)).all()


@pytest.mark.slow
def test_init_from_takes_all_weights_or_some():
    teacher = models.read_weights(train("teacher", *SAVED) / "models/final")
    frozen = (*SAVED, "seed=1", "agent.learning_rate=0", "init_from=teacher")
    whole = models.read_weights(train("whole", *frozen) / "models/final")
    part = models.read_weights(train("part", *frozen, "init_parts=[actor]") / "models/final")
    np.testing.assert_equal(
        [whole["actor"], whole["critic"], part["actor"]], [teacher[n] for n in ("actor", "critic", "actor")]
    )
    assert not np.array_equal(*(w["critic"]["params"]["head"]["kernel"] for w in (part, teacher)))
    assert part["normalizer"]["vector"]["count"] == 2 * 384
    with pytest.raises(OarlockError, match=r"does not fit: actor/\S+ is \(16, 1\) there and \(8, 1\) here"):
        train("misfit", *frozen, "agent.network.hidden=[8]")
    assert yaml.safe_load(Path("part/config.yaml").read_text())["init_parts"] == ["actor"]


@pytest.mark.slow
def test_a_loaded_policy_collects_the_warm_up_also_after_a_resume():
    """The parent has no noise and has not learned, so its actions are near 0, where random ones are spread out."""
    quiet = ("agent=ddpg", *TINY_OFF_POLICY, "agent.noise_std=0", "agent.warmup_steps=999", "total_steps=40")
    resume(train("child", *quiet, f"init_from={train('parent', *quiet)}"), "total_steps=80")
    loaded = (Checkpoints(Path(run, "checkpoints"), Solo(), Slots(8)).load_newest() for run in ("parent", "child"))
    random, own = (np.ravel([slot["agent"]["replay"]["steps"]["action"] for slot in x.state.slots]) for x in loaded)
    assert len(own) == 80 and abs(own).max() < 0.3 < random.std()


@pytest.mark.slow
def test_the_banner_lists_what_differs_from_the_parent():
    noise = "env.wrappers=[{_target_:oarlock.envs.wrappers.ObservationNoise,std:0.1}]"
    train("parent", *TINY_PPO, "total_steps=1", "agent.gamma=0.5", noise)
    (line,) = re.findall("  parent .*", jobs.log(train("child", *TINY_PPO, "total_steps=1", "init_from=parent")))
    assert re.fullmatch(
        r"  parent   parent, changing agent.gamma from 0.5 to 0.99, env.wrappers from \[.*\] to \[\]", line
    )
