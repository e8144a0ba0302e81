"""Reinforcement learning on any number of MPI ranks, as one experiment."""

from oarlock.core.errors import OarlockError
from oarlock.entry.api import load_policy, train
from oarlock.entry.run.result import Run
from oarlock.envs import bundled  # noqa: F401

__all__ = ["OarlockError", "Run", "load_policy", "train"]
