"""The collector for environments that step outside compiled code: in the rank, in worker processes or in EnvPool."""

import time

import jax
import numpy as np

from oarlock.core import seeds
from oarlock.core.protocols import Group, Policy
from oarlock.core.slots import Slots
from oarlock.core.stopwatch import Stopwatch
from oarlock.core.types import Array, HostArrays, Params, Rollout, Tree
from oarlock.envs.boundary import seems_finite
from oarlock.envs.vector.stepped import SteppedEnvironments
from oarlock.rollout.acting import CompiledPolicy
from oarlock.rollout.collector import Collector


class SteppedCollector(Collector):
    """Makes one compiled call of the policy for each step of each group of environments."""

    envs: SteppedEnvironments

    def __init__(
        self, envs: SteppedEnvironments, policy: Policy, slots: Slots, seed: int, stopwatch: Stopwatch
    ) -> None:
        super().__init__(policy, slots, seed, stopwatch)
        self.envs = self.stepped = envs
        self._acting = [CompiledPolicy(policy, group.obs, greedy=False) for group in envs.groups]
        self._rollout: Rollout | None = None

    def _roll_out(self, params: Params, keys: np.ndarray) -> tuple[Rollout, float]:
        """A group's outcome is awaited only when it is needed, so one group steps while the policy acts for another."""
        groups, steps, clock, stepping = self.envs.groups, len(keys), time.perf_counter, 0.0
        carries = [jax.tree.map(lambda x, at=group.columns: np.asarray(x)[at], self._carry) for group in groups]
        for acting in self._acting:
            acting.use(params)
        if self._rollout is None or len(self._rollout.first) != steps:
            self._rollout = self._allocate(groups[0], carries[0], steps)
            self._views = [_columns(self._rollout, group.columns) for group in groups]
        lanes = [
            (number, group, self._acting[number], self._views[number], keys[:, group.columns])
            for number, group in enumerate(groups)
        ]
        for t in range(steps + 1):
            for number, group, acting, out, own_keys in lanes:
                if t > 0:
                    before = clock()
                    group.receive()
                    stepping += clock() - before
                    step = group.outcome
                    out.reward[t - 1], out.terminated[t - 1] = step.reward, step.terminated
                    out.truncated[t - 1] = step.truncated
                    _store(out.next_obs, t - 1, step.next_obs)
                    _store(out.info, t - 1, step.info)
                if t < steps:
                    if not all(map(seems_finite, group.obs.values())):  # so that no simulator is given a NaN back
                        self._require_finite(group.obs, group.columns, self._steps + t)
                    action, carries[number], extras = acting(carries[number], group.obs, group.first, own_keys[t])
                    out.first[t], out.action[t] = group.first, action
                    if group.acting is not None:
                        out.valid[t] = group.acting
                    _store(out.obs, t, group.obs)
                    _store(out.extras, t, extras)
                    before = clock()
                    group.send(action)
                    stepping += clock() - before
        self._carry = jax.tree.map(lambda *parts: np.concatenate(parts), *carries)
        return self._rollout, stepping

    def _allocate(self, group: Group, carry: Tree, steps: int) -> Rollout:
        keys = seeds.key_data(self._seed, "act", self._slots.columns[group.columns])
        action, _, extras = self._acting[0](carry, group.obs, group.first, keys)
        outcome = group.outcome._replace(reward=group.outcome.reward.astype(np.float32))
        one = Rollout(group.obs, group.first, action, extras, *outcome, valid=group.first, carry=None)
        rollout: Rollout = jax.tree.map(
            lambda x: np.zeros((steps, len(self._slots.columns), *x.shape[1:]), x.dtype), one
        )
        rollout.valid[...] = True
        return rollout


def _columns(rollout: Rollout, columns: slice) -> Rollout:
    view: Rollout = jax.tree.map(lambda x: x[:, columns], rollout)
    return view


def _store(arrays: HostArrays, t: int, values: dict[str, Array]) -> None:
    for name, value in values.items():
        arrays[name][t] = value
