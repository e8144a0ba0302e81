"""What every collector does, whatever its back end: it keeps the policy's carry and keys, and checks the rollout."""

import time
from abc import ABC, abstractmethod

import numpy as np

from oarlock.core.columns import by_slot, from_slots
from oarlock.core.device_seeds import seeds_for
from oarlock.core.protocols import Environments, Policy
from oarlock.core.slots import Slots
from oarlock.core.stopwatch import Stopwatch
from oarlock.core.types import Observation, Params, Rollout, State
from oarlock.envs.boundary import Place, require_finite, seems_finite
from oarlock.envs.vector.stepped import SteppedEnvironments


class Collector(ABC):
    """Collects rollouts, by having a policy act in a rank's environments."""

    envs: Environments
    stepped: SteppedEnvironments | None = None  # the same, if they step in Python, and so have wrappers and tasks
    _seeds = seeds_for(on_device=False)

    def __init__(self, policy: Policy, slots: Slots, seed: int, stopwatch: Stopwatch) -> None:
        self._policy, self._slots, self._seed, self._seconds = policy, slots, seed, stopwatch.seconds
        self._carry = policy.initial_carry(len(slots.columns))
        self._steps = 0  # taken by each slot

    def collect(self, params: Params, steps: int) -> Rollout:
        """Take this many steps in each environment. The next call may reuse the rollout's arrays."""
        keys = self._seeds.key_data(self._seed, "act", self._steps + np.arange(steps)[:, None], self._slots.columns)
        began, first_carry = time.perf_counter(), self._carry
        rollout, stepping = self._roll_out(params, keys)
        self._seconds["env"] += stepping
        self._seconds["act"] += time.perf_counter() - began - stepping
        self._require_finite_steps({"reward": rollout.reward} | rollout.next_obs, self._steps + 1)
        self._steps += steps
        return Rollout(**rollout._asdict() | {"carry": first_carry})

    def state(self) -> State:
        """The number of steps so far, and the policy's carry for each slot."""
        return State({"steps": self._steps}, [{"carry": carry} for carry in by_slot(self._carry, len(self._slots))])

    def restore(self, state: State) -> None:
        """Go on from a saved `state()`."""
        self._steps = state.shared["steps"]
        self._carry = from_slots(self._carry, [slot["carry"] for slot in state.slots])

    @abstractmethod
    def _roll_out(self, params: Params, keys: np.ndarray) -> tuple[Rollout, float]:
        """Act with `keys` [time, column, 2], and move the carry on. Return the rollout and the seconds stepping."""

    def _require_finite_steps(self, fields: Observation, first_step: int) -> None:
        if not all(map(seems_finite, fields.values())):
            for t, step in enumerate(zip(*fields.values(), strict=True)):
                self._require_finite(dict(zip(fields, step, strict=True)), slice(None), first_step + t)

    def _require_finite(self, fields: Observation, columns: slice, step: int) -> None:
        slots = self._slots.columns[columns] // self._slots.agents_per_env
        require_finite(fields, lambda column: Place("train", slots[column]), step)
