"""Steady-state training speed beside Stable-Baselines3 and SBX. Run it on an idle Linux machine.

./run python benchmarks/speed.py [CASE...] [--repeats 3] [--cores 1]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from cases import CASES, WARMUP_STEPS, Case
from runs import HERE, on_cores, report, train

PEERS = {"Stable-Baselines3": "stable_baselines3", "SBX": "sbx"}
PEERS_ENVIRONMENT = HERE / ".peers"


def install_peers() -> None:
    requirements, installed = HERE / "peers.txt", PEERS_ENVIRONMENT / "installed"
    if not installed.exists() or installed.read_text() != requirements.read_text():
        print(f"Installing the peers into {PEERS_ENVIRONMENT}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", PEERS_ENVIRONMENT], check=True)
        subprocess.run(
            [PEERS_ENVIRONMENT / "bin/python", "-m", "pip", "install", "-qq", "-r", requirements], check=True
        )
        installed.write_text(requirements.read_text())


def time_ours(case: Case, ranks: int, cores: int) -> float:
    settings = [
        f"agent={case.agent}",
        f"env={case.env}",
        "tuned=none",
        f"env.count={case.envs}",
        f"agent.rollout_steps={case.rollout_steps}",
        f"agent.network.hidden=[{case.width},{case.width}]",
        f"total_steps={case.untimed_steps + case.timed_steps}",
        f"log.every={case.untimed_steps}",
        "eval.episodes=0",
        "checkpoint.every=0",
    ]
    if case.agent == "ppo":
        settings += [f"agent.minibatch_size={case.batch_size}", f"agent.epochs={case.epochs}"]
    else:
        settings += [f"agent.batch_size={case.batch_size}", f"agent.warmup_steps={WARMUP_STEPS}"]
    with tempfile.TemporaryDirectory() as folder:
        first, *_, last = train(Path(folder), settings, ranks, cores)
    return (last["timesteps"] - first["timesteps"]) / (last["time/total"] - first["time/total"])


def time_peer(library: str, name: str, cores: int, threads: int) -> dict[str, Any]:
    command = on_cores(cores, [PEERS_ENVIRONMENT / "bin/python", HERE / "peer.py", library, name, threads])
    pools = dict.fromkeys(("PJRT_NPROC", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, env=os.environ | pools).stdout
    return dict(json.loads(output.splitlines()[-1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cores", type=int, default=1, help="we get a rank on each; peers their best thread count")
    options = parser.parse_args()
    if unknown := set(options.cases) - CASES.keys():
        parser.error(f"unknown cases {sorted(unknown)}: choose from {', '.join(CASES)}")
    install_peers()

    speeds: dict[str, dict[str, list[float]]] = {}
    rows, cores = [], options.cores
    for name in options.cases:
        speeds[name] = {side: [] for side in ("Oarlock", *PEERS)}
        for _ in range(options.repeats):  # the sides alternate, so a slow minute hurts all alike
            speeds[name]["Oarlock"].append(time_ours(CASES[name], cores, cores))
            for peer, library in PEERS.items():
                results = [time_peer(library, name, cores, threads) for threads in {1, cores}]
                speeds[name][peer].append(max(result["speed"] for result in results))
        ours, *theirs = (statistics.median(values) for values in speeds[name].values())
        cells = [f"{statistics.median(v):,.0f} ({min(v):,.0f} to {max(v):,.0f})" for v in speeds[name].values()]
        rows.append([name, *cells, f"{ours / max(theirs):.2f}"])
        print(*rows[-1], sep=" | ", file=sys.stderr)
    header = ["case", "Oarlock", *PEERS, "ratio to the faster peer"]
    report(f"speed-{cores}", header, rows, steps_per_second=speeds, peer_versions=results[0]["versions"])


if __name__ == "__main__":
    main()
