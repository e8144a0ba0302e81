"""A trace of a few iterations."""

import logging
from pathlib import Path

import jax

from oarlock.core.progress import Progress
from oarlock.core.protocols import Agent

log = logging.getLogger(__name__)

ITERATIONS = 3


class Profiling:
    """Rank 0's hook that records a JAX profiler trace of a few iterations.

    The trace starts after the first iteration with an update, so that it shows no compilation.
    """

    def __init__(self, agent: Agent, folder: Path) -> None:
        self._agent, self._folder = agent, folder
        self._grad_steps, self._iterations_left, self._tracing = agent.grad_steps, ITERATIONS, False

    def due(self, progress: Progress) -> bool:
        return self._iterations_left > 0 and self._agent.grad_steps > self._grad_steps

    def __call__(self, progress: Progress) -> None:
        if self._tracing:
            self._iterations_left -= 1
        elif not progress.done:
            jax.profiler.start_trace(self._folder)
            self._tracing = True
        if not self._iterations_left:
            self.close()

    def close(self) -> None:
        if self._tracing:
            self._tracing, self._iterations_left = False, 0
            try:
                jax.profiler.stop_trace()
                trace = max(self._folder.glob("plugins/profile/*/*.trace.json.gz"))
                log.info(f"The profile is in {trace}, for ui.perfetto.dev or TensorBoard's profile tab.")
            except (OSError, RuntimeError, ValueError) as error:
                log.warning(f"The profile could not be written: {error}")
        elif self._iterations_left:
            log.warning(
                "There is no profile: it starts after the first iteration with an update, and the run ended first."
            )
