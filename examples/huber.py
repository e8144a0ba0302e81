"""SAC with another critic loss: Huber's, which is gentler than the squared error on large TD errors.

oarlock train agent=sac env=Pendulum-v1 agent.method=huber.HuberSAC
"""

import optax

from oarlock.extend import Array, SoftActorCritic


class HuberSAC(SoftActorCritic):
    def td_loss(self, q: Array, target: Array) -> Array:
        return optax.huber_loss(q - target)
