# @package _global_
defaults: [/tuned/shared/_pendulum@_global_, _self_]
agent:
  noise_std: 0.2
  actor_learning_rate: 1e-3
  action_penalty: 0.1
