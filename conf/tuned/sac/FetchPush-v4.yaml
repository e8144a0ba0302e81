# @package _global_
defaults: [/tuned/shared/_fetch@_global_, _self_]
agent:
  temperature: 0.1
