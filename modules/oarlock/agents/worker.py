"""Collects experience: the policy acts, and the rank's environments step."""

import time

import jax
import numpy as np

from oarlock.agents.acting import Acting
from oarlock.core import seeds
from oarlock.core.columns import by_slot, from_slots
from oarlock.core.protocols import Environments, Group, Policy
from oarlock.core.slots import Slots
from oarlock.core.stopwatch import Stopwatch
from oarlock.core.types import Array, Rollout, State, Tree
from oarlock.envs.boundary import Place, require_finite, seems_finite
from oarlock.envs.compiled import CompiledEnvironments, Running
from oarlock.envs.idle import IdleEnvironments
from oarlock.networks.compiling import compiled


class Worker:
    def __init__(self, envs: Environments, policy: Policy, slots: Slots, seed: int, stopwatch: Stopwatch) -> None:
        self.envs = envs
        self._policy, self._slots, self._seed, self._seconds = policy, slots, seed, stopwatch.seconds
        self._carry = policy.initial_carry(len(slots.columns))
        self._steps = 0  # taken by each slot
        self._acting = [Acting(policy, group.obs, greedy=False) for group in envs.groups]
        self._compiled_rollout = compiled(self._pure_rollout)
        self._rollout: Rollout | None = None

    def collect(self, params: Tree, steps: int) -> Rollout:
        if isinstance(self.envs, IdleEnvironments):
            return self.envs.turn(steps)
        numbers = self._steps + np.arange(steps)
        keys = seeds.key_data(self._seed, "act", numbers[:, None], self._slots.columns)
        began, first_carry = time.perf_counter(), self._carry
        if isinstance(self.envs, CompiledEnvironments):
            inputs = params, self._carry, self.envs.running, keys, self.envs.keys(numbers)
            (self._carry, running), (rollout, endings) = self._compiled_rollout(*inputs)
            self.envs.keep(running, endings, rollout.obs)
            rollout = jax.tree.map(np.asarray, rollout)._replace(valid=np.ones(keys.shape[:2], bool))
            stepping = time.perf_counter() - began  # acting is compiled into it, and cannot be told apart
        else:
            rollout, stepping = self._step_groups(params, keys)
        self._seconds["env"] += stepping
        self._seconds["act"] += time.perf_counter() - began - stepping

        outcomes = {"reward": rollout.reward} | rollout.next_obs
        if not self.envs.groups and not all(map(seems_finite, rollout.obs.values())):  # an episode's first, perhaps
            for t in range(steps):
                self._require_finite({name: x[t] for name, x in rollout.obs.items()}, slice(None), self._steps + t)
        if not all(map(seems_finite, outcomes.values())):
            for t in range(steps):
                self._require_finite({name: x[t] for name, x in outcomes.items()}, slice(None), self._steps + t + 1)
        self._steps += steps
        return Rollout(**rollout._asdict() | {"carry": first_carry})

    def state(self) -> State:
        return State({"steps": self._steps}, [{"carry": carry} for carry in by_slot(self._carry, len(self._slots))])

    def restore(self, state: State) -> None:
        self._steps = state.shared["steps"]
        self._carry = from_slots(self._carry, [slot["carry"] for slot in state.slots])

    def _pure_rollout(self, params: Tree, carry: Tree, running: Running, act_keys: Array, env_keys: Array) -> Tree:
        envs = self.envs
        assert isinstance(envs, CompiledEnvironments)

        def step(state: tuple[Tree, Running], keys: tuple[Array, Array]) -> Tree:
            carry, running = state
            obs, first = running.obs, running.length == 0
            action, carry, extras = self._policy.act(params, carry, obs, first, seeds.as_keys(keys[0]), False)
            running, outcome, endings = envs.advance(running, action, keys[1])
            return (carry, running), (Rollout(obs, first, action, extras, *outcome, None, None), endings)

        return jax.lax.scan(step, (carry, running), (act_keys, env_keys))

    def _step_groups(self, params: Tree, keys: np.ndarray) -> tuple[Rollout, float]:
        """The rollout, and the seconds spent on environments. A group's outcome is awaited only when it is needed."""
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

    def _require_finite(self, fields: dict[str, np.ndarray], columns: slice, step: int) -> None:
        slots = self._slots.columns[columns] // self._slots.seats
        require_finite(fields, lambda column: Place("train", slots[column]), step)


def _columns(rollout: Rollout, columns: slice) -> Rollout:
    view: Rollout = jax.tree.map(lambda x: x[:, columns], rollout)
    return view


def _store(arrays: dict[str, np.ndarray], t: int, values: dict[str, Array]) -> None:
    for name, value in values.items():
        arrays[name][t] = value
