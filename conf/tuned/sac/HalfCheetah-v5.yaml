# @package _global_
defaults: [/tuned/shared/_mujoco@_global_, _self_]
agent:
  rollout_steps: 8
  updates_per_step: 0.375
  temperature: 0.2
  learn_temperature: false
  learning_rate: 1.5e-3
  schedule: cosine
