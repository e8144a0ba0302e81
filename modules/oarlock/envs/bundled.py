"""Importing this registers Oarlock's own environments with Gymnasium."""

import gymnasium

gymnasium.register("oarlock/Catch-v0", "oarlock.envs.catch:Catch")
gymnasium.register("oarlock/BitFlip-v0", "oarlock.envs.bit_flip:BitFlip")
gymnasium.register(
    "oarlock/PendulumNoVelocity-v0", "oarlock.envs.pendulum_no_velocity:PendulumNoVelocity", max_episode_steps=200
)
