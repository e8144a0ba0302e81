"""Reinforcement learning on any number of MPI ranks, as one experiment."""

from oarlock.core.errors import OarlockError
from oarlock.entry.api import curves, load_policy, open_run, plot, train
from oarlock.entry.run_object import Run
from oarlock.envs import bundled  # noqa: F401

__all__ = ["OarlockError", "Run", "curves", "load_policy", "open_run", "plot", "train"]
