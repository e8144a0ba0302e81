# @package _global_
defaults: [/tuned/shared/_ppo_mujoco@_global_, _self_]
agent:
  gamma: 0.98
  gae_lambda: 0.9
  initial_std: 0.4
  minibatch_size: 256
  epochs: 5
  learning_rate: 3e-4
