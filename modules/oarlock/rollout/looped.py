"""The collector that keeps a whole rollout in one compiled loop, and calls out of it to step the environments."""

import weakref

import jax
import jax.numpy as jnp
import numpy as np

from oarlock.core import seeds
from oarlock.core.protocols import Policy
from oarlock.core.slots import Slots
from oarlock.core.stopwatch import Stopwatch
from oarlock.core.types import Array, Params, Rollout, Step, Tree
from oarlock.envs.vector.stepped import SteppedEnvironments
from oarlock.native.loading import compiled_call, helper
from oarlock.networks.compiling import compiled
from oarlock.rollout.stepped import SteppedCollector

_FLAGS = 3  # the columns of a record that follow the two observations: reward, terminated and truncated


class LoopedCollector(SteppedCollector):
    """Calling out of compiled code is much quicker than calling into it, which counts with few environments a rank.

    The native helper makes that call, perhaps on another thread, and nothing in it may use JAX. So this serves only
    environments that are known not to mind. They are one group, with one agent each and one vector as observation.
    """

    def __init__(
        self, envs: SteppedEnvironments, policy: Policy, slots: Slots, seed: int, stopwatch: Stopwatch
    ) -> None:
        super().__init__(envs, policy, slots, seed, stopwatch)
        (self._group,) = envs.groups
        self._compiled_steps = compiled(self._pure_steps)
        self._step_number = 0
        step, collector = self._group.outcome, weakref.proxy(self)  # Python frees no cycle that passes through C++
        flags = step.reward[:, None], step.terminated[:, None], step.truncated[:, None]
        self._stepper = helper().Stepper(
            lambda actions, is_finite: collector._step_environments(actions, is_finite),
            self._group.buffers.action,
            [self._group.obs["vector"], step.next_obs["vector"], *flags],
        )

    def _roll_out(self, params: Params, keys: np.ndarray) -> tuple[Rollout, float]:
        if len(keys) == 1:  # which is one call either way
            return super()._roll_out(params, keys)
        self._step_number, group, handle = self._steps, self._group, np.uint32(self._stepper.handle)
        outputs = self._compiled_steps(params, self._carry, group.obs["vector"], group.first, keys, handle)
        self._carry, (obs, first, action, extras, records) = jax.tree.map(np.array, outputs)
        stepping = self._stepper.finish()
        _, next_obs, reward, terminated, truncated = _fields(records)
        outcome = Step({"vector": next_obs}, reward, terminated, truncated, {})
        rollout = Rollout({"vector": obs}, first, action, extras, *outcome, valid=np.ones_like(first), carry=None)
        return rollout, stepping

    def _pure_steps(
        self, params: Params, carry: Tree, obs: Array, first: Array, key_data: Array, handle: Array
    ) -> Tree:
        record = jax.ShapeDtypeStruct((len(obs), 2 * obs.shape[1] + _FLAGS), jnp.float32)
        taken = self._group.buffers.action  # whose shape and type the helper expects
        # Every record is used, so no step is dropped. Declaring a side effect would only make JAX slower to dispatch.
        step_environments = compiled_call("step", (record, jax.ShapeDtypeStruct((), jnp.uint32)), has_side_effect=False)

        def step(state: tuple[Tree, Array, Array, Array], key_data: Array) -> Tree:
            carry, obs, first, handle = state
            keys = seeds.as_keys(key_data)
            action, carry, extras = self._policy.act(params, carry, {"vector": obs}, first, keys, False)
            record, handle = step_environments(jnp.broadcast_to(action, taken.shape).astype(taken.dtype), handle)
            new_obs, _, _, terminated, truncated = _fields(record)
            return (carry, new_obs, terminated | truncated, handle), (obs, first, action, extras, record)

        (carry, _, _, _), steps = jax.lax.scan(step, (carry, obs, first, handle), key_data)
        return carry, steps

    def _step_environments(self, actions: np.ndarray, obs_is_finite: bool) -> None:
        group = self._group
        if not obs_is_finite:  # so that no simulator is given a NaN back
            self._require_finite(group.obs, group.columns, self._step_number)
        group.send(actions)
        group.receive()
        self._step_number += 1


def _fields(records: Array) -> tuple[Array, Array, Array, Array, Array]:
    """From records [..., column, field]: what to act on next, what the step led to, its reward, and its two flags."""
    size = (records.shape[-1] - _FLAGS) // 2
    reward, terminated, truncated = (records[..., 2 * size + index] for index in range(_FLAGS))
    return records[..., :size], records[..., size : 2 * size], reward, terminated > 0, truncated > 0
