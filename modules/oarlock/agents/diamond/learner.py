"""An epoch: store the iteration, then train each component in turn, and test them now and then."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping

import jax
import numpy as np

from oarlock.agents.diamond.collection import Collection, require_pixels_and_choices
from oarlock.agents.diamond.config import DiamondConfig, TrainingSettings
from oarlock.agents.diamond.denoiser import FullSize
from oarlock.agents.diamond.experience import Stored, cut
from oarlock.agents.diamond.filming import SideBySide
from oarlock.agents.diamond.imagination import ImaginedExperience, RealExperience, World
from oarlock.agents.diamond.outcomes import CLASSES, confusion_figures
from oarlock.agents.diamond.policy import ActorCritic, DiamondPolicy, Trajectory
from oarlock.agents.diamond.trainer import Component, Trainer, WindowBatch
from oarlock.core import seeds
from oarlock.core.errors import OarlockError
from oarlock.core.progress import Progress
from oarlock.core.protocols import Agent
from oarlock.core.types import Array, Metrics, Rollout, State, Tree
from oarlock.learners.context import Context
from oarlock.networks.memory import Recurrent
from oarlock.ranks.devices import on_device

log = logging.getLogger(__name__)

LIVES = "lives"


class DiamondLearner(Agent):
    """Collects real episodes, and trains the world model on them and the actor-critic in it."""

    policy: DiamondPolicy

    def __init__(self, settings: DiamondConfig, context: Context) -> None:
        require_pixels_and_choices(context)
        if settings.model_free and context.task.dataset:
            raise OarlockError("agent.model_free learns in an environment, so it cannot use env.dataset.")
        self.settings, self.context = settings, context
        self.steps_per_turn = settings.horizon if settings.model_free else settings.rollout_steps
        self.info_fields: Mapping[str, tuple[int, ...]] = {LIVES: ()} if settings.ends_on_life_loss else {}

        actor, actions = settings.actor, context.task.actions.shape
        cell = Recurrent("lstm", actor.memory_size)
        network = ActorCritic(actor.channels, actor.pooling, actor.centered, cell, actions)
        self.policy, self._world = DiamondPolicy(network, settings.frame_size), World(settings, actions.choices)
        self._upsampler = FullSize(settings) if settings.upsampler.enabled else None
        self._trainers = {
            name: Trainer(name, component, training, settings, context)
            for name, component, training in self._components()
        }
        self._collection = None if settings.model_free else Collection(settings, context)
        self._weights = context.fresh_weights(self._initialize)
        for name, trainer in self._trainers.items():
            trainer.start(self._weights[name])
        self._film = SideBySide(self._world, self._upsampler, context.seed)
        self._epochs, self._lives, self._untested = 0, np.zeros(len(context.slots)), False
        # The iteration's updates that are still to come: each a component's name and a count.
        self._owed: list[list] = []

    @property
    def grad_steps(self) -> int:  # type: ignore[override]
        return sum(trainer.updates for trainer in self._trainers.values())

    @property
    def replay_bytes(self) -> int:  # type: ignore[override]
        return self._collection.nbytes if self._collection else 0

    def policy_params(self, progress: Progress) -> Tree:
        return {"actor": self._weights["actor"], "epsilon": np.float32(self.settings.epsilon * bool(self._collection))}

    @property
    def is_behind(self) -> bool:  # type: ignore[override]
        return bool(self._owed)

    def learn(self, rollout: Rollout, progress: Progress) -> Metrics:
        if self.settings.ends_on_life_loss and not self.context.task.dataset:
            lives = np.concatenate([self._lives[None], rollout.info[LIVES]])
            lost, self._lives = (lives[1:] < lives[:-1]) & ~rollout.first, lives[-1]
            rollout = rollout._replace(terminated=rollout.terminated | lost)
        if not self._collection:
            self._weights["actor"], figures = self._trainers["actor"].update(
                self._weights, self._played(rollout), progress
            )
            return figures
        self._collection.add(rollout)
        reached = self._at_iterations_end(progress)
        if not (self._epochs or self._collection.is_enough() or reached.done):
            return {}
        if not self._epochs:
            log.info(self._collection.summary())
            log.info(f"The first epoch, which is a long one, begins at step {reached.timesteps:,}.")
        for number in range(1 + self.settings.final_epochs * (reached.done and not self._collection.is_fixed)):
            counts = {name: trainer.owed(reached.timesteps, number == 0) for name, trainer in self._trainers.items()}
            self._owed += [[name, count] for name, count in counts.items() if count]
            self._epochs += 1
        return self.catch_up(progress)

    def catch_up(self, progress: Progress) -> Metrics:
        """Make the next of the iteration's updates, and after the last of them the test, if one is due."""
        assert self._collection
        statistics: dict[str, list[float]] = defaultdict(list)
        allowed = self.settings.updates_between_saves
        while self._owed and allowed:
            trainer, count = self._trainers[self._owed[0][0]], min(self._owed[0][1], allowed)
            self._make_room_for(trainer)
            for minibatch in trainer.minibatches(self._collection, count):
                self._weights[trainer.name], figures = trainer.update(self._weights, minibatch, progress)
                self.context.comm.heartbeat()
                if not math.isfinite(figures[f"{trainer.name}_grad_norm"]):  # on all ranks; the loop will report it
                    return figures
                for name, value in figures.items():
                    statistics[name].append(value)
            allowed -= count
            self._owed[0][1] -= count
            self._owed = self._owed if self._owed[0][1] else self._owed[1:]
        reached, every = self._at_iterations_end(progress), self.settings.test_every
        due = every and not self._owed and reached.due(every)
        return {**statistics, **dict(self._test(self._collection) if due else ())}

    def clips(self) -> dict[str, np.ndarray]:
        if not self._collection:
            return {}
        shelf = self._collection.shelves[0]  # the job's first, on rank 0
        return {"imagined": self._film(on_device(self._weights), shelf.held_out or shelf.training)}

    def _make_room_for(self, trainer: Trainer) -> None:
        """With `offload_idle`, leave on the device only what this trainer needs."""
        if not self.settings.offload_idle:
            return
        for name, other in self._trainers.items():
            if other is not trainer:
                other.optimizer_state = jax.device_get(other.optimizer_state)
            if name not in trainer.needed(self._weights):
                self._weights[name] = jax.device_get(self._weights[name])
        self._weights |= on_device(trainer.needed(self._weights))
        trainer.optimizer_state = on_device(trainer.optimizer_state)

    def _components(self) -> Iterator[tuple[str, Component, TrainingSettings]]:
        """The components with their names and settings, in the order in which they are trained."""
        if self.settings.model_free:
            yield "actor", RealExperience(self.settings, self.policy), self.settings.actor
            return
        yield "denoiser", self._world.denoiser, self.settings.denoiser
        if self._upsampler:
            yield "upsampler", self._upsampler, self.settings.upsampler
        yield "reward", self._world.outcomes, self.settings.reward
        yield "actor", ImaginedExperience(self.settings, self.policy, self._world), self.settings.actor

    def _initialize(self, key: Array) -> Tree:
        (frames,) = self.context.task.observations.zeros(2).values()
        episode = Stored(frames, self.context.task.actions.zeros(1), np.zeros(1), False)
        return {
            name: trainer.component.initialize(
                jax.random.fold_in(key, seeds.derive(0, name) % 2**31), cut([episode], [0], trainer.component.steps)
            )
            for name, trainer in self._trainers.items()
        }

    def _played(self, rollout: Rollout) -> WindowBatch:
        (frame,), (next_frame,) = rollout.obs.values(), rollout.next_obs.values()
        outcome = rollout.reward, rollout.terminated, rollout.truncated
        steps = Trajectory(rollout.carry[None], rollout.first, frame, rollout.action, next_frame, *outcome)
        return steps, np.zeros((len(rollout.carry), 2), np.uint32), rollout.valid[0].astype(np.float32)

    def _at_iterations_end(self, progress: Progress) -> Progress:
        return progress.after(0 if progress.pending else self.steps_per_turn * self.context.slots.count)

    def _test(self, collection: Collection) -> Iterator[tuple[str, float]]:
        for trainer in (trainer for name, trainer in self._trainers.items() if name != "actor"):
            self._make_room_for(trainer)
            totals, steps = trainer.test(self._weights, collection)
            if not steps:
                if not self._untested:
                    log.info("No episode is held out so far, so there are no test figures.")
                self._untested = True
                return
            for name, total in totals.items():
                figures = confusion_figures(name, total) if name in CLASSES else {name: total / steps}
                yield from ((f"test/{key}", value) for key, value in figures.items())

    def weights(self) -> dict[str, Tree]:
        return dict(self._weights)

    def load_weights(self, weights: dict[str, Tree]) -> None:
        self._weights |= on_device(weights)

    def state(self) -> State:
        components = {
            name: {"moments": trainer.optimizer_state, "updates": trainer.updates}
            for name, trainer in self._trainers.items()
        }
        collection = self._collection.state() if self._collection else State({}, [{}] * len(self._lives))
        shared = {"weights": self._weights, "parts": components, "epochs": self._epochs, "owed": self._owed}
        slots = [slot | {LIVES: lives} for slot, lives in zip(collection.slots, self._lives.tolist(), strict=True)]
        return State(shared | {"collection": collection.shared}, slots)

    def restore(self, state: State) -> None:
        self.load_weights(state.shared["weights"])
        self._epochs, self._owed = state.shared["epochs"], state.shared["owed"]
        self._lives = np.array([slot[LIVES] for slot in state.slots])
        for name, saved in state.shared["parts"].items():
            self._trainers[name].optimizer_state = on_device(saved["moments"])
            self._trainers[name].updates = saved["updates"]
        if self._collection:
            self._collection.restore(State(state.shared["collection"], state.slots))
