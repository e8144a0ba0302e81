"""What keeps the files and programs of earlier releases working: old class paths, old defaults and format upgrades."""

from collections.abc import Mapping
from typing import Any, TypeVar, cast

from oarlock.core.settings import TARGET

T = TypeVar("T")

# What a model's card says when it lacks these entries.
_CARD_DEFAULTS: dict[str, Any] = {
    "parent": None,
    "generation": 0,
    "max_steps": 10_000,
    "gamma": 0.99,
    "normalizers": {},
    "reports_success": False,
    "agent_settings": None,
}
_ENCODING_POLICY = "oarlock.networks.encoders.Seeing"
_PPO_POLICY = "oarlock.agents.ppo.PPOPolicy"
_OFF_POLICY_POLICIES = ("oarlock.agents.sac.SACPolicy", "oarlock.agents.ddpg.DDPGPolicy")
_NORMALIZING_POLICIES = (_PPO_POLICY, *_OFF_POLICY_POLICIES)


def upgraded_card(card: dict[str, Any]) -> dict[str, Any]:
    """A model's card of any format, with the entries that today's has."""
    return _CARD_DEFAULTS | card


def upgraded_policy(description: dict[str, Any]) -> dict[str, Any]:
    """A card's description of its policy, in today's classes.

    Up to format 3, each of our policies normalized observations itself, inside a wrapper that ran the encoder, and
    PPO's critic had the actor's hidden layers.
    """
    encoder, policy = None, dict(description)
    if policy[TARGET] == _ENCODING_POLICY:
        encoder, policy = {TARGET: "oarlock.networks.encoders.Encoder"} | policy["encoder"], dict(policy["policy"])
    if policy[TARGET] not in _NORMALIZING_POLICIES:
        return description
    clips = {"clip": policy.pop("observation_clip"), "raw_clip": policy.pop("raw_observation_clip", None)}
    if policy[TARGET] == _PPO_POLICY:
        policy["critic"] = {"torso": policy["actor"]["torso"]}
    wrapper = "oarlock.networks.preprocessing.PreprocessedPolicy"
    return {TARGET: wrapper, "preprocessor": clips | {"encoder": encoder}, "policy": policy}


def q_function_of_older_model(card: dict[str, Any], weights: dict[str, Any]) -> dict[str, Any] | None:
    """A description of SAC's or DDPG's critics, which a card of up to format 3 lacks, or None for another model.

    They had the actor's hidden layers, and their weights show the rest.
    """
    policy = upgraded_policy(card["policy"]).get("policy") if card["format"] <= 3 else None
    if not isinstance(policy, dict) or policy.get(TARGET) not in _OFF_POLICY_POLICIES or "critic" not in weights:
        return None
    layers, torso = weights["critic"]["params"], policy["actor"]["torso"]
    if torso.get("kind") == "mlp":
        torso = torso | {"layer_norm": "LayerNorm_0" in layers.get("torso", {})}
    members, outputs = layers["head"]["bias"].shape
    return {"critics": {"torso": torso, "members": members, "outputs": outputs}}


def defaults_of_older_runs(defaults: dict[str, Any], saved: Mapping[str, Any]) -> dict[str, Any]:
    """Today's default config, changed where a run whose `saved` config lacks a key did something else."""
    env = {"preprocess": False, "masks": False, "press_fire": saved["env"].get("backend") == "envpool"}
    agent = {"encoder": "none"} if "encoder" in defaults["agent"] else {}
    return defaults | {"env": defaults["env"] | env, "agent": defaults["agent"] | agent}


def with_defaults(own: T, defaults: type) -> T:
    """A user's object, with the members of the class `defaults` standing in for those that it lacks.

    Users' agents and their settings need not inherit from anything, so they do not gain members when we add some.
    """
    return own if defaults in type(own).__mro__ else cast(T, _WithDefaults(own, defaults()))


class _WithDefaults:
    def __init__(self, own: object, defaults: object) -> None:
        self._own, self._defaults = own, defaults

    def __getattr__(self, name: str) -> Any:
        lacks_it = not hasattr(self._own, name) and hasattr(self._defaults, name)
        return getattr(self._defaults if lacks_it else self._own, name)
