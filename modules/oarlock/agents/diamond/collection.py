"""A rank's episodes: where they come from, and how a minibatch is drawn from them."""

import functools
import math
from collections.abc import Iterator

import numpy as np

from oarlock.agents.diamond.config import DiamondConfig
from oarlock.agents.diamond.experience import Shelf, Stored, episode_probabilities, job_wide_probabilities
from oarlock.core import seeds
from oarlock.core.errors import OarlockError
from oarlock.core.slots import Rows
from oarlock.core.types import Rollout, State
from oarlock.learners.context import Context


class Collection:
    """The real episodes of this rank's slots, collected or read from a dataset: DIAMOND's replay buffer."""

    def __init__(self, settings: DiamondConfig, context: Context) -> None:
        self._settings, self._context = settings, context
        self.shelves = [Shelf(slot, settings.held_out_every) for slot in context.slots.ids.tolist()]
        self.is_fixed = context.task.dataset is not None
        self._signs = np.zeros(3)  # how many of the whole job's rewards were negative, 0 and positive
        (frame,) = context.task.observations.zeros().values()
        steps = context.task.dataset.steps if context.task.dataset else context.total_steps
        # A checkpoint briefly holds a second copy.
        context.require_memory(2 * frame.nbytes * math.ceil(steps / context.slots.count), "The episodes", "total_steps")
        if self.is_fixed:
            self._load()

    @property
    def nbytes(self) -> int:
        frames = [episode.frames for shelf in self.shelves for episode in (*shelf.training, *shelf.held_out)]
        return sum({id(x): x.nbytes for x in frames}.values())  # slots can share an episode of a dataset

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
        signs = np.bincount(np.sign(rollout.reward).astype(int).ravel() + 1, minlength=3)
        self._signs = self._signs + self._context.comm.host_sum(signs)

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

    def _load(self) -> None:
        """Slots give equal shares of a minibatch, so each gets an equal stretch of the dataset's steps."""
        dataset, slots, every = self._context.task.dataset, self._context.slots, self._settings.held_out_every
        assert dataset
        numbers, read = np.arange(dataset.episodes), functools.cache(self._read)
        held = numbers % every == 1 if every else numbers < 0
        training = numbers[~held]
        edges = np.cumsum([0, *dataset.lengths(training.tolist(), self._context.comm.heartbeat)])
        for slot, shelf in zip(slots.ids, self.shelves, strict=True):
            start = edges[-1] * slot // slots.count
            stop = max(start + 1, edges[-1] * (slot + 1) // slots.count)
            for at in range(edges.searchsorted(start, side="right") - 1, edges.searchsorted(stop)):
                share = range(max(start, edges[at]) - edges[at], min(stop, edges[at + 1]) - edges[at])
                shelf.training.append(read(int(training[at]))._replace(share=share))
            shelf.held_out = [read(number) for number in numbers[held][slot :: slots.count].tolist()]

    def _read(self, number: int) -> Stored:
        task = self._context.task
        assert task.dataset
        recording = task.dataset.read(number)
        self._context.comm.heartbeat()
        (frames,) = task.observations.convert(recording.observations, np).values()
        action = task.actions.indices(recording.actions)
        return Stored(frames, action, recording.rewards.astype(np.float32), recording.terminated)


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
