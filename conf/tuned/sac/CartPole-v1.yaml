# @package _global_
defaults: [/tuned/shared/_pendulum@_global_, _self_]
total_steps: 40_000
agent:
  gamma: 0.99
  learning_rate: 1e-3
  schedule: linear
