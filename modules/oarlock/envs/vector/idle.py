"""The slots of a run that learns from a dataset, and so has no environments to step."""

from oarlock.core.types import Episode, State


class IdleEnvironments:
    """`Environments` with nothing in them."""

    restarted = 0

    def finished_episodes(self) -> list[Episode]:
        return []

    def state(self) -> State:
        return State({}, [])

    def restore(self, state: State) -> None:
        pass

    def close(self) -> None:
        pass
