"""Importing this registers Oarlock's own environment with Gymnasium."""

import gymnasium

gymnasium.register("oarlock/Catch-v0", "oarlock.envs.catch:Catch")
