# @package _global_
defaults: [/tuned/ppo/mpe2.simple_spread_v4@_global_, _self_]
agent:
  critic:
    learning_rate: 7e-4
  critic_network:
    activation: relu
