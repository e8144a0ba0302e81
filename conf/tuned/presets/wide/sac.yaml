# @package _global_
defaults: [/tuned/shared/_wide_off_policy@_global_, _self_]
agent:
  learning_rate: 3e-3
  temperature: 0.2
