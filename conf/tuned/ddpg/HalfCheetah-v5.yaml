# @package _global_
defaults: [/tuned/shared/_mujoco@_global_, _self_]
agent:
  rollout_steps: 8
  updates_per_step: 0.5
  warmup_steps: 25_000
  learning_rate: 1e-3
  schedule: cosine
