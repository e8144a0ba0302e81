"""V-trace (Espeholt et al. 2018): each minibatch's advantages are corrected for how far the policy has moved."""

import jax
import jax.numpy as jnp

from oarlock.core.types import Array, Params
from oarlock.learners.on_policy.update import Data, Minibatch, OnPolicyState, OnPolicyUpdate
from oarlock.maths import returns


class VTraceUpdate(OnPolicyUpdate):
    """The plain update, with advantages that are corrected, and only then standardized, just before each step."""

    def prepare(self, minibatch: Minibatch) -> Minibatch:
        return minibatch

    def step(
        self, data: Data, epoch: Array, state: OnPolicyState, minibatch: Minibatch
    ) -> tuple[OnPolicyState, dict[str, Array]]:
        advantage = self._corrected_advantage(state.params | data.inputs.constants, data, epoch, minibatch)
        return super().step(data, epoch, state, super().prepare(minibatch._replace(advantage=advantage)))

    def _corrected_advantage(self, params: Params, data: Data, epoch: Array, minibatch: Minibatch) -> Array:
        settings, estimated = self.settings, minibatch.estimated

        def ratio_of(piece: Minibatch) -> Array:
            batch = self.batch(data, epoch, piece)
            distribution = self.method.forward(params, batch.obs, batch.rnn).distribution
            return jnp.exp(distribution.log_prob(batch.action) - batch.old_log_prob)

        ratio = self.minibatches.join(jax.lax.map(ratio_of, self.minibatches.split(minibatch)))
        batch = self.batch(data, epoch, minibatch)
        steps = batch.reward, estimated.value, estimated.next_value, batch.terminated, batch.truncated
        plain = returns.td_terms(*steps, settings.gamma, settings.gae_lambda)
        error, decay, advantage, ratio = (
            x.reshape(self.minibatches.length, -1) for x in (*plain, minibatch.advantage, ratio)
        )
        clips = settings.vtrace_rho_clip, settings.vtrace_c_clip
        return returns.vtrace(error, decay, advantage, ratio, *clips).ravel()
