# @package _global_
defaults: [/tuned/dqn/CartPole-v1@_global_, _self_]
total_steps: 100_000
agent:
  n_step: 3
