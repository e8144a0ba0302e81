"""A hook and a log sink of your own.

oarlock train 'hooks=[{_target_:watching.WeightNorm,every:10000}]' 'log.sinks=[{_target_:watching.Scoreboard}]'
"""

from collections.abc import Mapping
from pathlib import Path

import optax

from oarlock.extend import Progress, RunView


class WeightNorm:
    """Logs train/actor_norm. A hook runs on every rank, so `due` must give all the same answer."""

    def __init__(self, run: RunView, every: int) -> None:
        self.run, self.every = run, every

    def due(self, progress: Progress) -> bool:
        return progress.passed(self.every)

    def __call__(self, progress: Progress) -> None:
        self.run.log({"actor_norm": optax.tree.norm(self.run.agent.weights()["actor"])})


class Scoreboard:
    """Keeps the latest evaluation in a text file. A sink runs on rank 0."""

    def __init__(self, run_dir: Path, name: str = "score.txt") -> None:
        self.path = run_dir / name

    def write(self, row: Mapping[str, float]) -> None:
        if "reward" in row:
            self.path.write_text(f"{row['reward']:.1f} at step {row['timesteps']}\n")

    def close(self) -> None:
        pass
