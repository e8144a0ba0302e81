"""A network that learns on a timetable of its own, with an optimizer of its own."""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from oarlock.agents.diamond.collection import Collection
from oarlock.agents.diamond.config import DiamondConfig, TrainingSettings
from oarlock.agents.diamond.experience import Stored, Window, cut
from oarlock.core import seeds
from oarlock.core.errors import OarlockError
from oarlock.core.progress import Progress
from oarlock.core.types import Array, Loss, Tree
from oarlock.learners.context import Context
from oarlock.networks.compiling import compiled, compiled_with_sums
from oarlock.optim.gradients import accumulated_gradients
from oarlock.optim.optimizer import Optimizer

WindowBatch = tuple[Tree, Array, Array]  # steps [time, batch, ...], and each row's key and its weight

_LOADING_AHEAD = 4  # minibatches


class Component(ABC):
    """One of DIAMOND's networks and its loss. It learns from windows around randomly drawn steps."""

    steps: int  # in a window
    lead: int | None  # those before the drawn one, which only inform; None is any number, and they count
    needs: tuple[str, ...] = ()  # the other components whose weights it reads
    reads_full_size = False  # and not frames of agent.frame_size

    @abstractmethod
    def initialize(self, key: Array, window: Window) -> Tree: ...

    def prepare(self, weights: Tree, steps: Tree, keys: Array) -> tuple[Tree, Array]:
        """What the loss takes, and which of its terms [time, batch] count. No gradient passes through this."""
        return (steps, keys), steps.valid[self.lead :]

    @abstractmethod
    def loss(self, params: Tree, batch: Tree) -> Loss: ...

    def tally(self, params: Tree, batch: Tree) -> dict[str, Array]:
        """The metrics of each row, which a test sums over the held-out steps."""
        return self.loss(params, batch).metrics


class Trainer:
    """Draws one component's minibatches, updates its weights, and tests them."""

    def __init__(
        self, name: str, component: Component, settings: TrainingSettings, agent: DiamondConfig, context: Context
    ) -> None:
        batch_size = context.slots.count if agent.model_free else agent.batch_size
        if settings.gradient_accumulation > batch_size:
            raise OarlockError(f"agent.{name}.gradient_accumulation is more than a minibatch's {batch_size} rows.")
        self.name, self.settings, self.component = name, settings, component
        self._batch_size, self._context = batch_size, context
        self._optimizer_settings = agent.optimizer_of(settings)
        self.updates = 0
        self._compiled_update = compiled_with_sums(context.comm, self._update)
        self._compiled_tally = compiled(self._tally)

    def start(self, params: Tree) -> None:
        """Make the optimizer, for the component's fresh weights."""
        self._optimizer = Optimizer(self._optimizer_settings, params, "agent")
        self.optimizer_state = self._optimizer.init(params)

    def needed(self, weights: dict[str, Tree]) -> dict[str, Tree]:
        """Those of all networks' weights that this component reads."""
        return {name: weights[name] for name in (self.name, *self.component.needs)}

    def owed(self, timesteps: int, may_be_first: bool) -> int:
        """The number of updates in one epoch. A component's first epoch is long, whenever it comes."""
        if timesteps < self.settings.start_step:
            return 0
        return (may_be_first and self.updates == 0 and self.settings.first_updates) or self.settings.updates

    def minibatches(self, collection: Collection, count: int) -> Iterator[WindowBatch]:
        """A collective: the minibatches of the next updates. Threads cut the next few while the caller learns."""
        seed, steps, lead = self._context.seed, self.component.steps, self.component.lead

        def minibatch(episodes: list[Stored], drawn: Array, weight: Array, number: Array) -> WindowBatch:
            before = (seeds.uniform(seed, f"{self.name} lead", number) * steps).astype(int) if lead is None else lead
            return self._cut(episodes, drawn - before), seeds.key_data(seed, self.name, number), weight

        rows = self._context.slots.deal(self.updates, count, self._batch_size)
        coming: deque[Future[WindowBatch]] = deque()
        with ThreadPoolExecutor(_LOADING_AHEAD) as threads:
            for draw, number in zip(collection.draw(self.name, rows), rows.number, strict=True):
                coming.append(threads.submit(minibatch, *draw, number))
                if len(coming) > _LOADING_AHEAD:
                    yield coming.popleft().result()
            yield from (each.result() for each in coming)

    def update(
        self, weights: dict[str, Tree], minibatch: WindowBatch, progress: Progress
    ) -> tuple[Tree, dict[str, float]]:
        """Make one optimizer step, on every rank. Return the component's new weights, and its metrics."""
        self.updates += 1
        rate = self._optimizer_settings.rate(progress) * min(1, self.updates / max(1, self.settings.warmup_updates))
        params, self.optimizer_state, statistics = self._compiled_update(
            self.needed(weights), self.optimizer_state, *minibatch, rate
        )
        return params, jax.device_get(statistics) | {f"{self.name}_learning_rate": rate}

    def test(self, weights: dict[str, Tree], collection: Collection) -> tuple[dict[str, np.ndarray], float]:
        """A collective: the component's tallies over every held-out step, always with the same noise, and the steps."""
        context, steps, lead = self._context, self.component.steps, self.component.lead or 0
        windows = [
            (episode, start - lead, (slot, number, start))
            for slot, shelf in zip(context.slots.ids, collection.shelves, strict=True)
            for number, episode in enumerate(shelf.held_out)
            for start in range(0, len(episode.reward), steps - lead)
        ]
        width = math.ceil(self._batch_size / self.settings.gradient_accumulation / context.comm.size)
        padding, totals = (collection.shelves[0].training[0], 0, (0, 0, 0)), []
        for at in range(0, max(1, len(windows)), width):
            episodes, starts, counters = zip(*(windows[at : at + width] + [padding] * width)[:width], strict=True)
            keys = seeds.key_data(context.seed, "test", *np.transpose(counters))
            minibatch = self._cut(episodes, starts), keys, at + np.arange(width) < len(windows)
            totals.append(jax.device_get(self._compiled_tally(self.needed(weights), *minibatch)))
            context.comm.heartbeat()
        return jax.tree.map(lambda *sums: context.comm.host_sum(np.sum(sums, axis=0, dtype=float)), *totals)

    def _cut(self, episodes: Sequence[Stored], starts: Any) -> Window:
        sized = [episode.at_full_size() for episode in episodes] if self.component.reads_full_size else episodes
        return cut(sized, starts, self.component.steps)

    def _update(self, weights: Tree, state: Tree, steps: Tree, key_data: Array, weight: Array, rate: Array) -> Tree:
        pieces, name = self.settings.gradient_accumulation, self.name
        width = math.ceil(len(weight) / pieces)
        rows = np.arange(pieces * width).reshape(pieces, width)

        def prepare(rows: Array) -> Tree:
            own = jax.tree.map(lambda x: jnp.take(x, rows, axis=1, mode="clip"), steps)
            batch, counts = self.component.prepare(
                weights, own, seeds.as_keys(key_data.take(rows, axis=0, mode="clip"))
            )
            return batch, (counts * jnp.take(weight, rows, mode="fill", fill_value=0)).ravel()

        def loss(params: Tree, batch: Tree) -> Loss:
            return self.component.loss(params[name], batch)

        batches, counts = jax.lax.map(prepare, rows)
        gradients = accumulated_gradients(self._context.comm, loss, {name: weights[name]}, batches, counts)
        params, state, own = self._optimizer.step(weights[name], state, gradients.flat[name], rate)
        return params, state, gradients.metrics | {f"{name}_grad_norm": own["grad_norm"]}

    def _tally(self, weights: Tree, window: Window, key_data: Array, valid: Array) -> Tree:
        batch, counts = self.component.prepare(weights, window, seeds.as_keys(key_data))
        counts = (counts & valid).ravel().astype(jnp.float32)
        return {name: counts @ x for name, x in self.component.tally(weights[self.name], batch).items()}, counts.sum()
