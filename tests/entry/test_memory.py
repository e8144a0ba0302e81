"""A run that would not fit in memory is refused at the start, by estimates that are near the truth."""

import re
from pathlib import Path

import pytest

import jobs
from jobs import QUIET, TINY_OFF_POLICY, TINY_PPO, train
from oarlock import OarlockError
from oarlock.entry.run import assembly
from oarlock.ranks.placement import free_memory

WIDE = ("env=oddities:Wide-v0", "agent.network.hidden=[4]")
PPO = (*TINY_PPO, *WIDE, "agent.epochs=1", "agent.minibatch_size=128", "+env.kwargs.length=100")
REPLAY = ("agent=sac", *TINY_OFF_POLICY, *WIDE, "+env.kwargs.length=1", "agent.warmup_steps=1e9")

SAC_UPDATES = ("agent=sac", "tuned=none", "agent.warmup_steps=32", "agent.updates_per_step=0.125", "total_steps=48")


@pytest.fixture
def one_gibibyte(monkeypatch):
    monkeypatch.setattr(assembly, "free_memory", lambda: 2**30)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (("agent.network.hidden=[65536,65536]",), "The networks, as they train, would take 27"),
        (("agent.network.hidden=[4096,8]", "agent.rollout_steps=8192"), "An iteration's update would take"),
        (("agent=sac", "agent.batch_size=1e5"), "An update would take"),
        (("env=ale_py:ALE/Breakout-v5", "agent.rollout_steps=512", "agent.minibatch_size=4096"), "update would take"),
        (("env=oddities:Wide-v0", "+env.kwargs.ballast=40000000", "env.count=50"), r"environments would take 1\.[89]"),
        (("env=Humanoid-v5", "env.count=10000"), "The environments would take"),
    ],
)
def test_what_would_not_fit_is_refused_before_a_folder_is_made(one_gibibyte, settings, message):
    with pytest.raises(OarlockError, match=message):
        train("run", "tuned=none", *settings)
    assert not Path("run").exists()


@pytest.mark.slow
def test_a_replay_of_one_step_episodes_is_refused_as_soon_as_they_show(one_gibibyte):
    with pytest.raises(OarlockError, match=r"The replay buffer would take 2\.\d GiB"):
        train("run", *REPLAY, "agent.buffer_size=1e5", "total_steps=160")


def peak_and_estimate(run, *settings):
    """In MiB, of a run in a process of its own."""
    Path("peak.py").write_text(
        "import oarlock, re, sys\noarlock.train(*sys.argv[1:])\n"
        "print(re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1])"
    )
    peak = int(jobs.launch(*QUIET, *settings, f"run_dir={run}", script="peak.py").stdout.split()[-1]) / 1024
    return peak, int(re.findall(r"needs about ([\d,]+) MiB", jobs.log(run))[-1].replace(",", ""))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("common", "large"),
    [
        ((*PPO, "total_steps=256"), ("agent.rollout_steps=1024", "total_steps=16384")),
        ((*REPLAY, "total_steps=200"), ("agent.buffer_size=2e4", "total_steps=45000", "agent.rollout_steps=50")),
        (SAC_UPDATES, ("agent.batch_size=2e4",)),
    ],
    ids=["PPO", "replay", "SAC's update"],
)
def test_an_estimate_is_within_a_quarter_of_what_the_run_takes(common, large):
    base, base_estimate = peak_and_estimate("small", *common)
    peak, estimate = peak_and_estimate("large", *common, *large)
    assert estimate > 300 and peak - base == pytest.approx(estimate - base_estimate, rel=0.25)


@pytest.mark.parametrize(
    ("groups", "file"),
    [
        ("0::/slurm/job_7/step_0\n", "slurm/job_7/memory.max"),
        ("5:cpu,cpuacct:/\n4:memory:/slurm/job_7/step_0\n0::/\n", "memory/slurm/job_7/memory.limit_in_bytes"),
    ],
    ids=["version 2", "version 1"],
)
def test_the_limit_of_a_control_group_counts(groups, file):
    for path, text in {Path("proc/self/cgroup"): groups, Path("sys/fs/cgroup", file): "12345\n"}.items():
        path.parent.mkdir(parents=True)
        path.write_text(text)
    assert free_memory(Path.cwd()) == 12345
