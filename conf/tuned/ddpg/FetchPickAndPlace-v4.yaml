# @package _global_
defaults: [/tuned/shared/_fetch@_global_, _self_]
agent:
  noise_std: 0.2
  random_actions: 0.3
  action_penalty: 0.5
  target_range: [-20, 0]
