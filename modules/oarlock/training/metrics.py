"""Collects each rank's measurements, and pools them into one log row per period."""

import logging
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
from oarlock.envs.infos import SUCCESS_KEYS, Reduction
from oarlock.evaluation.findings import Findings
from oarlock.evaluation.scoreboard import Scoreboard
from oarlock.maths.statistics import extremes, mean_and_std

log = logging.getLogger(__name__)

_SUCCESS = "train/success_rate_mean"
_SILENT = "silent "  # with an environment's id, the samples of its episodes that said nothing of success


def pool(comm: Communicator, samples: Mapping[str, Iterable[float]]) -> dict[str, list[float]]:
    """Gather every rank's samples by name. It is a collective, and a name need not exist on all ranks."""
    pooled: dict[str, list[float]] = defaultdict(list)
    for theirs in comm.gather({name: list(values) for name, values in samples.items()}):
        for name, values in theirs.items():
            pooled[name] += values
    return {name: values for name, values in pooled.items() if values}


class MetricsLogger:
    """The hook that pools all ranks' metrics and episodes into one log row per period. Only rank 0 is given sinks."""

    def __init__(
        self,
        agent: Agent,
        comm: Communicator,
        stopwatch: Stopwatch,
        every: int,
        scoreboard: Scoreboard,
        findings: Findings,
        gauges: Sequence[Callable[[], Row]] = (),
        env_ids: Sequence[str] = ("",),
        reductions: Mapping[str, Reduction] | None = None,
        takes_metrics: bool = True,
    ) -> None:
        """Every rank reads the `gauges` for each row. `env_ids` has the environment of each of a curriculum's tasks.

        `reductions` are those of `log.info`. Without `takes_metrics`, this rank's agent and hooks are not heard.
        """
        self._reductions, self._takes_metrics = reductions or {}, takes_metrics
        self._scoreboard, self._findings, self._gauges, self._env_ids = scoreboard, findings, gauges, env_ids
        self._sinks: Sequence[Sink] = ()
        self.last_row: dict[str, float] = {"epoch": 0, "timesteps": 0, "episodes": 0}
        self._agent, self._comm, self._stopwatch, self._every = agent, comm, stopwatch, every
        self._samples: dict[str, array] = defaultdict(lambda: array("d"))
        self._period_start = (0, time.perf_counter())
        self._restored_period: tuple[int, float] | None = None  # its first step, and its seconds so far

    def add_metrics(self, metrics: Metrics) -> None:
        """Add the mean of each of an agent's or a hook's metrics to this period's samples."""
        for name, values in metrics.items() if self._takes_metrics else ():
            if np.size(values) and math.isfinite(mean := np.asarray(values).mean(dtype=float)):
                self._samples[name if name.startswith("test/") else f"train/{name}"].append(mean)

    def add_iteration(self, metrics: Metrics, episodes: Sequence[Episode]) -> None:
        """Add an iteration's metrics, and the training episodes that have ended in it."""
        self.add_metrics(metrics)
        for episode in episodes:
            for name, value in (episode.numbers or {}).items():
                self._samples[f"env/{name}"].append(value)
            self._samples["reward"].append(episode.reward)
            self._samples["train/length_mean"].append(episode.length)
            if episode.success is None:
                self._samples[_SILENT + self._env_ids[episode.task_index]].append(0.0)
            else:
                self._samples[_SUCCESS].append(episode.success)
                self._findings.reported_in_training.add(self._env_ids[episode.task_index])

    def has_row_of(self, progress: Progress) -> bool:
        """Whether the last row is that of the iteration which has just ended."""
        return self.last_row["timesteps"] == progress.timesteps and not progress.pending

    def due(self, progress: Progress) -> bool:
        """Whether to write a row now. An evaluation gets one at once, so that its scores stand at their own step."""
        return progress.due(self._every) or bool(self._scoreboard.at(progress))

    def __call__(self, progress: Progress) -> None:
        samples = pool(self._comm, self._samples)
        self._count_silence_as_failure(samples)
        rewards = samples.pop("reward", [])
        self._complete_info_fields(samples, len(rewards))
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
            row |= extremes("train/reward", rewards) | extremes("train/length", samples["train/length_mean"])
        for name in self._reductions:
            own = extremes(f"env/{name}", samples.get(f"env/{name}", []))
            row |= {column: value for column, value in own.items() if column not in samples}  # a field's name wins
        row |= self._scoreboard.at(progress) | {
            f"time/{name}": round(s, 4) for name, s in self._stopwatch.read().items()
        }
        for gauge in self._gauges:
            row |= gauge()
        row |= {name: row[f"eval/{name}_mean"] for name in ("reward", "success_rate") if f"eval/{name}_mean" in row}
        for sink in self._sinks:
            sink.write(row)
        self._samples.clear()
        self.last_row, self._period_start = row, (progress.timesteps, now)

    def start(self, progress: Progress, sinks: Sequence[Sink]) -> None:
        """Write rows to the `sinks` from now on. The speed counts from here, or from the start of a restored period."""
        self._sinks = sinks
        first_step, seconds = self._restored_period or (progress.timesteps, 0.0)
        self._period_start = (first_step, time.perf_counter() - seconds)

    def state(self) -> State:
        """The period's samples so far, the last row and the timers, for a checkpoint.

        It is a collective, called after `Findings.pool_success`. The samples belong to no slot, so they are pooled.
        """
        first_step, began = self._period_start
        shared = {
            "samples": {name: np.array(values) for name, values in pool(self._comm, self._samples).items()},
            "last_row": self.last_row,
            "seconds": self._stopwatch.read(),
            "period": [first_step, time.perf_counter() - began],
            "success": [sorted(self._findings.reported_in_training), sorted(self._findings.reported_in_evaluation)],
        }
        return State(shared, [])

    def restore(self, state: State) -> None:
        self.last_row, self._restored_period = state.shared["last_row"], state.shared.get("period")
        self._stopwatch.go_on_from(state.shared["seconds"])
        in_training, in_evaluation = state.shared.get("success", ([], []))
        self._findings.reported_in_training.update(in_training)
        self._findings.reported_in_evaluation.update(in_evaluation)
        if self._comm.rank == 0:
            self._samples |= {name: array("d", values) for name, values in state.shared["samples"].items()}

    def _complete_info_fields(self, samples: dict[str, list[float]], episodes: int) -> None:
        """Give an episode that never had a summed field the sum 0. Warn of fields that the first episodes all lack."""
        known = sorted(name.removeprefix("env/") for name in samples if name.startswith("env/"))
        for name, reduction in self._reductions.items() if episodes else ():
            if name not in known and not self.last_row["episodes"]:
                others = f"Their last infos have {', '.join(known)}" if known else "Their last infos have no numbers"
                log.warning(f"log.info names {name}, which no info of the first episodes has as a number. {others}.")
            if reduction == "sum":
                sums = samples.get(f"env/{name}", [])
                samples[f"env/{name}"] = sums + [0.0] * (episodes - len(sums))

    def _count_silence_as_failure(self, samples: dict[str, list[float]]) -> None:
        """A collective. In an environment that has ever reported success, an episode that does not has failed."""
        self._findings.pool_success(self._comm)
        columns = [_SUCCESS, *(name for key in SUCCESS_KEYS if (name := f"env/{key}") in samples)]
        for name in [name for name in samples if name.startswith(_SILENT)]:
            failures = samples.pop(name)
            for column in columns if name.removeprefix(_SILENT) in self._findings.reported_in_training else ():
                samples[column] = samples.get(column, []) + failures
