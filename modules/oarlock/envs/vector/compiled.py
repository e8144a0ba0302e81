"""A rank's environments inside compiled code."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from oarlock.core import seeds
from oarlock.core.columns import bytes_by_slot, from_bytes, from_slots
from oarlock.core.types import MASK, SIMULATOR, Array, Episode, Observation, State, Step, Tree
from oarlock.envs.boundary import require_batch, require_info_shape, require_values, telltale
from oarlock.envs.episodes import Plan
from oarlock.envs.infos import InfoReducer, numbers_in, success_of
from oarlock.envs.spaces.masks import require_legal
from oarlock.envs.spaces.nested import leaf_at
from oarlock.native.invariant import by_rows


class Running(NamedTuple):
    """The state of each column's running episode in a JAX environment. Arrays are [column, ...]."""

    state: Tree
    obs: Observation
    reward: Array  # so far
    length: Array


class CompiledEnvironments:
    """A rank's JAX environments, which step together inside compiled code.

    Their whole state is arrays, so a checkpoint holds it as it is.
    """

    restarted = 0

    def __init__(self, plan: Plan, slots: np.ndarray, info_fields: Mapping[str, Sequence[int]]) -> None:
        task, seed = plan.task, plan.seed
        assert task.functional
        self._task, self._env, self._slots, self._seed = task, task.functional, slots, seed
        self._info_fields = info_fields
        self._reducer = InfoReducer(plan.reductions, len(slots))
        self._finished: list[Episode] = []
        self.running, telltales = jax.jit(self._begin)(seeds.key_data(seed, "first episode", slots))
        self._require_in_space(jax.tree.map(lambda x: np.asarray(x)[None], telltales))

    def keys(self, steps: np.ndarray, key_data: Callable[..., Array]) -> Array:
        """The raw keys [step, column, ...] that `advance` needs at each of the numbered `steps`, made by `key_data`."""
        return key_data(self._seed, "environment", steps[:, None, None], self._slots[:, None], np.arange(2))

    def advance(self, running: Running, action: Array, key_data: Array) -> tuple[Running, Step, Tree]:
        """Step all columns as a pure function, and reset those whose episodes end.

        Return the new state, the step's outcome, and a record of the endings, which `keep` takes stacked over time.
        """
        outcome = by_rows(jax.vmap(self._env.step))(
            seeds.as_keys(key_data[:, 0]), running.state, self._task.actions.to_env(action, jnp)
        )
        next_obs, telltales = self._converted(outcome.observation)
        ended = outcome.terminated | outcome.truncated
        went_on = Running(outcome.state, next_obs, running.reward + outcome.reward, running.length + 1)

        def choose(fresh: Array, old: Array) -> Array:
            return jnp.where(ended.reshape(-1, *[1] * (old.ndim - 1)), fresh, old)

        info = {
            name: running.state if name == SIMULATOR else self._info_field(outcome.info, name)
            for name in self._info_fields
        }
        going_on = went_on, telltales
        running, later_telltales = jax.lax.cond(
            ended.any(), lambda: jax.tree.map(choose, self._begin(key_data[:, 1]), going_on), lambda: going_on
        )
        numbers = {
            jax.tree_util.keystr(path, simple=True, separator="/"): x.ravel()
            for path, x in jax.tree.leaves_with_path(outcome.info)
            if x.size == len(ended)
        }
        numbers.pop("discount", None)  # gymnax's way to flag an ending
        step = Step(next_obs, outcome.reward, outcome.terminated, outcome.truncated, info)
        return running, step, (ended, went_on.reward, went_on.length, numbers, [telltales, later_telltales])

    def keep(self, running: Running, endings: Tree, obs: Observation) -> None:
        ended, *measures, numbers, telltales = jax.tree.map(np.asarray, endings)
        for each in telltales:
            self._require_in_space(each)
        self.running = running
        if MASK in obs:
            require_legal(np.asarray(obs[MASK]), self._task.actions.shape.choices, self._task.settings.id)
        reduced = self._reduced(ended, numbers)
        for reward, length, *values in zip(*(x[ended].tolist() for x in (*measures, *numbers.values())), strict=True):
            told = numbers_in(dict(zip(numbers, values, strict=True)))
            self._finished.append(Episode(reward, length, success_of(told), told | next(reduced, {})))

    def _reduced(self, ended: np.ndarray, numbers: Mapping[str, np.ndarray]) -> Iterator[dict[str, float]]:
        """The fields of `log.info` for each episode that has ended, in order. Arrays are [time, column]."""
        episodes = []
        for time in range(len(ended)) if self._reducer else ():
            self._reducer.add(slice(None), {name: x[time] for name, x in numbers.items()})
            episodes += [self._reducer.take(column) for column in np.flatnonzero(ended[time]).tolist()]
        return iter(episodes)

    def finished_episodes(self) -> list[Episode]:
        finished, self._finished = self._finished, []
        return finished

    def state(self) -> State:
        slots = enumerate(bytes_by_slot(self.running, len(self._slots)))
        return State({}, [{"bytes": row, "reduced": self._reducer.state(at)} for at, row in slots])

    def restore(self, state: State) -> None:
        # Up to format 3, each array was stored by itself.
        name, join = ("bytes", from_bytes) if "bytes" in state.slots[0] else ("arrays", from_slots)
        self.running = jax.device_put(join(self.running, [slot[name] for slot in state.slots]))
        for position, slot in enumerate(state.slots):
            self._reducer.restore(position, slot.get("reduced", {}))

    def close(self) -> None:
        pass

    def _begin(self, key_data: Array) -> tuple[Running, list[Array]]:
        observation, state = by_rows(jax.vmap(self._env.reset))(seeds.as_keys(key_data))
        (obs, telltales), zeros = self._converted(observation), jnp.zeros(len(key_data))
        running = Running(state, obs, zeros, zeros.astype(jnp.int32))
        # A weak type would compile everything twice.
        return jax.tree.map(lambda x: jnp.asarray(x, x.dtype), running), telltales

    def _info_field(self, info: Mapping[str, Array], name: str) -> Array:
        """A field of all columns' infos in the shape that the agent declared, or zeros if there is none."""
        shape = tuple(self._info_fields[name])
        if name not in info:
            return jnp.zeros((len(self._slots), *shape))
        require_info_shape(name, info[name].shape[1:], shape, self._task.name)
        return info[name].astype(jnp.float32).reshape(-1, *shape)

    def _converted(self, observation: Tree) -> tuple[Observation, list[Array]]:
        """The observations' parts, and for each leaf of their space what is needed to check it after the rollout."""
        observations = self._task.observations
        require_batch(observations, observation, self._slots, self._task.name, values=False)
        telltales = [telltale(leaf, leaf_at(observation, leaf.path), jnp) for leaf in observations.leaves]
        return observations.convert(observation, jnp), telltales

    def _require_in_space(self, telltales: list[np.ndarray | None]) -> None:
        """Each is [time, slot, ...]."""
        for leaf, x in zip(self._task.observations.leaves, telltales, strict=True):
            if x is not None:
                require_values(leaf, x.reshape(-1, *x.shape[2:]), np.tile(self._slots, len(x)), self._task.name)
