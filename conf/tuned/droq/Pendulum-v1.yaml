# @package _global_
defaults: [/tuned/shared/_pendulum@_global_, _self_]
agent:
  updates_per_step: 1
  policy_delay: 2
