"""The saved models below a folder, and picking among them."""

import logging
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from oarlock.core.errors import OarlockError, suggest
from oarlock.stores import models
from oarlock.stores.checkpoints import SCRATCH

log = logging.getLogger(__name__)

Pick = Literal["latest", "best", "all"]
_SHORT_NAMES = {"reward": "eval/reward_mean", "success_rate": "eval/success_rate_mean"}


@dataclass(frozen=True)
class Record:
    """A saved model's folder and its card, the contents of its policy.json."""

    folder: Path
    card: dict[str, Any]

    def value(self, metric: str) -> float | None:
        """The model's score of this name, or else that number of its card. It is None if missing or not finite."""
        value = (self.card | self.card["scores"]).get(_SHORT_NAMES.get(metric, metric))
        return value if isinstance(value, int | float) and math.isfinite(value) else None


def records_in(paths: Iterable[Path]) -> list[Record]:
    """Find the saved models below `paths`, from the lowest step to the highest.

    A run's models of one step count once.
    """
    found: dict[tuple[Path, int], Record] = {}
    for path in paths:
        # In this order, models/final replaces models/best, which replaces a checkpoint.
        folders = [card.parent for card in sorted(path.rglob(models.CARD))]
        if not (folders := [f for f in folders if not f.name.startswith(SCRATCH) and f.suffix != ".damaged"]):
            raise OarlockError(f"There is no model in {path}.")
        for folder in folders:
            record = Record(folder, models.read_card(folder))
            found[models.run_of(folder) or folder.resolve(), record.card["timesteps"]] = record
    return sorted(found.values(), key=lambda r: (r.card["timesteps"], (r.folder / models.CARD).stat().st_mtime))


def pick(records: Sequence[Record], how: Pick, metric: str = "reward", count: int = 1) -> list[Record]:
    """Choose among models: the `count` highest on the metric for `best`, those with the most steps for `latest`."""
    newest_first = list(reversed(records))
    if how != "best":
        return list(records) if how == "all" else newest_first[:count]
    # A run has saved the best of its evaluated models, so its checkpoints between evaluations do not compete.
    rivals = [r for r in newest_first if r.value(metric) is not None or not _has_best(models.run_of(r.folder))]
    scored = [r for r in rivals if r.value(metric) is not None]
    if not scored and metric not in ("reward", _SHORT_NAMES["reward"]):
        names = {name for r in records for name in (*r.card["scores"], "reward", "timesteps", "generation")}
        raise OarlockError(f"None of these models has a score {metric}. {suggest(metric, names)}")
    if len(scored) < 0.8 * len(rivals):
        log.warning(f"Only {len(scored)} of {len(rivals)} models have a score {metric}, so the latest is taken.")
        return newest_first[:count]
    return sorted(scored, key=lambda r: r.value(metric) or 0, reverse=True)[:count]


def _has_best(run: Path | None) -> bool:
    return run is not None and (run / "models" / "best").is_dir()
