# @package _global_
defaults: [/tuned/bc/Hopper-v5@_global_, _self_]
agent:
  expectile: 0.9
  inverse_temperature: 0.1  # the paper's 3, with unscaled rewards, leaves most actions no weight
  tau: 0.02
