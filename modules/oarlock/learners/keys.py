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
SHAPING_KEYS = (
    "agent.network, critic_network, encoder, critic_only, memory, critics, atoms, dueling, method and "
    "normalize_observations"
)
ABBREVIATION = ("lr", "learning_rate")  # which users type, for the hint at an unknown key
# The arguments of Stable-Baselines3 whose names are no hint to ours.
_IN_PLACE_OF_SB3S = {
    **{"total_timesteps": "total_steps", "n_envs": "env.count", "callback": "hooks", "verbose": "log.formats"},
    **{"n_steps": "agent.rollout_steps", "n_epochs": "agent.epochs", "learning_starts": "agent.warmup_steps"},
    **{"ent_coef": "agent.entropy_weight or agent.temperature", "vf_coef": "agent.value_weight"},
    **{"clip_range": "agent.clip", "train_freq": "agent.rollout_steps", "gradient_steps": "agent.updates_per_turn"},
    **{"net_arch": "agent.network.hidden", "activation_fn": "agent.network.activation"},
    **{"tensorboard_log": "run_dir", "env_kwargs": "env.kwargs"},
}
# The bundled agents, as their papers spell them.
PROPER_NAMES = {
    **{name: name.upper() for name in ("ppo", "sac", "ddpg", "td3", "tqc", "dqn", "bc", "iql", "mappo", "diamond")},
    **{"rainbow": "Rainbow", "droq": "DroQ"},
    **{"ppo_lstm": "PPO (LSTM)", "ppo_search": "PPO (search)", "ddpg_plappert": "DDPG (Plappert)"},
}
FOR_DATASETS = "Use agent=bc, agent=iql or agent=diamond, or give it to an off-policy agent as agent.demonstrations."
TEXT_KEYS = ("agent.scratch_dir", "agent.demonstrations")  # whose values stay text, whatever they look like
DISCOUNT = "gamma"  # which a model's card records under the same name
# What makes every iteration alike: in the agent's section, and in that of each of DIAMOND's networks.
_STEADY = {"warmup_steps": 0, "target_kl": None, "first_steps": [0, 0], "final_epochs": 0}
_STEADY_NETWORK = {"first_updates": 0, "start_step": 0}


def hint_for_sb3_users(key: str) -> str | None:
    """What to type in place of a key that is an argument of Stable-Baselines3, or None for any other key."""
    ours = _IN_PLACE_OF_SB3S.get(key.rpartition(".")[2])
    return ours and f"For that argument of Stable-Baselines3, see {ours} in docs/from-sb3.md."


def hint_for_functions(key: str) -> str | None:
    """What to type for a key that cannot take a function, though it does in other libraries."""
    return "For a schedule, set agent.schedule." if key.endswith("learning_rate") else hint_for_sb3_users(key)


def discount(section: Mapping[str, Any]) -> float:
    """The discount in an `agent` section or a model's card. A tree search in evaluation uses it."""
    return section.get(DISCOUNT, 1.0)


def with_paths_changed(agent: dict[str, Any], change: Callable[[Any], Any]) -> dict[str, Any]:
    """The `agent` section, with `change` applied to each value that may be a path."""
    if "demonstrations" in agent:
        agent = agent | {"demonstrations": change(agent["demonstrations"])}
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
