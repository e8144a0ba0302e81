"""A rank's episodes: where they come from, and how a minibatch is drawn from them."""

import math
from collections.abc import Iterator

import numpy as np

from oarlock.agents.diamond.config import DiamondConfig
from oarlock.agents.diamond.experience import Shelf, Stored, episode_probabilities, job_wide_probabilities
from oarlock.agents.diamond.frame_store import FrameStore
from oarlock.agents.diamond.recorded import RecordedEpisodes
from oarlock.core import seeds
from oarlock.core.errors import OarlockError
from oarlock.core.slots import Rows
from oarlock.core.types import Array, Rollout, State
from oarlock.learners.context import Context


class Collection:
    """The real episodes of this rank's slots, collected or read from a dataset: DIAMOND's replay buffer."""

    def __init__(self, settings: DiamondConfig, context: Context) -> None:
        self._settings, self._context = settings, context
        self.shelves = [Shelf(slot, settings.held_out_every) for slot in context.slots.ids.tolist()]
        self.is_fixed = context.task.dataset is not None
        self._signs = np.zeros(3)  # how many of the whole job's rewards were negative, 0 and positive
        self._store: FrameStore | None = None
        if self.is_fixed:
            recorded = RecordedEpisodes(settings, context)
            recorded.fill(self.shelves)
            self._store = recorded.store
            return
        (frame,) = context.task.observations.zeros().values()
        slot_bytes = frame.nbytes * math.ceil(context.total_steps / context.slots.count)
        context.require_memory(2 * slot_bytes, "The episodes", "total_steps")  # a checkpoint briefly holds a copy

    @property
    def nbytes(self) -> int:
        """The memory that the frames take."""
        if self._store:
            return self._store.in_memory
        return sum(episode.frames.nbytes for shelf in self.shelves for episode in (*shelf.training, *shelf.held_out))

    def add(self, rollout: Rollout) -> None:
        """Store a rollout's steps, unless the episodes come from a dataset. It is a collective."""
        if self.is_fixed:
            return
        (frames,), (next_frames,), terminated = rollout.obs.values(), rollout.next_obs.values(), rollout.terminated
        steps = frames, next_frames, rollout.action, rollout.reward, terminated, terminated | rollout.truncated
        for column, shelf in enumerate(self.shelves):
            if rollout.first[0, column]:  # also where a resume could not bring the episode back
                shelf.close_episode()
            shelf.add(*(x[:, column] for x in steps))
        self._signs = self._signs + self._context.comm.host_sum(_sign_counts(rollout.reward))

    def is_enough(self) -> bool:
        """Whether the initial collection has enough steps and rewards for training to begin."""
        (fewest, most), steps = self._settings.first_steps, self._signs.sum()
        rare_rewards = steps - self._signs.max()
        return self.is_fixed or steps >= most or (steps >= fewest and rare_rewards >= self._settings.first_rewards)

    def draw(self, purpose: str, rows: Rows) -> Iterator[tuple[list[Stored], np.ndarray, np.ndarray]]:
        """A collective: for each update, its rows' episodes, a step of each, and each row's weight in the loss.

        A row comes from its slot's own episodes. Its weight is the slot's share of the job's probability, so that
        every episode counts as much as if the rows had been drawn from all of them.
        """
        spans = [[each.share or range(len(each.reward)) for each in shelf.training] for shelf in self.shelves]
        if self.is_fixed:
            own_probabilities = [episode_probabilities(np.array([*map(len, own)]), by_age=False) for own in spans]
        else:
            own_probabilities = [
                self._context.slots.count * probabilities for probabilities in self._job_wide_probabilities()
            ]
        weights = np.array([probabilities.sum() for probabilities in own_probabilities], np.float32)
        edges = [(probabilities / probabilities.sum()).cumsum()[:-1] for probabilities in own_probabilities]
        which, when = (seeds.uniform(self._context.seed, f"{purpose} {x}", rows.number) for x in ("episode", "step"))
        for columns, valid, points, shares in zip(rows.column, rows.valid, which, when, strict=True):
            episodes, steps = [], []
            for column, point, share in zip(columns, points, shares, strict=True):
                number = edges[column].searchsorted(point, side="right")
                episodes.append(self.shelves[column].training[number])
                steps.append(spans[column][number][int(share * len(spans[column][number]))])
            yield episodes, np.array(steps), weights[columns] * valid

    def _job_wide_probabilities(self) -> list[np.ndarray]:
        """A collective: the probabilities of the episodes of this rank's slots."""
        slots = self._context.slots
        by_rank = self._context.comm.gather([shelf.timeline() for shelf in self.shelves])
        probabilities = job_wide_probabilities(
            [by_rank[slot % slots.ranks][slot // slots.ranks] for slot in range(slots.count)]
        )
        return [probabilities[slot] for slot in slots.ids]

    def state(self) -> State:
        slots = [{} if self.is_fixed else {"episodes": shelf.state()} for shelf in self.shelves]
        return State({"signs": self._signs}, slots)

    def restore(self, state: State) -> None:
        self._signs = state.shared["signs"]
        for shelf, slot in zip(self.shelves, state.slots, strict=True):
            if not self.is_fixed:
                shelf.restore(slot["episodes"])

    def summary(self) -> str:
        """A collective: what the whole job has to learn from, in a sentence."""
        counts = np.zeros(9)
        for shelf in self.shelves:
            for episode in shelf.training:
                own = episode.share or range(len(episode.reward))
                has_the_end = own.stop == len(episode.reward)  # as slots can share an episode, only one counts it
                signs = _sign_counts(episode.reward[own.start : own.stop])
                counts[:5] += *signs, has_the_end, has_the_end and episode.terminated
            counts[5:7] += len(shelf.held_out), sum(len(episode.reward) for episode in shelf.held_out)
        counts[7:] = self.nbytes, self._store.on_disk if self._store else 0
        totals = self._context.comm.host_sum(counts).astype(int).tolist()
        negative, zero, positive, episodes, terminated, held_episodes, held_steps, in_memory, on_disk = totals
        return (
            f"The training data has {negative + zero + positive:,} steps in {episodes:,} episodes, of which "
            f"{terminated:,} terminate. {positive:,} rewards are positive and {negative:,} negative. "
            f"Held out are {held_steps:,} steps in {held_episodes:,} episodes. "
            f"The frames take {in_memory / 2**20:,.1f} MiB in memory and {on_disk / 2**20:,.1f} MiB on disk."
        )


def _sign_counts(rewards: Array) -> np.ndarray:
    """How many rewards are negative, 0 and positive."""
    return np.bincount(np.sign(rewards).astype(int).ravel() + 1, minlength=3)


def require_pixels_and_choices(context: Context) -> None:
    """Refuse a task unless it has one agent, discrete actions, and one image as its whole observation."""
    task, parts = context.task, list(context.task.observations.zeros().values())
    if len(parts) != 1 or parts[0].dtype != np.uint8:
        raise OarlockError(
            f"DIAMOND models observations that are one image and nothing else, and those of {task.name} are "
            f"{task.observations.space}. Try env=oarlock/Catch-v0, or an Atari game."
        )
    if task.actions.shape.numbers or task.agents:
        raise OarlockError(f"DIAMOND needs one agent with discrete actions, and {task.name} has {task.actions.space}.")
