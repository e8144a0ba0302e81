"""Collects experience: the policy acts, and the rank's environments step."""

import math
import time
from functools import partial

import jax
import numpy as np

from oarlock.agents.acting import Acting
from oarlock.core import seeds
from oarlock.core.errors import OarlockError
from oarlock.core.protocols import Environments, Policy
from oarlock.core.slots import Slots
from oarlock.core.stopwatch import Stopwatch
from oarlock.core.types import Array, Rollout, State, Step, Tree


class Worker:
    def __init__(self, envs: Environments, policy: Policy, slots: Slots, seed: int, stopwatch: Stopwatch) -> None:
        self.envs = envs
        self._slots, self._seed, self._seconds = slots, seed, stopwatch.seconds
        self._act = Acting(policy, envs.obs, greedy=False)
        self._carry = policy.initial_carry(len(slots))
        self._steps = 0  # taken by each slot
        self._rollout: Rollout | None = None

    def collect(self, params: Tree, steps: int) -> Rollout:
        envs, first_carry = self.envs, self._carry
        self._act.use(params)
        keys = seeds.key_data(self._seed, "act", self._steps + np.arange(steps)[:, None], self._slots.ids)
        out = self._rollout if self._rollout and len(self._rollout.first) == steps else None
        began, stepping = time.perf_counter(), 0.0
        for t in range(steps):
            self._require_finite(envs.obs)
            action, self._carry, extras = self._act(self._carry, envs.obs, envs.first, keys[t])
            if out is None:
                out = self._allocate(steps, action, extras)
            out.first[t], out.action[t] = envs.first, action
            _store(out.obs, t, envs.obs)
            _store(out.extras, t, extras)

            before = time.perf_counter()
            step = envs.step(action)
            stepping += time.perf_counter() - before
            self._steps += 1
            self._record(out, t, step)
        self._seconds["env"] += stepping
        self._seconds["act"] += time.perf_counter() - began - stepping

        assert out is not None
        self._rollout = out._replace(carry=first_carry)
        if not math.isfinite(out.reward.sum() + sum(x.sum() for x in out.next_obs.values() if x.dtype != np.uint8)):
            for t in range(steps):
                outcome = {"reward": out.reward[t]} | {part: x[t] for part, x in out.next_obs.items()}
                self._require_finite(outcome, steps_ago=steps - 1 - t)
        return self._rollout

    def state(self) -> State:
        carry = [np.asarray(leaf) for leaf in jax.tree.leaves(self._carry)]
        slots = [{"carry": [leaf[column] for leaf in carry]} for column in range(len(self._slots))]
        return State({"steps": self._steps}, slots)

    def restore(self, state: State) -> None:
        self._steps = state.shared["steps"]
        leaves = [np.stack(columns) for columns in zip(*(slot["carry"] for slot in state.slots), strict=True)]
        self._carry = jax.tree.unflatten(jax.tree.structure(self._carry), leaves)

    def _allocate(self, steps: int, action: np.ndarray, extras: dict[str, Array]) -> Rollout:
        like, first = partial(_over_time, steps), self.envs.first
        return Rollout(
            obs=like(self.envs.obs),
            first=like(first),
            action=like(action),
            extras=like(extras),
            next_obs=like(self.envs.obs),
            reward=np.zeros((steps, len(first)), np.float32),
            terminated=like(first),
            truncated=like(first),
            info={},
            valid=~like(first),
            carry=None,
        )

    @staticmethod
    def _record(out: Rollout, t: int, step: Step) -> None:
        out.reward[t], out.terminated[t], out.truncated[t] = step.reward, step.terminated, step.truncated
        if step.info and not out.info:
            out.info.update(_over_time(len(out.reward), step.info))
        _store(out.next_obs, t, step.next_obs)
        _store(out.info, t, step.info)

    def _require_finite(self, fields: dict[str, np.ndarray], steps_ago: int = 0) -> None:
        """Observations are checked before each action, so that no environment is ever given a NaN in return."""
        for name, array in fields.items():
            if array.dtype != np.uint8 and not np.isfinite(array).all():
                where = np.argwhere(~np.isfinite(array))[0]
                field = "observation" if name == "vector" else name
                raise OarlockError(
                    f"The environment in slot {self._slots.ids[where[0]]} gave {array[tuple(where)]} in its {field} "
                    f"at its step {self._steps - steps_ago}."
                )


def _over_time(steps: int, tree: Tree) -> Tree:
    return jax.tree.map(lambda x: np.zeros((steps, *x.shape), x.dtype), tree)


def _store(arrays: dict[str, np.ndarray], t: int, values: dict[str, Array]) -> None:
    for name, value in values.items():
        arrays[name][t] = value
