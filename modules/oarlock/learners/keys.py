"""The `agent.*` keys that matter while a config is composed, which is before JAX and the agent's class are imported.

They mean the same in any agent that has them.
"""

from collections.abc import Callable, Mapping
from typing import Any

PER_RANK = ("agent.minibatch_size", "agent.batch_size", "agent.buffer_size")  # with scale_with_ranks
ALWAYS_FIXED = ("agent._target_", "agent.network")  # on resume
# The sections in which users add keys of their own, and those in which a user's class brings keys.
OPEN_SECTIONS = ("agent.critic.", "agent.optimizer_kwargs.")
CLASS_SECTIONS = ("agent.network.", "agent.critic_network.", "agent.encoder.", "agent.method.")
# The weights that come with any that init_parts names, since the networks read observations through them.
SHARED_WEIGHTS = ("normalizer", "encoder", "memory")
# What a message names when a model's weights do not fit a new run.
SHAPING_KEYS = "agent.network, critic_network, encoder, critic_only, method and normalize_observations"
ABBREVIATION = ("lr", "learning_rate")  # which users type, for the hint at an unknown key
# The bundled agents, as their papers spell them.
PROPER_NAMES = {
    **{name: name.upper() for name in ("ppo", "sac", "ddpg", "td3", "tqc", "diamond")},
    **{"droq": "DroQ", "ppo_lstm": "PPO (LSTM)", "ppo_search": "PPO (search)", "ddpg_plappert": "DDPG (Plappert)"},
}
DISCOUNT = "gamma"  # which a model's card records under the same name
# What makes every iteration alike: in the agent's section, and in that of each of DIAMOND's networks.
_STEADY = {"warmup_steps": 0, "target_kl": None, "first_steps": [0, 0], "final_epochs": 0}
_STEADY_NETWORK = {"first_updates": 0, "start_step": 0}


def discount(section: Mapping[str, Any]) -> float:
    """The discount in an `agent` section or a model's card. A tree search in evaluation uses it."""
    return section.get(DISCOUNT, 1.0)


def with_paths_changed(agent: dict[str, Any], change: Callable[[Any], Any]) -> dict[str, Any]:
    """The `agent` section, with `change` applied to each value that may be a path."""
    if not isinstance(teachers := agent.get("teachers"), list):
        return agent
    changed = [t | {"model": change(t.get("model"))} if isinstance(t, dict) else change(t) for t in teachers]
    return agent | {"teachers": changed}


def made_steady(agent: dict[str, Any]) -> dict[str, Any]:
    """The `agent` section, changed so that every iteration does the same work, from the first to the last."""
    steady = {key: _STEADY.get(key, value) for key, value in agent.items()}
    for key, section in agent.items():
        if isinstance(section, dict) and _STEADY_NETWORK.keys() <= section.keys():
            steady[key] = section | _STEADY_NETWORK
    return steady


def advice_on_batches(agent: Mapping[str, Any]) -> str:
    """How this agent can make fewer updates, with more rows in each."""
    if "minibatch_size" in agent:
        return f"Raise agent.minibatch_size from {agent['minibatch_size']}, and env.count with it."
    if {"batch_size", "updates_per_step"} <= agent.keys():
        rate = "updates_per_turn" if agent.get("updates_per_turn") else "updates_per_step"
        return f"Raise agent.batch_size from {agent['batch_size']}, and lower agent.{rate} from {agent[rate]}."
    return "Make fewer of them, with larger batches."
