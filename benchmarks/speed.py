"""Steady-state training speed beside Stable-Baselines3 and SBX. Run it on an idle Linux machine.

./run python benchmarks/speed.py [CASE...] [--repeats 3] [--cores 1]

Oarlock gets a rank on each core, and each peer its best setup.
"""

import itertools
import json
import os
import subprocess
import sys
from collections import defaultdict
from statistics import median
from typing import Any

from cases import CASES
from oarlock.analysis.style import panels
from runs import HERE, RESULTS, on_cores, parse_choices, report, seconds_per_step, spread

PEERS = {"Stable-Baselines3": "stable_baselines3", "SBX": "sbx"}
PEERS_ENVIRONMENT = HERE / ".peers"
SIDES = ("Oarlock", *PEERS)
Setup = tuple[int, int, str]  # a peer's cores, threads and stepper


def install_peers() -> None:
    requirements, installed = HERE / "peers.txt", PEERS_ENVIRONMENT / "installed"
    if not installed.exists() or installed.read_text() != requirements.read_text():
        print(f"Installing the peers into {PEERS_ENVIRONMENT}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", PEERS_ENVIRONMENT], check=True)
        subprocess.run(
            [PEERS_ENVIRONMENT / "bin/python", "-m", "pip", "install", "-qq", "-r", requirements], check=True
        )
        installed.write_text(requirements.read_text())


def ask(command: list[Any], cores: int, threads: int) -> dict[str, Any]:
    """The JSON value on a script's last line."""
    pools = dict.fromkeys(("PJRT_NPROC", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
    output = subprocess.run(on_cores(cores, command), check=True, stdout=subprocess.PIPE, env=os.environ | pools).stdout
    return dict(json.loads(output.splitlines()[-1]))


def peers_setups(cores: int) -> list[Setup]:
    """A peer can be quicker on one core than when its threads move between several."""
    on_all = itertools.product([cores], (1, cores), ("DummyVecEnv", "SubprocVecEnv")) if cores > 1 else []
    return [(1, 1, "DummyVecEnv"), *on_all]


def peers_best(library: str, case: str, setups: list[Setup]) -> tuple[Setup, dict[str, Any]]:
    """Time a peer in each of the `setups`. Return the quickest, and what peer.py has printed for it."""
    command = [PEERS_ENVIRONMENT / "bin/python", HERE / "peer.py", library, case]
    results = {setup: ask([*command, *setup[1:]], *setup[:2]) for setup in setups}
    return max(results.items(), key=lambda item: item[1]["speed"])


def measure(name: str, cores: int, repeats: int) -> dict[str, Any]:
    """The sides alternate, so a slow minute hurts all alike. A peer's best setup is found in the first round."""
    found: dict[str, Any] = defaultdict(list)
    setups = {peer: peers_setups(cores) for peer in PEERS}
    for _ in range(repeats):
        found["seconds_per_step"].append(seconds_per_step(CASES[name].settings(), cores, cores))
        found["Oarlock"].append(1 / found["seconds_per_step"][-1]["total"])
        found["ceiling"].append(cores * ask([sys.executable, HERE / "ceilings.py", name], 1, 1)["speed"])
        for peer, library in PEERS.items():
            best, result = peers_best(library, name, setups[peer])
            setups[peer], found[f"{peer} setup"], found["peer_versions"] = [best], best, result["versions"]
            found[peer].append(result["speed"])
    return found


def main() -> None:
    options = parse_choices(__doc__, "case", CASES, repeats=3, cores=1)
    install_peers()

    results, rows = {}, []
    for name in options.chosen:
        found = results[name] = measure(name, options.cores, options.repeats)
        ours, *theirs = (median(found[side]) for side in SIDES)
        ceiling = "the simulator alone" if CASES[name].agent == "ppo" else "the matrix-product peak"
        shares = [
            f"{part} {share:.0%}"
            for part in ("env", "act", "learn", "allreduce")
            if (share := median(seconds[part] / seconds["total"] for seconds in found["seconds_per_step"]))
        ]
        ratios = f"{ours / max(theirs):.2f}", f"{ours / median(found['ceiling']):.0%} of {ceiling}"
        rows.append([name, *(spread(found[side]) for side in SIDES), *ratios, ", ".join(shares)])
        print(*rows[-1], sep=" | ", file=sys.stderr)
    header = ["case", *SIDES, "ratio to the faster peer", "share of its ceiling", "our time"]
    report(f"speed-{options.cores}", header, rows, results=results)
    with panels(RESULTS / f"speed-{options.cores}.png", len(results)) as all_axes:
        for axes, (name, found) in zip(all_axes, results.items(), strict=True):
            axes.bar(SIDES, [median(found[side]) for side in SIDES], color=["C0", "0.7", "0.7"])
            axes.plot(SIDES, [found[side] for side in SIDES], "k.")
            axes.set(title=name, ylabel="steps per second")


if __name__ == "__main__":
    main()
