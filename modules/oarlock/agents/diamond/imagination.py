"""The world model as an environment, and the two places where the actor-critic can learn: there, or in the real one."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from oarlock.agents.diamond.config import DiamondConfig
from oarlock.agents.diamond.denoiser import NextFrame
from oarlock.agents.diamond.experience import Window
from oarlock.agents.diamond.frames import after_padding, frames_of, rows, scaled
from oarlock.agents.diamond.outcomes import Outcomes
from oarlock.agents.diamond.policy import DiamondPolicy, Trajectory, actor_critic_loss
from oarlock.agents.diamond.trainer import Component
from oarlock.core.types import Array, Loss, Tree
from oarlock.maths.distributions import split_keys
from oarlock.networks.memory import RNNState


class Dream(NamedTuple):
    """The state of a batch of imagined episodes."""

    frames: Array  # the newest, [time, batch, ...]
    actions: Array  # those between them
    carry: Array  # of the reward model


class World:
    """The world model as a batched environment: the denoiser gives frames, and `Outcomes` rewards and terminations."""

    def __init__(self, settings: DiamondConfig, choices: tuple[int, ...]) -> None:
        self.denoiser, self.outcomes = NextFrame(settings, choices), Outcomes(settings, choices)
        self._size = settings.frame_size

    def reset(self, weights: Tree, real: Window) -> Dream:
        return Dream(frames_of(real, self._size), real.action, self.outcomes.warmed_up(weights["reward"], real))

    def step(self, weights: Tree, dream: Dream, action: Array, keys: Array) -> tuple[Dream, Array, Array]:
        """Take one imagined step. Return the next state, the reward and whether the episode has ended."""
        actions, keys = jnp.concatenate([dream.actions, action[None]]), split_keys(keys, 3)
        frame = self.denoiser.sample(weights["denoiser"], dream.frames, actions, keys[0])
        step = dream.frames[-1], action, frame
        reward, ended, carry = self.outcomes.sample(weights["reward"], dream.carry, step, keys[1:])
        return Dream(jnp.concatenate([dream.frames[1:], frame[None]]), actions[1:], carry), reward, ended


class RealExperience(Component):
    """Trains the actor-critic in the real environment. A batch is an iteration's `Trajectory`, with frames in bytes."""

    def __init__(self, settings: DiamondConfig, policy: DiamondPolicy) -> None:
        self.settings, self.policy = settings, policy
        self.lead = self.steps = settings.past_frames - 1

    def initialize(self, key: Array, window: Window) -> Tree:
        frame = frames_of(window, self.settings.frame_size)[0]
        return self.policy.network.init(key, frame, RNNState(self.policy.initial_carry(1), jnp.ones(1, bool)))

    def prepare(self, weights: Tree, steps: Tree, keys: Array) -> tuple[Tree, Array]:
        frame, next_frame = (scaled(x, self.settings.frame_size) for x in (steps.frame, steps.next_frame))
        steps = steps._replace(carry=steps.carry[0], frame=frame, next_frame=next_frame)
        return steps, jnp.ones_like(steps.first)

    def loss(self, params: Tree, batch: Trajectory) -> Loss:
        return actor_critic_loss(self.settings, self.policy, params, batch)


class ImaginedExperience(RealExperience):
    """Trains the actor-critic on rollouts that the world model imagines.

    Each row plays on from a few real frames, which also warm up the RNNs of the actor-critic and the reward model.
    Steps after its episode's end do not count.
    """

    needs = ("denoiser", "reward")

    def __init__(self, settings: DiamondConfig, policy: DiamondPolicy, world: World) -> None:
        super().__init__(settings, policy)
        self._world = world

    def prepare(self, weights: Tree, steps: Tree, keys: Array) -> tuple[Tree, Array]:
        start, n = self._world.reset(weights, steps), len(keys)
        carry, going_on = self.policy.initial_carry(n), jnp.zeros(n, bool)
        if self.steps:
            rnn = RNNState(carry, after_padding(steps))
            carries = self.policy.forward(weights["actor"], rows(start.frames[:-1]), rnn)[2]
            carry = jnp.where(steps.seen[-2, :, None], carries[-n:], 0.0)

        def step(state: tuple[Dream, Array, Array], keys: Array) -> Tree:
            (dream, carry, alive), keys = state, split_keys(keys, 2)
            distribution, _, carry = self.policy.forward(weights["actor"], dream.frames[-1], RNNState(carry, going_on))
            action = distribution.sample(keys[0])
            after, reward, ended = self._world.step(weights, dream, action, keys[1])
            outcome = Trajectory(None, going_on, dream.frames[-1], action, after.frames[-1], reward, ended, going_on)
            return (after, carry, alive & ~ended), (outcome, alive)

        imagined, alive = jax.lax.scan(step, (start, carry, ~going_on), split_keys(keys, self.settings.horizon))[1]
        return imagined._replace(carry=carry), alive
