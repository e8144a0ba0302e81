"""Collects each rank's measurements, and pools them into one log row per period."""

import math
import time
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from oarlock.core.progress import Progress
from oarlock.core.protocols import Agent, Communicator, Row, Sink
from oarlock.core.stopwatch import Stopwatch
from oarlock.core.types import Episode, Metrics, State
from oarlock.envs.infos import SUCCESS_KEYS
from oarlock.training.findings import Findings
from oarlock.training.monitor import Monitor

_SUCCESS = "train/success_rate_mean"
_SILENT = "silent "  # with an environment's id, the samples of its episodes that said nothing of success


def mean_and_std(values: Sequence[float]) -> tuple[float, float]:
    """By exact sums, so that the result does not depend on which rank held which value."""
    mean = math.fsum(values) / len(values)
    return mean, math.sqrt(math.fsum((value - mean) ** 2 for value in values) / len(values))


def pool(comm: Communicator, samples: Mapping[str, Iterable[float]]) -> dict[str, list[float]]:
    """Every rank's samples by name. A name need not exist on all ranks."""
    pooled: dict[str, list[float]] = defaultdict(list)
    for theirs in comm.gather({name: list(values) for name, values in samples.items()}):
        for name, values in theirs.items():
            pooled[name] += values
    return {name: values for name, values in pooled.items() if values}


class Journal:
    """The hook that writes rows. Only rank 0 is given sinks."""

    def __init__(
        self,
        agent: Agent,
        comm: Communicator,
        stopwatch: Stopwatch,
        monitor: Monitor,
        every: int,
        env_ids: Sequence[str] = ("",),
    ) -> None:
        """`env_ids` has the environment of each of a curriculum's tasks, or the only one."""
        self._monitor, self._env_ids = monitor, env_ids
        self.findings = Findings()
        self.sinks: list[Sink] = []
        self.gauges: list[Callable[[], Row]] = [monitor.read]  # every rank reads them for each row
        self.last_row: dict[str, float] = {"epoch": 0, "timesteps": 0, "episodes": 0}
        self._agent, self._comm, self._stopwatch, self._every = agent, comm, stopwatch, every
        self._samples: dict[str, array] = defaultdict(lambda: array("d"))
        self._scores: dict[str, float] = {}
        self._period_start = (0, time.perf_counter())
        self._restored_period: tuple[int, float] | None = None  # its first step, and its seconds so far

    def add_metrics(self, metrics: Metrics) -> None:
        for name, values in metrics.items():
            if np.size(values) and math.isfinite(mean := np.asarray(values).mean(dtype=float)):
                self._samples[name if name.startswith("test/") else f"train/{name}"].append(mean)

    def add_turn(self, metrics: Metrics, episodes: Sequence[Episode]) -> None:
        self.add_metrics(metrics)
        for episode in episodes:
            for name, value in (episode.numbers or {}).items():
                self._samples[f"env/{name}"].append(value)
            self._samples["reward"].append(episode.reward)
            self._samples["train/length_mean"].append(episode.length)
            if episode.success is None:
                self._samples[_SILENT + self._env_ids[episode.lesson]].append(0.0)
            else:
                self._samples[_SUCCESS].append(episode.success)
                self.findings.reported_in_training.add(self._env_ids[episode.lesson])

    def pool_success(self) -> None:
        """A collective, after which all ranks know which environments have reported success in training."""
        reported = self.findings.reported_in_training
        reported.update(*self._comm.gather(sorted(reported)))

    def has_row_of(self, progress: Progress) -> bool:
        return self.last_row["timesteps"] == progress.timesteps and not progress.pending

    def add_scores(self, scores: dict[str, float]) -> None:
        """An evaluation's results. They get a row at once, so that they stand at their own step."""
        self._scores |= scores

    def due(self, progress: Progress) -> bool:
        return progress.due(self._every) or bool(self._scores)

    def __call__(self, progress: Progress) -> None:
        samples = pool(self._comm, self._samples)
        self._count_silence_as_failure(samples)
        rewards = samples.pop("reward", [])
        (steps_before, began), now = self._period_start, time.perf_counter()
        row = {
            "epoch": self.last_row["epoch"] + 1,
            "timesteps": progress.timesteps,
            "episodes": self.last_row["episodes"] + len(rewards),
            "grad_steps": self._agent.grad_steps,
            "SPS": (progress.timesteps - steps_before) / (now - began),
        }
        row |= {name: math.fsum(values) / len(values) for name, values in samples.items()}
        if rewards:
            row["train/reward_mean"], row["train/reward_std"] = mean_and_std(rewards)
        row |= self._scores | {f"time/{name}": round(s, 4) for name, s in self._stopwatch.read().items()}
        for gauge in self.gauges:
            row |= gauge()
        row |= {name: row[f"eval/{name}_mean"] for name in ("reward", "success_rate") if f"eval/{name}_mean" in row}
        for sink in self.sinks:
            sink.write(row)
        self._samples.clear()
        self.last_row, self._scores, self._period_start = row, {}, (progress.timesteps, now)

    def start(self, progress: Progress) -> None:
        """Count the speed from here, or go on with the period that a checkpoint fell in."""
        first_step, seconds = self._restored_period or (progress.timesteps, 0.0)
        self._period_start = (first_step, time.perf_counter() - seconds)
        self._monitor.start()

    def state(self) -> State:
        """A collective, after `pool_success`: the unfinished period's samples belong to no slot, so they are pooled."""
        first_step, began = self._period_start
        shared = {
            "samples": {name: np.array(values) for name, values in pool(self._comm, self._samples).items()},
            "last_row": self.last_row,
            "seconds": self._stopwatch.read(),
            "period": [first_step, time.perf_counter() - began],
            "success": [sorted(self.findings.reported_in_training), sorted(self.findings.reported_in_evaluation)],
        }
        return State(shared, [])

    def restore(self, state: State) -> None:
        self.last_row, self._restored_period = state.shared["last_row"], state.shared.get("period")
        self._stopwatch.go_on_from(state.shared["seconds"])
        in_training, in_evaluation = state.shared.get("success", ([], []))
        self.findings.reported_in_training.update(in_training)
        self.findings.reported_in_evaluation.update(in_evaluation)
        if self._comm.rank == 0:
            self._samples |= {name: array("d", values) for name, values in state.shared["samples"].items()}

    def _count_silence_as_failure(self, samples: dict[str, list[float]]) -> None:
        """A collective. In an environment that has ever reported success, an episode that does not has failed."""
        self.pool_success()
        columns = [_SUCCESS, *(name for key in SUCCESS_KEYS if (name := f"env/{key}") in samples)]
        for name in [name for name in samples if name.startswith(_SILENT)]:
            failures = samples.pop(name)
            for column in columns if name.removeprefix(_SILENT) in self.findings.reported_in_training else ():
                samples[column] = samples.get(column, []) + failures
