# @package _global_
# Hiraoka et al. 2022. The rest of its settings are those of agent/droq.yaml.
defaults: [/tuned/presets/paper/sac@_global_, _self_]
agent:
  updates_per_step: 20
  policy_delay: 20
