"""What training has found out about its environments, and evaluation and saved models need to know."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from oarlock.core.protocols import Communicator
from oarlock.core.types import Episode
from oarlock.envs.carryover import Statistics


@dataclass
class Findings:
    """What a run has learned about its environments: their normalizers' statistics, and which ones report success.

    Many environments report success only when they are won. Once one has, an episode that does not has failed.
    """

    normalizers: Statistics = field(default_factory=dict)  # of Gymnasium's wrappers, pooled over the slots
    # The ids of the environments that have reported success. The sets are apart so that evaluation changes no training.
    reported_in_training: set[str] = field(default_factory=set)
    reported_in_evaluation: set[str] = field(default_factory=set)

    def pool_success(self, comm: Communicator) -> None:
        """A collective, after which all ranks know which environments have reported success in training."""
        self.reported_in_training.update(*comm.gather(sorted(self.reported_in_training)))

    def reports_success(self, env_id: str) -> bool:
        """Whether an episode of this environment has ever said if it was a success."""
        return env_id in self.reported_in_training | self.reported_in_evaluation

    def settle(self, env_id: str, episodes: Sequence[Episode]) -> list[Episode]:
        """An evaluation's episodes, with a success of 0 for those whose silence means a failure."""
        if any(episode.success is not None for episode in episodes):
            self.reported_in_evaluation.add(env_id)
        if not self.reports_success(env_id):
            return list(episodes)
        return [episode._replace(success=episode.success or 0.0) for episode in episodes]
