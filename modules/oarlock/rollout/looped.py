"""The collector that keeps a whole rollout in one compiled loop, and calls out of it to step the environments."""

import ctypes
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from oarlock.core import seeds
from oarlock.core.protocols import Policy
from oarlock.core.slots import Slots
from oarlock.core.stopwatch import Stopwatch
from oarlock.core.types import Array, Params, Rollout, Step, Tree
from oarlock.envs.boundary import seems_finite
from oarlock.envs.vector.stepped import SteppedEnvironments
from oarlock.networks.compiling import compiled
from oarlock.rollout.stepped import SteppedCollector

_FLAGS = 3  # the columns of a record that follow the two observations: reward, terminated and truncated
_C = ctypes.PyDLL(None)
_FENV_BYTES = 256  # more than any processor's floating-point settings take


class LoopedCollector(SteppedCollector):
    """Calling out of compiled code costs a third of calling into it, which counts when a rank has few environments.

    XLA may make that call on another thread, and nothing in it may use JAX. So this serves only environments that are
    known not to mind. They are one group, with one agent each and observations that are one vector.
    """

    def __init__(
        self, envs: SteppedEnvironments, policy: Policy, slots: Slots, seed: int, stopwatch: Stopwatch
    ) -> None:
        super().__init__(envs, policy, slots, seed, stopwatch)
        (self._group,) = envs.groups
        self._compiled_steps = compiled(self._pure_steps)
        self._step_number, self._stepping = 0, 0.0
        self._error: BaseException | None = None
        # XLA rounds the tiniest numbers to 0, and the simulators must compute as they do when an episode is replayed.
        self._usual_arithmetic, self._xlas_arithmetic = (ctypes.create_string_buffer(_FENV_BYTES) for _ in range(2))
        _C.fegetenv(self._usual_arithmetic)

    def _roll_out(self, params: Params, keys: np.ndarray) -> tuple[Rollout, float]:
        if len(keys) == 1:  # which is one call either way
            return super()._roll_out(params, keys)
        self._step_number, self._stepping, self._error = self._steps, 0.0, None
        try:
            outputs = self._compiled_steps(params, self._carry, self._group.obs["vector"], self._group.first, keys)
            self._carry, (obs, first, action, extras, records) = jax.tree.map(np.array, outputs)
        except jax.errors.JaxRuntimeError as error:
            if "KeyboardInterrupt" in str(
                error
            ):  # Python raised it on entering the callback, before that could catch it
                raise KeyboardInterrupt from None
            raise
        if self._error:
            raise self._error
        _, next_obs, reward, terminated, truncated = _fields(records)
        outcome = Step({"vector": next_obs}, reward, terminated, truncated, {})
        rollout = Rollout({"vector": obs}, first, action, extras, *outcome, valid=np.ones_like(first), carry=None)
        return rollout, self._stepping

    def _pure_steps(self, params: Params, carry: Tree, obs: Array, first: Array, key_data: Array) -> Tree:
        record = jax.ShapeDtypeStruct((len(obs), 2 * obs.shape[1] + _FLAGS), jnp.float32)
        step_environments = buffer_callback(self._step_environments, record, has_side_effect=True)

        def step(state: tuple[Tree, Array, Array], key_data: Array) -> Tree:
            carry, obs, first = state
            keys = seeds.as_keys(key_data)
            action, carry, extras = self._policy.act(params, carry, {"vector": obs}, first, keys, False)
            record = step_environments(action)
            new_obs, _, _, terminated, truncated = _fields(record)
            return (carry, new_obs, terminated | truncated), (obs, first, action, extras, record)

        (carry, _, _), steps = jax.lax.scan(step, (carry, obs, first), key_data)
        return carry, steps

    def _step_environments(self, _: Any, record: Any, action: Any) -> None:
        """An exception cannot pass through compiled code as it is. It is kept, and the remaining steps do nothing."""
        if self._error:
            return
        group, step = self._group, self._group.outcome
        try:
            _C.fegetenv(self._xlas_arithmetic)
            _C.fesetenv(self._usual_arithmetic)
            if not seems_finite(obs := group.obs["vector"]):  # so that no simulator is given a NaN back
                self._require_finite(group.obs, group.columns, self._step_number)
            began = time.perf_counter()
            group.send(np.asarray(action).copy())
            group.receive()
            self._stepping += time.perf_counter() - began
            self._step_number += 1
            flags = step.reward[:, None], step.terminated[:, None], step.truncated[:, None]
            np.concatenate((obs, step.next_obs["vector"], *flags), axis=1, out=np.asarray(record))
        except BaseException as error:
            self._error = error
        finally:
            _C.fesetenv(self._xlas_arithmetic)


def _fields(records: Array) -> tuple[Array, Array, Array, Array, Array]:
    """From records [..., column, field]: what to act on next, what the step led to, its reward, and its two flags."""
    size = (records.shape[-1] - _FLAGS) // 2
    reward, terminated, truncated = (records[..., 2 * size + index] for index in range(_FLAGS))
    return records[..., :size], records[..., size : 2 * size], reward, terminated > 0, truncated > 0
