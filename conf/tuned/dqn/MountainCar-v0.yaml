# @package _global_
defaults: [/tuned/dqn/Acrobot-v1@_global_, _self_]
total_steps: 120_000
agent:
  gamma: 0.98
  learning_rate: 2.3e-3
