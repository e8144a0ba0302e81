"""The hook that saves models."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oarlock.core.progress import Progress
from oarlock.core.protocols import Agent
from oarlock.evaluation.findings import Findings
from oarlock.evaluation.scoreboard import Scoreboard
from oarlock.stores import models


@dataclass
class Models:
    """Rank 0's hook that saves models/best, models/final and any periodic models. It runs after any evaluation."""

    agent: Agent
    scoreboard: Scoreboard
    findings: Findings
    folder: Path
    card: dict[str, Any]
    every: int  # the steps between periodic models

    def due(self, progress: Progress) -> bool:
        return progress.due(self.every) or bool(self.scoreboard.at(progress))

    def __call__(self, progress: Progress) -> None:
        scores, best = self.scoreboard.at(progress), self.folder / "best"
        if "eval/reward_mean" in scores:
            # The saved model holds the score to beat, so a resumed run knows it too.
            record = models.read_card(best)["scores"] if (best / models.CARD).exists() else scores
            if scores["eval/reward_mean"] >= record["eval/reward_mean"]:
                self.save(best, progress)
        if progress.passed(self.every):
            self.save(self.folder / f"step_{progress.timesteps}", progress)
        if progress.done:
            self.save(self.folder / "final", progress)

    def save(self, folder: Path, progress: Progress) -> None:
        models.save_model(folder, self._card(progress), self.agent.weights())

    def save_card(self, folder: Path, progress: Progress) -> None:
        """Bring the card of a model with the present weights up to date."""
        models.save_card(folder, self._card(progress))

    def _card(self, progress: Progress) -> dict[str, Any]:
        return self.card | {
            "timesteps": progress.timesteps,
            "scores": self.scoreboard.at(progress),
            "reports_success": self.findings.reports_success(self.card["env"]["id"]),
            "normalizers": self.findings.normalizers,
        }
