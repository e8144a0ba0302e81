"""The scores of the newest evaluation, which the log row and the saved models both show."""

from oarlock.core.progress import Progress


class Scoreboard:
    """Evaluation hooks post their scores here. Scores hold only for the weights of the step that they were made at."""

    def __init__(self) -> None:
        self._timesteps = -1
        self._scores: dict[str, float] = {}

    def post(self, progress: Progress, scores: dict[str, float]) -> None:
        """Add scores, by column name, to those of this step."""
        self._scores, self._timesteps = self.at(progress) | scores, progress.timesteps

    def at(self, progress: Progress) -> dict[str, float]:
        """The scores of the weights as they are at `progress`. There are none if those have not been evaluated."""
        return self._scores if self._timesteps == progress.timesteps and not progress.pending else {}
