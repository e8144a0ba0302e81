"""The speed cases. Both sides get the same networks, batch sizes and numbers of updates."""

from typing import NamedTuple


class Case(NamedTuple):
    agent: str
    env: str
    envs: int
    rollout_steps: int
    batch_size: int
    width: int  # of two hidden layers
    untimed_steps: int  # these cover start-up, compilation and warm-up
    timed_steps: int
    epochs: int = 0
    layer_norm: bool = False

    def settings(self) -> list[str]:
        own = [f"agent.minibatch_size={self.batch_size}", f"agent.epochs={self.epochs}"]
        if self.agent != "ppo":
            own = [f"agent.batch_size={self.batch_size}", f"agent.warmup_steps={WARMUP_STEPS}"]
        return [
            *(f"agent={self.agent}", f"env={self.env}", "tuned=none", f"env.count={self.envs}", *own),
            *(f"agent.rollout_steps={self.rollout_steps}", f"agent.network.hidden=[{self.width},{self.width}]"),
            *(["agent.network.layer_norm=true"] if self.layer_norm else []),
            *(f"total_steps={self.untimed_steps + self.timed_steps}", f"log.every={self.untimed_steps}"),
        ]


WARMUP_STEPS = 320  # of the off-policy cases, which then make one update per step

CASES = {
    "ppo-cartpole": Case("ppo", "CartPole-v1", 16, 128, 512, 64, 8192, 81_920, epochs=4),
    "ppo-cheetah": Case("ppo", "HalfCheetah-v5", 16, 128, 64, 64, 4096, 20_480, epochs=10),
    "sac-cheetah": Case("sac", "HalfCheetah-v5", 8, 1, 256, 256, 400, 640),
    "ddpg-cheetah": Case("ddpg", "HalfCheetah-v5", 8, 1, 256, 256, 400, 1200),
}
# The peers do not run this one.
OWN_CASES = CASES | {"sac-layer-norm": Case("sac", "HalfCheetah-v5", 8, 1, 128, 128, 800, 2400, layer_norm=True)}


def peers_case(name: str) -> Case:
    """One of CASES, or `default-sac-ENV` for the sizes that the peers' SAC has by default."""
    if name.startswith("default-sac-"):
        return Case("sac", name.removeprefix("default-sac-"), 1, 1, 256, 256, 400, 800)
    return CASES[name]
