# @package _global_
defaults: [/tuned/sac/Pendulum-v1@_global_, _self_]
total_steps: 40_000
agent:
  schedule: linear
  memory: gru
  memory_size: 32
  segment_steps: 8
  burn_in_steps: 4
