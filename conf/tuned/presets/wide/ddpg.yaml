# @package _global_
defaults: [/tuned/shared/_wide_off_policy@_global_, _self_]
agent:
  learning_rate: 1e-3
  noise_std: 0.2
  warmup_steps: 25_000
