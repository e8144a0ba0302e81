import json
import re
from pathlib import Path

import numpy as np
import pytest

import jobs
from jobs import QUIET, TINY_PPO, cli, weights
from oarlock import OarlockError

TINY = (*QUIET, *TINY_PPO, "total_steps=256")


def statuses(folder):
    return {record.parent.name: jobs.status(record.parent) for record in Path(folder).glob("*/run.json")}


@pytest.mark.slow
def test_teams_of_ranks_run_the_jobs_that_one_process_would():
    result = jobs.launch("-m", "seed=0,1,2", "ranks_per_job=2", *TINY, ranks=4)
    assert [path.name for path in Path().iterdir()] == ["runs"]
    (sweep,) = Path("runs/sweeps").iterdir()
    assert sorted(path.name for path in sweep.iterdir()) == ["seed-0", "seed-1", "seed-2", "sweep.json"]
    assert result.stdout.count("has finished") == 3 and result.stdout.index("=1 begins") < result.stdout.index(
        "has fin"
    )
    cli("train", "-m", "seed=0,1,2", *TINY, "run_dir=alone/${seed}")
    for seed in range(3):
        run = sweep / f"seed-{seed}"
        np.testing.assert_allclose(weights(run), weights(f"alone/{seed}"), atol=1e-4)
        assert json.loads((run / "run.json").read_text())["ranks"] == 2
        assert re.findall(r"seed (\d)", jobs.log(run)) == [str(seed)]


@pytest.mark.slow
def test_a_failure_in_one_team_ends_the_sweep_with_one_report():
    settings = ("env=toys:Faulty-v0", "+env.kwargs={fault:raise,rank:1}", "total_steps=1e9", "ranks_per_job=1")
    result = jobs.launch("-m", "seed=0,1", *TINY, *settings, "run_dir=sweep", ranks=2, fails=True)
    assert result.stderr.count("RuntimeError: the simulator broke") == 1 and "Rank 1 on" in result.stderr


@pytest.mark.slow
def test_an_interrupted_sweep_goes_on_skips_what_is_finished_and_can_grow():
    words = ("train", "-m", *TINY, jobs.signalling(), "run_dir=my sweep", "agent.gamma=0.9,0.99")
    cli(*words, "agent.gamma=0.9,0.8")
    finished = Path("my sweep/agent.gamma-0.9/run.json").stat().st_mtime_ns
    jobs.arm()
    assert cli(*words, "agent.gamma=0.9,0.7,0.6", "resume=true").endswith("-m 'run_dir=my sweep' resume=true\n")
    assert statuses("my sweep")["agent.gamma-0.7"] == "stopped" and len(statuses("my sweep")) == 3

    assert "Job agent.gamma=0.9 has finished already" in cli("train", "run_dir=my sweep", "resume=true")
    assert list(statuses("my sweep").values()) == ["finished"] * 4
    assert Path("my sweep/agent.gamma-0.9/run.json").stat().st_mtime_ns == finished
    whole = jobs.train("whole", *TINY, "agent.gamma=0.7")
    np.testing.assert_array_equal(weights("my sweep/agent.gamma-0.7"), weights(whole))
    with pytest.raises(OarlockError, match="holds a sweep"):
        cli(*words)
    with pytest.raises(OarlockError, match="cannot change agent.epochs from 2 to 3"):
        cli(*words, "resume=true", "agent.epochs=3")
    with pytest.raises(OarlockError, match="cannot change env.kwargs.g from None to 5"):
        cli(*words, "resume=true", "+env.kwargs.g=5", "total_steps=512")
    with pytest.raises(OarlockError, match="not sweep seed too"):
        cli(*words, "resume=true", "seed=0,1")
    assert "has finished already" in cli("train", "run_dir=my sweep", "resume=true", "agent.gamma=0.7")


@pytest.mark.slow
def test_a_job_that_diverges_fails_alone():
    settings = ("env=toys:Faulty-v0", "+env.kwargs.fault=huge_reward,null", "agent.scale_rewards=false")
    with pytest.raises(OarlockError, match="diverged, and the others have finished: env.kwargs.fault=huge_reward"):
        cli("train", "-m", *TINY, *settings, "run_dir=sweep")
    assert statuses("sweep") == {"env.kwargs.fault-huge_reward": "failed", "env.kwargs.fault-null": "finished"}


MISTAKES = {
    "agent=ppo,pop": "Job agent=pop: Unknown agent pop",
    "env=Pendulum-v1,CartPol-v1": "Did you mean CartPole-v1",
    "agent.gamma=0.9,1.1": "agent.gamma=1.1 is not valid",
    "agent=ddpg,ppo env=CartPole-v1": "Job agent=ddpg: DDPG cannot drive",
    "sed=0,1": "Did you mean seed",
    "seed=0,1 ranks_per_job=2": "divides the 1 ranks",
    "seed=range(0,1000000000)": "at most 10,000 jobs",
    "seed=0,1 run_dir=x/${agent.name}": "the same run_dir",
    "agent.gamma=interval(0.9,0.99)": "needs hydra/sweeper=optuna",
    "seed=0,1 resume=true": "needs run_dir",
}


@pytest.mark.slow
@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_in_any_job_is_named_before_the_first_begins(mistake):
    with pytest.raises(OarlockError, match=re.escape(MISTAKES[mistake])):
        cli("train", "-m", *mistake.split())
    assert not list(Path().iterdir())
