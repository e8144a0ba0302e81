# @package _global_
defaults: [/tuned/shared/_ppo_mujoco@_global_, _self_]
agent:
  gamma: 0.98
  gae_lambda: 0.92
  initial_std: 0.45
  epochs: 15
