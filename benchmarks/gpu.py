"""Prove an installation on this machine's GPU, or at a small size on its CPU. It fails if a check does.

    pip install '.[cuda13,gymnax,atari,onnx]'       # or cuda; add mpich if there is no MPI
    python benchmarks/gpu.py [CHECK...]

It needs an idle machine, and no network. JAX_PLATFORMS=cpu checks the CPU of a machine that has a GPU.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

from oarlock.ranks.devices import query_gpus
from runs import HERE, on_cores, parse_choices, report, spread, train

QUIET = ("eval.every=0", "video.enabled=false", "log.formats=[csv]")
SMALL_SAC = ("agent.network.hidden=[64,64]", "agent.learning_rate=2e-3")
# The settings, steps and greedy score to reach.
LEARNERS = {
    "PPO on CartPole-v1 in JAX": (("agent=ppo", "env=CartPole-v1", "env.backend=jax"), 1_048_576, 475),
    "SAC on Pendulum-v1": (("agent=sac", "env=Pendulum-v1", *SMALL_SAC), 8000, -250),
}
# Without what the bare PPO lacks.
PLAIN_PPO = ["agent=ppo", "tuned=ppo/CartPole-v1.jax", "agent.normalize_observations=false"]
PLAIN_PPO += ["agent.scale_rewards=false", "eval.episodes=0", "checkpoint.every=0"]
SPEED_CASES = {"CartPole-v1": (), "Acrobot-v1": ("agent.network.hidden=[64,64]", "agent.epochs=2")}
GPU_SIZES = ("env.count=4096", "agent.minibatch_size=32_768", "total_steps=67_108_864", "log.every=8_388_608")
COMPONENTS = ("denoiser", "reward", "actor")
PAPER_DIAMOND = [f"agent.{name}.updates=40" for name in COMPONENTS]
SMALL_DIAMOND = ["agent.batch_size=2", *(f"agent.{name}={{channels:[8,8,8],updates:2}}" for name in COMPONENTS)]
SMALL_DIAMOND += ["agent.reward.memory_size=64", "agent.actor.memory_size=64"]


class Result(NamedTuple):
    check: str
    figure: str
    target: str = ""
    passed: bool = True


def learning(folder: Path, gpus: int) -> Iterator[Result]:
    """Each agent learns on 1 and 2 ranks, repeats the second half of its run from a checkpoint, and is exported."""
    for number, (name, (settings, steps, goal)) in enumerate(LEARNERS.items()):
        for ranks in (1, 2):
            whole, title = folder / f"learner_{number}_on_{ranks}", f"{name}, {ranks} rank(s)"
            length = f"total_steps={steps}", f"checkpoint.every={steps // 2}", "eval.episodes=20"
            sums = "allreduce=auto" if gpus else "allreduce=device"
            score = train(whole, [*settings, *QUIET, *length, sums], ranks)[-1]["reward"]
            if ranks > 1:  # two ranks that share a GPU must use the host
                where = "devices" if "sums between the devices" in log_of(whole) else "host"
                wanted = "host" if gpus == 1 else "devices"
                yield Result(f"{title}: gradients are summed on the", where, wanted, where == wanted)
            yield Result(f"{title}: greedy score", f"{score:,.0f}", f"{goal}", score >= goal)

            resumed = Path(f"{whole}_resumed")
            shutil.copytree(whole, resumed, ignore=shutil.ignore_patterns(f"step_{steps}", "final"))
            train(resumed, ["resume=true"], ranks)
            is_same = weights_of(resumed) == weights_of(whole) and f"Resuming from step {steps // 2:,}" in log_of(
                resumed
            )
            yield Result(f"{title}: resumed weights", "equal" if is_same else "differ", "equal", is_same)

            exported = subprocess.run(["oarlock", "export", whole, "--onnx", whole / "policy.onnx"], stdout=sys.stderr)
            is_written = exported.returncode == 0
            yield Result(f"{title}: ONNX", "written" if is_written else "failed", "written", is_written)


def weights_of(run: Path) -> bytes:
    return (run / "models/final/weights.safetensors").read_bytes()


def log_of(run: Path) -> str:
    return (run / "train.log").read_text()


def diamond(folder: Path, gpus: int) -> Iterator[Result]:
    """Time the second epoch. The first has one update of each network, which compiles them.

    On a GPU the networks and batches are the paper's, and a tenth of an epoch's 400 updates of each are timed.
    """
    settings = ["agent=diamond", "env=ALE/Breakout-v5", *QUIET, "eval.episodes=0", "checkpoint.every=0"]
    settings += ["agent.test_every=0"]
    settings += ["total_steps=200", "log.every=100", "agent.first_steps=[100,100]", "agent.final_epochs=0"]
    settings += [*(PAPER_DIAMOND if gpus else SMALL_DIAMOND), *(f"agent.{name}.first_updates=1" for name in COMPONENTS)]
    first, second = train(folder / "diamond", settings)
    seconds, updates = (second[name] - first[name] for name in ("time/total", "grad_steps"))
    what = "a tenth of the paper's epoch" if gpus else "an epoch of small networks"
    yield Result(f"DIAMOND on Breakout, {what}: {updates:,.0f} updates", f"{seconds:.1f} s")


def speed(folder: Path, gpus: int) -> Iterator[Result]:
    """The sides alternate. On a CPU each has one core, and on a GPU each may tune its kernels."""
    for env, more in SPEED_CASES.items():
        settings = [f"env={env}", *PLAIN_PPO, *QUIET, *more, *(GPU_SIZES if gpus else ["total_steps=2_097_152"])]
        ours, bare = [], []
        for repeat in range(1 if gpus else 3):
            ours.append(own_speed(folder / f"{env}_{repeat}", [*settings, "gpu_deterministic=false"], gpus))
            command = [sys.executable, HERE / "bare_ppo.py", *settings]
            bare.append(json.loads(subprocess.check_output(command if gpus else on_cores(1, command))))
        ratios = [own / theirs["speed"] for own, theirs in zip(ours, bare, strict=True)]
        least = 5e6 if gpus and env == "CartPole-v1" else 0
        yield Result(f"{env}: steps per second", spread(ours), f"{least:,.0f}" if least else "", median(ours) >= least)
        yield Result(f"{env}: the bare PPO's, which scores {bare[0]['score']:.0f}", spread([x["speed"] for x in bare]))
        yield Result(f"{env}: their ratio", spread(ratios, 2), "0.9", median(ratios) >= 0.9)
        if gpus:
            share = own_speed(folder / f"{env}_deterministic", settings, gpus) / median(ours)
            yield Result(f"{env}: speed with deterministic kernels, over that without", f"{share:.2f}")


def own_speed(run: Path, settings: list[str], gpus: int) -> float:
    """Steps per second of wall time after the first row, which holds the compilation."""
    _, *rows = train(run, settings, cores=None if gpus else 1)
    return len(rows) / sum(1 / row["SPS"] for row in rows)


def main() -> None:
    checks = {check.__name__: check for check in (learning, speed, diamond)}
    chosen = parse_choices(__doc__, "check", checks).chosen
    # Asked of another process, so that this one leaves the GPU to the runs.
    asking = [sys.executable, "-c", "import jax; print(jax.device_count(), jax.devices()[0].device_kind)"]
    count, device = subprocess.check_output(asking, text=True).strip().split(maxsplit=1)
    gpus, results = 0 if device == "cpu" else int(count), []
    if not gpus and query_gpus("name") and os.environ.get("JAX_PLATFORMS") != "cpu":
        sys.exit("This machine has a GPU, but JAX does not see it. Install the cuda or cuda13 extra.")
    print(f"On {device}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        for result in (result for name in chosen for result in checks[name](Path(folder), gpus)):
            print(f"{result.check}: {result.figure}{'' if result.passed else ', FAILED'}", flush=True)
            results.append(result)
    rows = [[*result[:3], "" if result.passed else "FAILED"] for result in results]
    report("gpu", ["check", "figure", "target", ""], rows, device=device)
    sys.exit(not all(result.passed for result in results))


if __name__ == "__main__":
    main()
