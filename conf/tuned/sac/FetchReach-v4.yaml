# @package _global_
defaults: [/tuned/shared/_fetch_reach@_global_, _self_]
agent:
  temperature: 0.1
