# @package _global_
defaults: [/tuned/shared/_fetch@_global_, _self_]
agent:
  temperature: 0.01
  policy_delay: 2
  her:
    past_goals: 0.5
  network:
    kind: sphere
