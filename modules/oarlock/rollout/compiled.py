"""The collector for environments that are written in JAX."""

import time

import jax
import jax.numpy as jnp
import numpy as np

from oarlock.core import seeds
from oarlock.core.device_seeds import seeds_for
from oarlock.core.protocols import Policy
from oarlock.core.slots import Slots
from oarlock.core.stopwatch import Stopwatch
from oarlock.core.types import Array, Params, Rollout, Tree
from oarlock.envs.vector.compiled import CompiledEnvironments, Running
from oarlock.networks.compiling import compiled
from oarlock.ranks import devices
from oarlock.rollout.collector import Collector


class CompiledCollector(Collector):
    """Makes a whole rollout in one compiled call. Acting cannot be timed apart, so it counts as the environments'.

    With `on_device`, the rollout stays where it was made, and only what is logged of its episodes comes to the host.
    """

    envs: CompiledEnvironments

    def __init__(
        self, envs: CompiledEnvironments, policy: Policy, slots: Slots, seed: int, stopwatch: Stopwatch, on_device: bool
    ) -> None:
        super().__init__(policy, slots, seed, stopwatch)
        self.envs, self._on_device = envs, on_device
        self._seeds = seeds_for(on_device)
        self._compiled_steps = compiled(self._pure_steps)

    def _roll_out(self, params: Params, keys: np.ndarray) -> tuple[Rollout, float]:
        began = time.perf_counter()
        env_keys = self.envs.keys(self._steps + np.arange(len(keys)), self._seeds.key_data)
        carry, running = devices.on_device((self._carry, self.envs.running))
        (self._carry, running), (rollout, endings) = self._compiled_steps(params, carry, running, keys, env_keys)
        self.envs.keep(running, endings, rollout.obs)
        if not self._on_device:
            self._carry, rollout = jax.tree.map(np.asarray, (self._carry, rollout))
        self._require_finite_steps(rollout.obs, self._steps)  # an episode's first is no step's next_obs
        return rollout, time.perf_counter() - began

    def _pure_steps(self, params: Params, carry: Tree, running: Running, act_keys: Array, env_keys: Array) -> Tree:
        def step(state: tuple[Tree, Running], keys: tuple[Array, Array]) -> Tree:
            (carry, running), (act_key, env_key) = state, keys
            obs, first = running.obs, running.length == 0
            action, carry, extras = self._policy.act(params, carry, obs, first, seeds.as_keys(act_key), False)
            running, outcome, endings = self.envs.advance(running, action, env_key)
            rollout = Rollout(obs, first, action, extras, *outcome, valid=jnp.ones_like(first), carry=None)
            return (carry, running), (rollout, endings)

        return jax.lax.scan(step, (carry, running), (act_keys, env_keys))
