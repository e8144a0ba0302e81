"""A rank's environments inside compiled code."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from oarlock.core import seeds
from oarlock.core.columns import by_slot, from_slots
from oarlock.core.types import MASK, SIMULATOR, Array, Episode, Observation, State, Step, Tree
from oarlock.envs.boundary import require_batch, require_choices
from oarlock.envs.infos import numbers_in, success_of
from oarlock.envs.masks import require_legal
from oarlock.envs.spaces import leaf_at
from oarlock.envs.task import Task


class Running(NamedTuple):
    """Each column's episode. Arrays are [column, ...]."""

    state: Tree
    obs: Observation
    reward: Array  # so far
    length: Array


class CompiledEnvironments:
    """Their whole state is arrays, so a checkpoint holds it as it is."""

    groups = ()
    restarted = 0

    def __init__(self, task: Task, slots: np.ndarray, seed: int, info_fields: Mapping[str, Sequence[int]]) -> None:
        assert task.functional
        self._task, self._env, self._slots, self._seed = task, task.functional, slots, seed
        self._info_fields = info_fields
        self._finished: list[Episode] = []
        discrete = spaces.Discrete | spaces.MultiDiscrete
        self._discrete = [leaf for leaf in task.observations.leaves if isinstance(leaf.space, discrete)]
        self.running, choices = jax.jit(self._begin)(seeds.key_data(seed, "first episode", slots))
        self._require_in_space([np.asarray(x)[None] for x in choices])

    def keys(self, steps: np.ndarray) -> np.ndarray:
        """What `advance` needs at each of the slots' steps, [step, column, ...]."""
        return seeds.key_data(self._seed, "environment", steps[:, None, None], self._slots[:, None], np.arange(2))

    def advance(self, running: Running, action: Array, key_data: Array) -> tuple[Running, Step, Tree]:
        """A pure step of all columns. `keep` takes the last result, stacked over time."""
        outcome = jax.vmap(self._env.step)(
            seeds.as_keys(key_data[:, 0]), running.state, self._task.actions.to_env(action, jnp)
        )
        next_obs, choices = self._converted(outcome.observation)
        ended = outcome.terminated | outcome.truncated
        went_on = Running(outcome.state, next_obs, running.reward + outcome.reward, running.length + 1)

        def choose(fresh: Array, old: Array) -> Array:
            return jnp.where(ended.reshape(-1, *[1] * (old.ndim - 1)), fresh, old)

        info = {
            name: running.state if name == SIMULATOR else outcome.info.get(name, 0 * outcome.reward).astype(jnp.float32)
            for name in self._info_fields
        }
        going_on = went_on, choices
        running, later_choices = jax.lax.cond(
            ended.any(), lambda: jax.tree.map(choose, self._begin(key_data[:, 1]), going_on), lambda: going_on
        )
        numbers = {
            jax.tree_util.keystr(path, simple=True, separator="/"): x.ravel()
            for path, x in jax.tree.leaves_with_path(outcome.info)
            if x.size == len(ended)
        }
        numbers.pop("discount", None)  # gymnax's way to flag an ending
        step = Step(next_obs, outcome.reward, outcome.terminated, outcome.truncated, info)
        return running, step, (ended, went_on.reward, went_on.length, numbers, [choices, later_choices])

    def keep(self, running: Running, endings: Tree, obs: Observation) -> None:
        ended, *measures, numbers, choices = jax.tree.map(np.asarray, endings)
        for each in choices:
            self._require_in_space(each)
        self.running = running
        if MASK in obs:
            require_legal(np.asarray(obs[MASK]), self._task.actions.shape.choices, self._task.settings.id)
        for reward, length, *values in zip(*(x[ended].tolist() for x in (*measures, *numbers.values())), strict=True):
            told = numbers_in(dict(zip(numbers, values, strict=True)))
            self._finished.append(Episode(reward, length, success_of(told), told))

    def finished_episodes(self) -> list[Episode]:
        finished, self._finished = self._finished, []
        return finished

    def state(self) -> State:
        return State({}, [{"arrays": arrays} for arrays in by_slot(self.running, len(self._slots))])

    def restore(self, state: State) -> None:
        self.running = jax.device_put(from_slots(self.running, [slot["arrays"] for slot in state.slots]))

    def close(self) -> None:
        pass

    def _begin(self, key_data: Array) -> tuple[Running, list[Array]]:
        observation, state = jax.vmap(self._env.reset)(seeds.as_keys(key_data))
        (obs, choices), zeros = self._converted(observation), jnp.zeros(len(key_data))
        running = Running(state, obs, zeros, zeros.astype(jnp.int32))
        # A weak type would compile everything twice.
        return jax.tree.map(lambda x: jnp.asarray(x, x.dtype), running), choices

    def _converted(self, observation: Tree) -> tuple[Observation, list[Array]]:
        """The observations' parts, and their discrete values as they were given, to be checked after the rollout."""
        require_batch(self._task.observations, observation, self._slots, self._task.name, values=False)
        choices = [leaf_at(observation, leaf.path).reshape(-1, *leaf.space.shape) for leaf in self._discrete]
        return self._task.observations.convert(observation, jnp), [x.astype(jnp.float32) for x in choices]

    def _require_in_space(self, choices: list[np.ndarray]) -> None:
        """`choices` has the values [time, slot, ...] of each discrete part."""
        for leaf, x in zip(self._discrete, choices, strict=True):
            require_choices(leaf.space, leaf.path, x, np.tile(self._slots, len(x)), self._task.name)
