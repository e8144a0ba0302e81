"""Prove an installation on this machine's GPU, or at a small size on its CPU. It fails if a check does.

    ./run python benchmarks/gpu.py [CHECK...]

It needs the extras gymnax, atari and onnx, an idle machine, and no network.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

from runs import HERE, on_cores, report, spread, train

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
SMALL_DIAMOND = ["agent.batch_size=2", *(f"agent.{name}={{channels:[8,8,8],updates:2}}" for name in COMPONENTS)]
SMALL_DIAMOND += ["agent.reward.memory_size=64", "agent.actor.memory_size=64"]


class Result(NamedTuple):
    check: str
    figure: str
    target: str = ""
    passed: bool = True


def learning(folder: Path, on_gpu: bool) -> Iterator[Result]:
    """Each agent learns on 1 and 2 ranks, repeats the second half of its run from a checkpoint, and is exported."""
    for number, (name, (settings, steps, goal)) in enumerate(LEARNERS.items()):
        for ranks in (1, 2):
            whole, title = folder / f"learner_{number}_on_{ranks}", f"{name}, {ranks} rank(s)"
            length = f"total_steps={steps}", f"checkpoint.every={steps // 2}", "eval.episodes=20"
            score = train(whole, [*settings, *QUIET, *length], ranks)[-1]["reward"]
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


def diamond(folder: Path, on_gpu: bool) -> Iterator[Result]:
    """Time the second epoch. The first has one update of each network, which compiles them."""
    settings = ["agent=diamond", "env=ALE/Breakout-v5", *QUIET, "eval.episodes=0", "checkpoint.every=0"]
    settings += ["agent.test_every=0"]
    settings += ["total_steps=200", "log.every=100", "agent.first_steps=[100,100]", "agent.final_epochs=0"]
    settings += [*(() if on_gpu else SMALL_DIAMOND), *(f"agent.{name}.first_updates=1" for name in COMPONENTS)]
    first, second = train(folder / "diamond", settings)
    seconds, updates = (second[name] - first[name] for name in ("time/total", "grad_steps"))
    size = "the paper's" if on_gpu else "small"
    yield Result(f"DIAMOND on Breakout, {size} networks: an epoch of {updates:,.0f} updates", f"{seconds:.1f} s")


def speed(folder: Path, on_gpu: bool) -> Iterator[Result]:
    """The sides alternate. On a CPU each has one core, and on a GPU each may tune its kernels."""
    for env, more in SPEED_CASES.items():
        settings = [f"env={env}", *PLAIN_PPO, *QUIET, *more, *(GPU_SIZES if on_gpu else ["total_steps=2_097_152"])]
        ours, bare = [], []
        for repeat in range(1 if on_gpu else 3):
            ours.append(own_speed(folder / f"{env}_{repeat}", [*settings, "gpu_deterministic=false"], on_gpu))
            command = [sys.executable, HERE / "bare_ppo.py", *settings]
            bare.append(json.loads(subprocess.check_output(command if on_gpu else on_cores(1, command))))
        ratios = [own / theirs["speed"] for own, theirs in zip(ours, bare, strict=True)]
        least = 5e6 if on_gpu and env == "CartPole-v1" else 0
        yield Result(f"{env}: steps per second", spread(ours), f"{least:,.0f}" if least else "", median(ours) >= least)
        yield Result(f"{env}: the bare PPO's, which scores {bare[0]['score']:.0f}", spread([x["speed"] for x in bare]))
        yield Result(f"{env}: their ratio", spread(ratios, 2), "0.9", median(ratios) >= 0.9)
        if on_gpu:
            share = own_speed(folder / f"{env}_deterministic", settings, on_gpu) / median(ours)
            yield Result(f"{env}: speed with deterministic kernels, over that without", f"{share:.2f}")


def own_speed(run: Path, settings: list[str], on_gpu: bool) -> float:
    """Steps per second of wall time after the first row, which holds the compilation."""
    _, *rows = train(run, settings, cores=None if on_gpu else 1)
    return len(rows) / sum(1 / row["SPS"] for row in rows)


def main() -> None:
    checks = {check.__name__: check for check in (learning, diamond, speed)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checks", nargs="*", default=list(checks), metavar="CHECK", help=", ".join(checks))
    chosen = parser.parse_args().checks
    if unknown := set(chosen) - checks.keys():
        parser.error(f"unknown checks {sorted(unknown)}: choose from {', '.join(checks)}")
    # Asked of another process, so that this one leaves the GPU to the runs.
    asking = [sys.executable, "-c", "import jax; print(jax.devices()[0].device_kind)"]
    device = subprocess.check_output(asking, text=True).strip()
    print(f"On {device}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        results = [result for name in chosen for result in checks[name](Path(folder), device != "cpu")]
    rows = [[*result[:3], "" if result.passed else "FAILED"] for result in results]
    report("gpu", ["check", "figure", "target", ""], rows, device=device)
    sys.exit(not all(result.passed for result in results))


if __name__ == "__main__":
    main()
