"""Running statistics of all ranks' data, and scaling by them."""

from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from oarlock.core.protocols import Communicator
from oarlock.core.slots import Slots
from oarlock.core.types import MASK, Array, Observation, Rollout, State, Tree

Moments = dict[str, np.ndarray]  # count, mean and variance, in float64

_NUMBERS_AT_ONCE = 2**20
REWARD_CLIP = 10  # of scaled rewards
RETURN_LIMIT = 5  # of the returns that an off-policy agent learns from scaled rewards
MIN_STD = 0.01  # so that a feature that has been constant so far does not blow up


def no_moments(shape: tuple[int, ...]) -> Moments:
    """The running statistics of no data yet: a count of 0, a mean of 0 and a variance of 1."""
    return {"count": np.zeros(()), "mean": np.zeros(shape), "variance": np.ones(shape)}


def merge(
    comm: Communicator, slots: Slots, moments: Mapping[str, Moments], data: Mapping[str, Sequence[Array]]
) -> dict[str, Moments]:
    """Add every rank's new rows to `moments[name]`, in one collective. `data[name]` has them by `slots.parts`."""
    if not moments:
        return {}
    local = [[_sums_around(old["mean"], x).reshape(3, -1) for x in data[name]] for name, old in moments.items()]
    pooled = slots.total(comm, np.concatenate(local, axis=-1))
    ends = np.cumsum([old["mean"].size for old in moments.values()])

    merged = {}
    for (name, old), sums in zip(moments.items(), np.split(pooled, ends[:-1], axis=1), strict=True):
        new, total, squares = sums.reshape(3, *old["mean"].shape)
        count = old["count"] + new.flat[0]
        if count == 0:
            merged[name] = old
            continue
        shift = total / count
        variance = np.maximum(0.0, (old["count"] * old["variance"] + squares) / count - np.square(shift))
        merged[name] = {"count": count, "mean": old["mean"] + shift, "variance": variance}
    return merged


def _sums_around(mean: np.ndarray, rows: Array) -> np.ndarray:
    """The rows' count, and the sums of their distances from the old mean and of those squared.

    Distances keep their precision when the mean is far from 0. They are float64, so only some are made at a time.
    """
    if isinstance(rows, jax.Array):
        with jax.enable_x64():
            return np.asarray(_sums_on_device(mean, rows))
    sums, at_once = np.zeros((3, *mean.shape)), 1 + _NUMBERS_AT_ONCE // mean.size
    sums[0] = len(rows)
    for start in range(0, len(rows), at_once):
        distances = rows[start : start + at_once] - mean
        sums[1] += distances.sum(0)
        sums[2] += np.square(distances).sum(0)
    return sums


@jax.jit
def _sums_on_device(mean: Array, rows: Array) -> Array:
    distances = rows - mean
    return jnp.stack([jnp.full_like(mean, len(rows)), distances.sum(0), jnp.square(distances).sum(0)])


def _valid_steps(slots: Slots, x: Array, valid: Array) -> list[Array]:
    """From [time, column, ...] to [step, ...] for each of `slots.parts`. An array on a device stays there."""
    if valid.all():
        return [own.reshape(-1, *x.shape[2:]) for own in slots.split(x)]
    return [own[counts] for own, counts in zip(slots.split(x), slots.split(valid), strict=True)]


def _group(part: str) -> str:
    """Achieved and desired goals share their statistics, so that equal goals look equal."""
    return "goal" if part in ("achieved_goal", "desired_goal") else part


def normalize(
    moments: Tree, obs: Observation, clip: float, raw_clip: float | None = None, min_std: float = MIN_STD
) -> Observation:
    """Standardize the parts that have statistics, and clip them to `clip` standard deviations of at least `min_std`."""

    def standardize(x: Array, of: Moments) -> Array:
        x = jnp.clip(x, -raw_clip, raw_clip) if raw_clip else x
        return jnp.clip((x - of["mean"]) / jnp.sqrt(jnp.maximum(of["variance"], min_std**2)), -clip, clip)

    return {part: standardize(x, moments[_group(part)]) if _group(part) in moments else x for part, x in obs.items()}


def observation_moments(example: Observation) -> dict[str, Moments]:
    """Empty statistics for all parts but images and the mask."""
    return {
        _group(part): no_moments(x.shape[1:]) for part, x in example.items() if x.dtype != np.uint8 and part != MASK
    }


def observe(
    comm: Communicator, slots: Slots, moments: dict[str, Moments], rollout: Rollout, raw_clip: float | None = None
) -> dict[str, Moments]:
    """Add every rank's observations in a rollout to the running statistics, and return those. It is a collective."""
    xp = rollout.valid.__array_namespace__()

    def rows(group: str) -> list[Array]:
        """For each of the rank's shards."""
        members = [_valid_steps(slots, x, rollout.valid) for part, x in rollout.obs.items() if _group(part) == group]
        joined = [xp.concatenate(own) for own in zip(*members, strict=True)]
        return [x.clip(-raw_clip, raw_clip) for x in joined] if raw_clip else joined

    return merge(comm, slots, moments, {group: rows(group) for group in moments})


def spread(moments: Moments) -> Array:
    """The standard deviation, kept above 0."""
    return (moments["variance"] + 1e-8) ** 0.5


def reward_scale(statistics: Moments) -> float:
    """What rewards are divided by, from the saved statistics of a `ReturnScaler` or a `BoundedReturnScaler`."""
    if "largest" not in statistics:
        return float(spread(statistics))
    return max(float(spread(statistics)), float(statistics["largest"]) / RETURN_LIMIT) if statistics["largest"] else 1.0


def as_the_critic_learns_it(reward: Array, scale: Moments) -> Array:
    """Clip a reward, in the environment's units, to the limit that scaled rewards have.

    Before the first reward the scale is tiny, and a reward that only a search has found would dwarf all others.
    """
    limit = jnp.where(scale["count"] > 0, REWARD_CLIP * spread(scale), jnp.inf)
    return jnp.clip(reward, -limit, limit)


def _returns_on_host(so_far: Array, rewards: Array, first: Array, gamma: float) -> tuple[Array, Array]:
    """The discounted returns of the running episodes: after the last step, and after each [time, column]."""
    rewards, returns = np.asarray(rewards), np.empty(rewards.shape)
    for t, decay in enumerate(np.where(first, 0.0, gamma)):
        so_far = returns[t] = decay * so_far + rewards[t]
    return so_far, returns


@jax.jit
def _returns_on_device(so_far: Array, rewards: Array, first: Array, gamma: float) -> tuple[Array, Array]:
    def step(so_far: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        decay, reward = now
        return (decay * so_far + reward,) * 2

    return jax.lax.scan(step, so_far, (jnp.where(first, 0.0, gamma), rewards))


class ReturnScaler:
    """Divides rewards by the standard deviation of the discounted return so far, over all ranks' environments."""

    def __init__(self, comm: Communicator, slots: Slots, gamma: float) -> None:
        self._comm, self._slots, self._gamma = comm, slots, gamma
        self.moments = no_moments(())
        self._returns: Array = np.zeros(len(slots.columns))

    def __call__(self, rollout: Rollout) -> Array:
        """Add the rollout's rewards to the statistics, and return them scaled. Every rank must call this."""
        self.observe(rollout)
        with jax.enable_x64():
            scaled = rollout.first.__array_namespace__().asarray(rollout.reward, np.float64) / spread(self.moments)
            return scaled.clip(-REWARD_CLIP, REWARD_CLIP).astype(np.float32)

    def observe(self, rollout: Rollout) -> Array:
        """A collective: add the rollout's rewards to the statistics. Return the discounted returns at its steps."""
        with jax.enable_x64():
            accumulate = _returns_on_device if isinstance(rollout.first, jax.Array) else _returns_on_host
            self._returns, returns = accumulate(self._returns, rollout.reward, rollout.first, self._gamma)
            parts = _valid_steps(self._slots, returns, rollout.valid)
        self.moments = merge(self._comm, self._slots, {"return": self.moments}, {"return": parts})["return"]
        return np.concatenate(parts) if self._slots.shards else parts[0]

    def state(self) -> State:
        """The statistics, and the discounted return of each environment's running episode."""
        return State(self.moments, [{"return": own} for own in np.split(np.asarray(self._returns), len(self._slots))])

    def restore(self, state: State) -> None:
        """Go on from a saved `state()`."""
        self.moments = state.shared
        self._returns = np.ravel([slot["return"] for slot in state.slots])


class BoundedReturnScaler:
    """The scale for an off-policy agent's rewards, from the discounted returns so far in all ranks' environments.

    It is their standard deviation, or more if that is needed to keep the largest of them within `RETURN_LIMIT`.
    """

    def __init__(self, comm: Communicator, slots: Slots, gamma: float) -> None:
        self._comm, self._returns, self._largest = comm, ReturnScaler(comm, slots, gamma), 0.0

    @property
    def scale(self) -> float:
        """What to divide rewards by. It is 1 until there has been a reward."""
        return reward_scale(self.statistics)

    @property
    def statistics(self) -> Moments:
        """The returns' moments, and the `largest` of their absolute values."""
        return self._returns.moments | {"largest": np.array(self._largest)}

    @statistics.setter
    def statistics(self, saved: Moments) -> None:
        self._returns.moments = {name: x for name, x in saved.items() if name != "largest"}
        self._largest = float(saved["largest"])

    def observe(self, rollout: Rollout) -> None:
        """A collective: add the rollout's rewards to the statistics."""
        by_rank = np.zeros(self._comm.size)  # a sum is much quicker than a gather
        by_rank[self._comm.rank] = np.abs(self._returns.observe(rollout)).max(initial=self._largest)
        self._largest = float(self._comm.host_sum(by_rank).max())

    def state(self) -> State:
        """The statistics, and the discounted return of each environment's running episode."""
        return State(self.statistics, self._returns.state().slots)

    def restore(self, state: State) -> None:
        """Go on from a saved `state()`."""
        self._returns.restore(state)
        self.statistics = state.shared
