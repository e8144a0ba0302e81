"""A Minari dataset as steps that an off-policy agent samples: demonstrations, or all that an offline agent has."""

import functools
import logging
from typing import TYPE_CHECKING

import jax
import numpy as np

from oarlock.core import seeds
from oarlock.core.errors import OarlockError
from oarlock.core.types import MASK, Tree
from oarlock.envs.goals import Goals
from oarlock.envs.space_checks import require_fitting_dataset
from oarlock.envs.spaces.nested import in_order_of, map_leaves
from oarlock.envs.spaces.observations import Observations
from oarlock.learners.context import Context
from oarlock.learners.off_policy.settings import OffPolicySettings
from oarlock.replay import priorities
from oarlock.replay.buffer import bytes_per_step, example_step
from oarlock.replay.hindsight import Relabeller, RewardCheck
from oarlock.replay.recorded import Episode, RecordedBuffer, Stretches
from oarlock.replay.sampling import Sampler
from oarlock.replay.segments import Segments

if TYPE_CHECKING:
    from oarlock.envs.datasets import Dataset

log = logging.getLogger(__name__)


def open_recordings(
    dataset: "Dataset", settings: OffPolicySettings, context: Context, goals: Goals | None, segments: Segments | None
) -> tuple[RecordedBuffer, Sampler]:
    """Read and check this rank's share of a dataset, and return its buffer and a sampler of it."""
    task, slots = context.task, context.slots
    require_fitting_dataset(dataset, task)
    lengths = dataset.lengths(range(dataset.episodes), context.comm.heartbeat)
    stretches = Stretches(lengths, slots.count)
    example = example_step(task.observations.zeros(), task.actions.zeros(), goals.info_fields if goals else {})
    step_bytes = bytes_per_step(example, len(lengths) / sum(lengths), {})
    step_bytes += priorities.BYTES_PER_STEP * bool(settings.priority_exponent)
    context.require_memory(stretches.capacity * step_bytes, f"The dataset {dataset.name}", "its number of episodes")

    # A long episode lies in the stretches of several slots.
    read_episode = functools.lru_cache(4)(functools.partial(_episode, dataset, example, settings.reward_clip, context))
    buffer = RecordedBuffer(example, stretches, slots, read_episode)
    log.info(f"The dataset {dataset.name} has {len(lengths):,} episodes, of {sum(lengths):,} steps in all.")

    seed = seeds.derive(context.seed, "recorded steps")
    relabeller = ranking = None
    if settings.her and goals:
        relabeller = Relabeller(settings.her, goals, buffer, seed, slots.count)
        _require_own_rewards(buffer, goals, dataset.name, task.name)
    if settings.priority_exponent:
        ranking = priorities.Priorities(buffer, settings.priority_exponent)
        ranking.add(buffer.drawable_steps)
    returns = settings.gamma, settings.n_step, settings.ignore_terminations
    return buffer, Sampler(buffer, seed, *returns, relabeller, None, ranking, segments)


def _episode(dataset: "Dataset", example: Tree, reward_clip: float | None, context: Context, number: int) -> Episode:
    recording, task = dataset.read(number), context.task
    length, space = len(recording.rewards), in_order_of(task.observations.space, dataset.observation_space)
    obs = Observations(space, masked=MASK in example["obs"]).convert(recording.observations, np)
    if MASK in example["obs"] and MASK not in obs:
        obs[MASK] = dataset.masks(number, recording, len(example["obs"][MASK]))
    if len(obs) == 1:  # a lone image may have another name in the dataset
        obs = dict(zip(example["obs"], obs.values(), strict=True))

    actions = [map_leaves(task.actions.space, recording.actions, lambda _, x, t=t: x[t]) for t in range(length)]
    steps = {
        "obs": {part: x[:-1] for part, x in obs.items()},
        "action": task.actions.from_env(actions),
        "reward": recording.rewards.clip(-reward_clip, reward_clip) if reward_clip else recording.rewards,
        "terminated": (np.arange(length) == length - 1) & recording.terminated,
        "info": {name: _info_field(recording.infos.get(name), like, length) for name, like in example["info"].items()},
    }
    context.comm.heartbeat()
    typed = jax.tree.map(lambda like, x: x.astype(like.dtype, copy=False), example, steps)
    return typed, {part: x[-1:] for part, x in obs.items()}


def _info_field(values: np.ndarray | None, like: np.ndarray, length: int) -> np.ndarray:
    """A field of each step's info, which is 0 where it is absent. A dataset's first info is that of the reset."""
    if values is None or values[-length:].shape != (length, *like.shape):
        return np.zeros((length, *like.shape))
    return values[-length:]


def _require_own_rewards(buffer: RecordedBuffer, goals: Goals, dataset: str, env: str) -> None:
    for difference in filter(None, map(RewardCheck(goals), buffer.rollouts())):
        raise OarlockError(
            f"The dataset {dataset} does not fit {env}: a step {difference}. It has other rewards, or lacks an info "
            "that those depend on. Record it anew, or use agent.her=null."
        )
