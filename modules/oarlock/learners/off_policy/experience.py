"""All that an off-policy agent draws minibatches from: its own replay, a dataset, or a share of each."""

import logging
import math
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from oarlock.core import seeds
from oarlock.core.progress import Progress
from oarlock.core.slots import Rows
from oarlock.core.types import Array, Rollout, State, Tree
from oarlock.learners.context import Context
from oarlock.learners.off_policy.recordings import Recordings
from oarlock.learners.off_policy.replay import Replay
from oarlock.learners.off_policy.settings import OffPolicySettings
from oarlock.replay.sampling import Sample, Sampler, Transitions
from oarlock.replay.segments import History, Segments

log = logging.getLogger(__name__)


class Drawn(NamedTuple):
    """This rank's rows for some updates. Arrays are [update, row, ...]."""

    transitions: Transitions
    valid: Array  # false for padding
    weight: Array | None  # with priorities, the importance weights, and 0 for padding
    key_data: Array  # [update, row, key stream, 2]
    history: History | None  # [update, segment, ...], with a memory


class _Source(NamedTuple):
    sampler: Sampler
    draws: int  # the rows, or with a memory the segments, that it gives to each minibatch of the job


class Experience:
    """Draws an agent's minibatches, and keeps the priorities of their rows up to date."""

    def __init__(self, settings: OffPolicySettings, context: Context, segments: Segments | None, streams: int) -> None:
        """`streams` is the number of random keys that each row needs."""
        self._settings, self._context, self._segments, self._streams = settings, context, segments, streams
        self._by_part = context.slots.rows_by_part
        self._samples: list[Sample] = []  # the last ones, by source
        self._awaits_termination = settings.n_step_needs_termination
        task, (own_draws, demonstrated_draws) = context.task, settings.draws
        self.replay = None if task.dataset else Replay.of(settings, context, segments)
        self._recordings: Recordings | None = None
        if self.replay is None:
            assert task.dataset
            goals = settings.her.goals_of(task) if settings.her else None
            self._recordings = Recordings(task.dataset, settings, context, goals, segments)
            self._sources = [_Source(self._recordings.sampler, own_draws)]
            return
        self._sources = [_Source(self.replay.sampler, own_draws)]
        if settings.demonstrations:
            from oarlock.envs.datasets import Dataset  # which needs an extra

            dataset = Dataset(settings.demonstrations)
            self._recordings = Recordings(dataset, settings, context, self.replay.goals, segments)
            self._sources.append(_Source(self._recordings.sampler, demonstrated_draws))

    @property
    def nbytes(self) -> int:
        """The memory that this rank's steps take."""
        return sum(source.sampler.buffer.nbytes for source in self._sources)

    @property
    def is_refilling(self) -> bool:
        """Whether the replay holds less than warm-up gives. After warm-up, a checkpoint must have left it out."""
        if self.replay is None:
            return False
        return len(self.replay) < min(self._settings.warmup_steps / self._context.slots.count, self.replay.capacity)

    def recorded_rollouts(self) -> Iterator[Rollout]:
        """This rank's steps of the dataset, if there is one."""
        return self._recordings.buffer.rollouts() if self._recordings else iter(())

    def watch_for_termination(self, rollout: Rollout) -> None:
        """Start `agent.n_step`, if it waits for a termination and any rank's steps hold one. It is a collective."""
        if self._awaits_termination:
            self._awaits_termination = not self._context.comm.host_sum(rollout.terminated.sum())

    def draw(self, first_update: int, updates: int, progress: Progress) -> Drawn:
        """The minibatches of some consecutive updates. With priorities, it is a collective."""
        streams, her = np.arange(self._streams), self._settings.her
        bonus = her.motion_bonus_at(progress.timesteps) if her and not self._recordings else 0.0
        self._samples = [
            source.sampler(self._deal(source, first_update, updates), bonus, one_step=self._awaits_termination)
            for source in self._sources
        ]
        weights = self._weights(progress) if self._settings.priority_exponent else [None] * len(self._sources)
        drawn = []
        for source, sample, weight in zip(self._sources, self._samples, weights, strict=True):
            key_data = seeds.key_data(source.sampler.seed, "update", sample.rows.number[..., None], streams)
            drawn.append(Drawn(sample.transitions, sample.rows.valid, weight, key_data, sample.history))
        return drawn[0] if len(drawn) == 1 else jax.tree.map(self._joined, *drawn)

    def prioritize(self, td_error: np.ndarray, measured: np.ndarray) -> None:
        """Take the errors [update, row] of the last draw's rows, in the updates [update] that `measured` them."""
        ends = np.cumsum([self._by_part(sample.step).shape[2] for sample in self._samples])
        by_source = (x.reshape(len(x), -1) for x in np.split(self._by_part(td_error), ends[:-1], axis=2))
        for source, sample, own in zip(self._sources, self._samples, by_source, strict=True):
            assert source.sampler.priorities
            counts = sample.rows.valid & measured[:, None] & np.isfinite(own)
            source.sampler.priorities.update(sample.rows.column[counts], sample.step[counts], own[counts])

    def shapes(self, updates: int) -> Drawn:
        """The shapes and types of what `draw` gives."""
        task, segments = self._context.task, self._segments
        draws = sum(self._deal(source, 0, 1).valid.size for source in self._sources)
        rows = draws * (segments.length if segments else 1)

        def batch_of(example: Tree, *axes: int) -> Tree:
            return jax.tree.map(lambda x: jax.ShapeDtypeStruct((updates, *axes, *x.shape), x.dtype), example)

        obs, number, flag = task.observations.zeros(), np.zeros((), np.float32), np.zeros((), bool)
        weight = number if self._settings.priority_exponent else None
        transitions = Transitions(obs, task.actions.zeros(), number, number, obs)
        row = Drawn(transitions, flag, weight, np.zeros((self._streams, 2), np.uint32), None)
        if not segments:
            return batch_of(row, rows)
        span, further = segments.span(self._settings.n_step), np.zeros(segments.length, np.int32)
        state = np.zeros(segments.width, np.float32)
        history = History(
            task.observations.zeros(span), np.zeros(span, bool), task.actions.zeros(span + 1), state, further
        )
        return batch_of(row, rows)._replace(history=batch_of(history, draws))

    def drawn_bytes(self, updates: int) -> float:
        """The bytes that `draw` gives for each of this rank's slots."""
        sizes = (math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(self.shapes(updates)))
        return sum(sizes) / len(self._context.slots)

    def state(self) -> State:
        """The replay and all priorities. Of a dataset, only its size is saved."""
        state = State({"awaits_termination": True} if self._awaits_termination else {}, [])
        if self.replay is not None:
            state = state.with_nested("replay", self.replay.state())
        return state.with_nested("dataset", self._recordings.state()) if self._recordings else state

    def restore(self, state: State) -> None:
        """Go on from a saved `state()`."""
        self._awaits_termination = state.shared.get("awaits_termination", False)
        if self._recordings:
            self._recordings.restore(state.nested("dataset"))
        if self.replay is not None and "replay" in state.shared:
            self.replay.restore(state.nested("replay"))
        elif self.replay is not None:
            log.warning(
                "The checkpoint holds no replay buffer. Updates pause until agent.warmup_steps of new steps are stored."
            )

    def _deal(self, source: _Source, first_update: int, updates: int) -> Rows:
        return self._context.slots.deal_unaligned(first_update, updates, source.draws, source.sampler.seed)

    def _joined(self, *by_source: np.ndarray) -> np.ndarray:
        """The sources' rows [update, row, ...] in one array, in which each shard's stay together."""
        joined = np.concatenate([self._by_part(x) for x in by_source], axis=2)
        return joined.reshape(len(joined), math.prod(joined.shape[1:3]), *joined.shape[3:])

    def _weights(self, progress: Progress) -> list[np.ndarray]:
        """Importance weights, by source. Each source's have a mean of 1 in each of the job's minibatches.

        The paper divides by the largest weight instead, which shrinks the updates by an amount that keeps changing.
        """
        first = self._settings.priority_correction
        correction, weights, sums = first + (1 - first) * progress.fraction, [], []
        for source, sample in zip(self._sources, self._samples, strict=True):
            ranking, rows = source.sampler.priorities, sample.rows
            assert ranking and sample.priority is not None
            weights.append(rows.valid * ranking.weights(rows.column, sample.priority, correction))
            sums.append([self._by_part(x).sum(axis=2) for x in (weights[-1], rows.valid)])
        totals = self._context.slots.total(self._context.comm, np.moveaxis(np.array(sums), -1, 0))
        factors = [count / total for total, count in totals]
        return [(own * factor[:, None]).astype(np.float32) for own, factor in zip(weights, factors, strict=True)]
