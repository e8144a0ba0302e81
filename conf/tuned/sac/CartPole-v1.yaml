# @package _global_
defaults: [/tuned/shared/_pendulum@_global_, _self_]
total_steps: 30_000
agent:
  gamma: 0.99
  n_step: 5
  tau: 0.05
  updates_per_step: 0.25
  schedule: linear
  normalize_observations: true
  target_entropy: 0.5
